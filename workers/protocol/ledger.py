"""All that a worker needs from the lab: the workers' protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from opverify.pipeline.core.errors import OpverifyError
from opverify.pipeline.diagnose.progress import Step
from opverify.pipeline.run.inspection import Inspected
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Record, Result
from opverify.workers.protocol.routing import Need, Profile

# Raise PROTOCOL when a job, a result, a parcel or a call changes so that an older worker would misread it. The server
# is upgraded first, so it goes on serving every version from OLDEST_PROTOCOL on.
PROTOCOL = 2
OLDEST_PROTOCOL = 2
PROTOCOL_HEADER = "Opverify-Protocol"

_HEARTBEATS_A_SECOND = 50


class Refused(OpverifyError):
    """The lab will not have this worker, and asking again is no use."""


class Orders(Record):
    """The answer to a worker's heartbeat."""

    queues: tuple[str, ...]  # those that have work which it could do
    drained: bool
    lease_seconds: float
    workers: int = 0  # in the whole lab


@dataclass(frozen=True)
class Ticket:
    """The right to write one batch's results, until the batch is given to someone else."""

    batch_id: int
    attempt: int


class Lease(Record):
    ticket: Ticket
    run_id: int | None  # None for an inspection
    seconds: float  # how long it lasts without a heartbeat
    need: Need
    jobs: tuple[Job, ...]  # what is still to do
    parcel: str | None = None  # the digest of what the step before has left for this one
    finding: Result | None = None  # to diagnose
    unit: str | None = None  # the name of the device that holds it


class SliceState(Record):
    is_over: bool
    answer: str | None = None  # the digest of a parcel; None if no device gave one


class InspectionAnswer(Inspected):
    failure: str | None = None  # of the worker or its files, which says nothing about the model


class Ledger(Protocol):
    """Each call may be repeated without harm, and raises Unavailable when the lab cannot be reached."""

    def check_in(self, worker: Profile, sickness: str | None) -> Orders:
        """Register, or stay registered. A worker that names a sickness is quarantined."""

    def check_out(self, worker_id: str) -> None: ...

    def claim(self, worker_id: str, batch_id: int | None) -> Lease | None:
        """Take that batch, or with None the most urgent, if it is waiting and this worker may have it."""

    def report(self, ticket: Ticket, results: Sequence[Result], progress: Step | None = None) -> bool:
        """Record any results and renew the lease. False means that it is lost, and nothing was recorded."""

    def release(self, ticket: Ticket) -> None:
        """Hand back what is not done yet."""

    def forward(self, ticket: Ticket, parcel: str) -> None:
        """End this step, and leave a deposited parcel for the next."""

    def fetch(self, ticket: Ticket, digest: str, destination: Path) -> None:
        """Write one of the run's files to a local one, checked against its hash."""

    def deposit(self, ticket: Ticket, file: Path, keep: bool = False) -> str:
        """Add a file to the run's, and return its digest. Unless it is kept, it goes when the run is over."""

    def slice(self, ticket: Ticket, parcel: str) -> SliceState:
        """Have a device of the finding's class execute a deposited parcel. Ask again until it is over."""


def heartbeat_seconds(lease_seconds: float, workers: int = 0) -> float:
    """Often, since the answer is how a worker hears that it should stop; in a large lab, less so."""
    return min(lease_seconds / 4, max(2, workers / _HEARTBEATS_A_SECOND))
