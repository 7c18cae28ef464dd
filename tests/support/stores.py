"""Fixtures for stores on both databases, and small plans and results to put in them."""

import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import open_store
from opverify.workers.protocol.routing import Offer, Profile
from opverify.workers.queue.database_ledger import DatabaseLedger
from tests.support.servers import PostgreSQL, Redis, running


@pytest.fixture(scope="session")
def postgresql():
    with running(PostgreSQL) as server:
        yield server


@pytest.fixture
def redis_server():
    with running(Redis) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_settings(request, tmp_path):
    url = request.getfixturevalue("postgresql").new_database() if request.param == "postgresql" else None
    return Settings(home=tmp_path / "home", database_url=url, broker_url=None)


@pytest.fixture
def store(store_settings):
    with open_store(store_settings) as opened:
        yield opened


def a_job(name="case", targets=("xla",), **case):
    op_case = OpCase(**{"op": "Neg", "input_shapes": {"x": [4]}, **case})
    return Job(name=name, case_id=f"id of {name}", case=op_case, targets=tuple(map(parse_target, targets)), seed=0)


def a_plan(jobs, name="suite"):
    return Plan(name=name, jobs=tuple(jobs), named_targets=frozenset())


def results_of(jobs, verdict=Verdict.PASS, message="agrees", **details):
    details = {"repeated": Verdict(verdict).is_finding or None, **details}
    return [Result.of(job, target, verdict, message, **details) for job in jobs for target in job.targets]


def a_worker(name="worker", runs=("mnn", "xla"), **facts):
    """Its id is its name. Unless it is a device, it converts for MNN and XLA."""
    offers = [Offer(name=spec.name, version=spec.version, options=spec.options) for spec in map(parse_target, runs)]
    converts = () if facts.get("is_device") else (Offer(name="mnn"), Offer(name="xla"))
    return Profile(**{"id": name, "name": name, "host": "host", "runs": offers, "converts": converts, **facts})


def a_ledger(store, *workers, lease_seconds=600):
    """The workers are checked in for a long time; by default there is one, "worker", that takes any target."""
    for worker in workers or [a_worker(is_only_worker=True)]:
        DatabaseLedger(store, 600).check_in(worker, None)
    return DatabaseLedger(store, lease_seconds)
