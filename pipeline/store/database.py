"""The store: one database and its artifacts."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Self

from sqlalchemy import Engine, Insert, exc, func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.settings import Settings, prepare_home
from opverify.pipeline.store.artifacts import Artifacts, DiskFull
from opverify.pipeline.store.bucket import BucketArtifacts
from opverify.pipeline.store.columns import UtcTime
from opverify.pipeline.store.engines import READ_ONLY, connect, database_url, describe
from opverify.pipeline.store.presence import Presence
from opverify.pipeline.store.quotas import Quotas
from opverify.pipeline.store.schema import ensure_current
from opverify.pipeline.store.tables import Base, LabKeyRow

# Faults of the surroundings. A broken constraint or statement is our own, and keeps its traceback.
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)


class Store:
    """Threads may share one; a forked process opens its own."""

    def __init__(self, engine: Engine, artifacts: Artifacts, quotas: Quotas | None = None) -> None:
        self.engine = engine
        self.quotas = quotas or Quotas()
        self.artifacts = artifacts
        self.home = artifacts.folder.parent
        self.presence = Presence(engine.url, self.home)
        self._reader = engine.execution_options(**{READ_ONLY: True})

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A transaction that waits for no writer."""
        with _explained(self.engine, *_OUTAGES), Session(self._reader) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction that is committed at the end. Keep it short: on SQLite it holds the only write lock."""
        with _explained(self.engine, *_OUTAGES), Session(self.engine, expire_on_commit=False) as session:
            yield session
            session.commit()

    def close(self) -> None:
        self.presence.leave()
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_store(settings: Settings, *, may_be_read_only: bool = False) -> Store:
    """Create the home and the database if need be, and migrate the database."""
    url = database_url(settings)
    if not (may_be_read_only and os.access(f"{settings.home}/", os.X_OK)):
        prepare_home(settings.home)
    engine = connect(url, settings.lease_seconds)
    try:
        with _explained(engine, exc.DBAPIError, sqlite3.Error, OSError):
            ensure_current(engine)
    except Unavailable:
        engine.dispose()
        raise
    return Store(engine, _artifacts(settings, engine), Quotas(settings.quota_gb, settings.quota_results))


def _artifacts(settings: Settings, engine: Engine) -> Artifacts:
    folder = settings.home / "artifacts"
    if settings.artifacts_url is None:
        return Artifacts(folder)
    # Pruning removes what the database does not name, so two databases must never share a prefix.
    with _explained(engine, *_OUTAGES), Session(engine.execution_options(**{READ_ONLY: True})) as session:
        lab_key = session.scalars(select(LabKeyRow.key)).one()
    return BucketArtifacts(folder, f"{settings.artifacts_url.rstrip('/')}/{lab_key}", int(settings.cache_gb * GIB))


def database_time(session: Session) -> datetime:
    """The one clock that every host agrees on. An SQLite file is on this host."""
    if session.get_bind().dialect.name == "sqlite":
        return datetime.now(UTC)
    return session.execute(select(func.clock_timestamp(type_=UtcTime))).scalar_one()


def insert_new(session: Session, table: type[Base]) -> Insert:
    """An INSERT that leaves out the rows which are there already."""
    if session.get_bind().dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table).on_conflict_do_nothing()


@contextmanager
def _explained(engine: Engine, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0].rstrip(".")
        if "disk is full" in cause or "No space left" in cause:
            raise DiskFull(f"The disk of the database {describe(engine.url)} is full. Free some space.") from None
        if "readonly database" in cause:
            raise Unavailable(f"The database {describe(engine.url)} is read-only, and this would change it.") from None
        way_out = (
            "Check the file and its disk, or set OPVERIFY_HOME to another folder."
            if engine.dialect.name == "sqlite"
            else "Check OPVERIFY_DATABASE_URL, and that the server runs."
        )
        raise Unavailable(f"Cannot use the database {describe(engine.url)}: {cause}. {way_out}") from None
