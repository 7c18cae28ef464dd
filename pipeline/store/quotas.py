"""How much of a lab one user may take. A token of the lab's own counts as a user, by its name."""

import zlib
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.store.artifacts import Artifact
from opverify.pipeline.store.tables import RunRow, UploadRow


@dataclass(frozen=True)
class Quotas:
    """The checks belong in the transaction that adds what they admit."""

    upload_gb: float | None = None
    waiting_results: int | None = None

    def admit_upload(self, session: Session, user: str, name: str, artifact: Artifact) -> None:
        """A file counts for whoever sent it first."""
        if self.upload_gb is None or session.get(UploadRow, artifact.digest) is not None:
            return
        _one_at_a_time(session, user)
        if (stored := stored_bytes(session, user)) + artifact.size > self.upload_gb * GIB:
            raise InvalidInput(
                f'"{name}" has {artifact.size / GIB:.3g} GiB, and {user} has stored {stored / GIB:.3g} of the '
                f"{self.upload_gb:g} that a user may. The lab's operator can prune it, or raise the quota."
            )

    def admit_results(self, session: Session, user: str, count: int) -> None:
        """Once the run that has them is added."""
        if (most := self.waiting_results) is None:
            return
        if count > most:
            raise InvalidInput(f"This run has {count:,} results, and a user may have {most:,} waiting. Split it.")
        _one_at_a_time(session, user)
        if (waiting := waiting_results(session, user)) > most:
            raise InvalidInput(
                f"With this run {user} would have {waiting:,} results waiting, and a user may have {most:,}. "
                "Let an earlier run end, or cancel one."
            )


def stored_bytes(session: Session, user: str) -> int:
    return int(session.scalar(select(func.sum(UploadRow.size)).filter_by(uploaded_by=user)) or 0)


def waiting_results(session: Session, user: str) -> int:
    left = select(func.sum(RunRow.total - RunRow.done)).where(RunRow.submitted_by == user, RunRow.finished_at.is_(None))
    return int(session.scalar(left) or 0)


def _one_at_a_time(session: Session, user: str) -> None:
    """Or two requests would each find room for one. SQLite has only one writer anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(zlib.crc32(ascii(user).encode()))))
