"""Which artifacts belong to which run. That decides who may read one, and how long it is kept."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store, insert_new
from opverify.pipeline.store.tables import ResultRow, RunFileRow


def add_run_files(session: Session, run_id: int, digests: Iterable[str], *, keep: bool) -> None:
    if rows := [{"run_id": run_id, "digest": digest, "kept": keep} for digest in sorted(digests)]:
        session.connection().execute(insert_new(session, RunFileRow), rows)


def run_has_file(store: Store, run_id: int, digest: str) -> bool:
    with store.reading() as session:
        return session.get(RunFileRow, (run_id, digest)) is not None


def is_reproducer(store: Store, run_id: int, digest: str) -> bool:
    """Users may read no other file of a run: not its models, nor what passes between its workers."""
    naming = select(ResultRow.id).where(
        ResultRow.run_id == run_id, ResultRow.verdict != Verdict.PASS, ResultRow.document.contains(f"/files/{digest}/")
    )
    with store.reading() as session:
        return session.get(RunFileRow, (run_id, digest)) is not None and session.scalar(naming.limit(1)) is not None
