"""All that a worker needs from the lab."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result


@dataclass(frozen=True)
class Lease:
    """The right to write one batch's results, until the batch is given to someone else."""

    batch_id: int
    attempt: int
    run_id: int
    seconds: float  # how long it lasts without a heartbeat
    jobs: tuple[Job, ...]  # what is still to do


class Ledger(Protocol):
    """Each call may be repeated without harm, and raises Unavailable when the lab cannot be reached."""

    def claim(self, worker: str, batch_id: int | None) -> Lease | None:
        """Take that batch, or with None the oldest, if it is waiting."""

    def heartbeat(self, lease: Lease) -> bool:
        """Renew the lease. False means that it is lost, and the work should stop."""

    def report(self, lease: Lease, results: Sequence[Result]) -> bool:
        """Record results and renew the lease. False means that it is lost, and nothing was recorded."""

    def release(self, lease: Lease) -> None:
        """Hand back what is not done yet."""

    def fetch(self, digest: str, destination: Path) -> None:
        """Write an artifact to a local file, checked against its hash."""
