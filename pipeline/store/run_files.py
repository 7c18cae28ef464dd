"""Which artifacts belong to which run. That decides who may read one, and how long it is kept."""

from collections.abc import Iterable

from sqlalchemy.orm import Session

from opverify.pipeline.store.database import Store, insert_new
from opverify.pipeline.store.tables import RunFileRow


def add_run_files(session: Session, run_id: int, digests: Iterable[str], *, keep: bool) -> None:
    if rows := [{"run_id": run_id, "digest": digest, "kept": keep} for digest in sorted(digests)]:
        session.connection().execute(insert_new(session, RunFileRow), rows)


def run_has_file(store: Store, run_id: int, digest: str) -> bool:
    with store.reading() as session:
        return session.get(RunFileRow, (run_id, digest)) is not None
