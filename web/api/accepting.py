"""What the routes that start a run share."""

import hashlib

from flask import request, url_for
from pydantic import Field

from opverify.pipeline.spec.results import Record
from opverify.web.api.frame import set_location
from opverify.workers.queue.batches import IdempotencyKey


class KeyHeader(Record):
    key: str = Field("", alias="Idempotency-Key")
    """A request that is repeated with this key gets the run of the first."""


class StartedRun(Record):
    id: int
    """The new run's number."""


def idempotency_key() -> IdempotencyKey | None:
    if not (key := request.headers.get("Idempotency-Key")):
        return None
    return IdempotencyKey(key, f"{request.full_path} {hashlib.sha256(request.get_data()).hexdigest()}")


def accepted(run_id: int) -> StartedRun:
    set_location(url_for("api_runs.progress", run_id=run_id))
    return StartedRun(id=run_id)
