"""Backups. One is a home like any other, on SQLite, so it needs no database's own tools and restores to either kind."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Table, func, insert, select, text
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store import history_tables  # noqa: F401  (it adds its tables to Base)
from opverify.pipeline.store.artifacts import Artifacts, MissingFile
from opverify.pipeline.store.database import Store, open_store
from opverify.pipeline.store.retention import named_files
from opverify.pipeline.store.tables import Base, LabKeyRow, RunRow, WorkerRow

_COMPLETE = "backup-complete"  # written last
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Copied:
    runs: int
    files: int
    problems: tuple[str, ...] = ()


def back_up(store: Store, folder: Path) -> Copied:
    if folder.exists() and any(folder.iterdir()):
        raise InvalidInput(f"{folder} is not empty. Give each backup a new folder.")
    with _opened(folder) as backup:
        with suppress(PermissionError):  # a mounted folder may be someone else's
            folder.chmod(0o700)  # it will hold password hashes, webhooks' secrets and unreleased models
        runs, problems = _copy_rows(store, backup), []
        digests = named_files(backup)
        for digest in digests:
            try:
                _copy_file(digest, store, backup)
            except MissingFile as missing:  # one damaged file must not cost the lab every later backup
                if digest in named_files(store):  # or else it was pruned meanwhile
                    problems.append(str(missing))
        copied = [file.digest for file in backup.artifacts.listing()]
    (folder / _COMPLETE).write_text("".join(f"{digest}\n" for digest in copied))
    return Copied(runs, len(copied), tuple(problems))


def restore_backup(folder: Path, store: Store) -> Copied:
    """The rows come last and in one transaction, so a restore that fails can simply be run again."""
    if not (folder / _COMPLETE).is_file() or not (folder / "opverify.db").is_file():
        raise InvalidInput(f"{folder} is not a complete backup. `opverify backup FOLDER` makes one.")
    with store.reading() as session:
        if used := [table.name for table in _tables() if session.scalar(select(1).select_from(table).limit(1))]:
            raise InvalidInput(f"The database already holds {used[0]}. Restore into a new home or an empty database.")
    digests = (folder / _COMPLETE).read_text().split()
    with _opened_as_a_copy(folder, store.home) as backup:
        for digest in digests:
            _copy_file(digest, backup, store)
        return Copied(_copy_rows(backup, store), len(digests))


def _opened(folder: Path) -> Store:
    return open_store(Settings(home=folder, database_url=None, artifacts_url=None))


@contextmanager
def _opened_as_a_copy(folder: Path, scratch: Path) -> Iterator[Store]:
    """Opening migrates a database, and the release that made the backup must still be able to restore it."""
    with tempfile.TemporaryDirectory(dir=scratch) as copy:
        for file in folder.glob("opverify.db*"):
            shutil.copyfile(file, Path(copy, file.name))
        with _opened(Path(copy)) as store:
            yield Store(store.engine, Artifacts(folder / "artifacts"))


def _tables() -> list[Table]:
    return [table for table in Base.metadata.sorted_tables if table not in (WorkerRow.__table__, LabKeyRow.__table__)]


def _copy_rows(source: Store, destination: Store) -> int:
    with source.reading() as reader, destination.writing() as writer:
        if source.engine.dialect.name == "postgresql":  # one moment for all tables, as any transaction has on SQLite
            reader.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        for table in _tables():
            every_row = select(table).execution_options(yield_per=_ROWS_AT_ONCE)
            for rows in reader.connection().execute(every_row).mappings().partitions(_ROWS_AT_ONCE):
                writer.connection().execute(insert(table), list(map(dict, rows)))
            if destination.engine.dialect.name == "postgresql":
                _count_on(writer, table)
        return writer.execute(select(func.count()).select_from(RunRow)).scalar_one()


def _count_on(session: Session, table: Table) -> None:
    """PostgreSQL would otherwise number new rows from 1 again."""
    if (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(text(f"'{table.name}'"), text(f"'{column.name}'"))
        session.execute(select(func.setval(sequence, func.max(column))))


def _copy_file(digest: str, source: Store, destination: Store) -> None:
    with source.artifacts.path_of(digest).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise MissingFile(f"The stored file {source.artifacts.path_of(digest)} is damaged: its hash differs.")
        file.seek(0)
        destination.artifacts.put(file, digest)
