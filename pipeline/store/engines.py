"""Connecting to SQLite and PostgreSQL with the settings that make concurrent use safe."""

import os
import sqlite3
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.pool import ConnectionPoolEntry

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.settings import Settings

READ_ONLY = "opverify_read_only"  # an execution option

_LEAST_SQLITE = (3, 35)  # for RETURNING
_SQLITE_WAIT_SECONDS = 30
_LEAST_IDLE_SECONDS = 10
_POOLED = "is_pooled"
_POOL = 25  # one for each of the server's threads, or a busy one would keep connecting anew
_POSTGRESQL_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "30000"}
_SPELLING = "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite:////PATH/FILE."


def database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "opverify.db"))
    try:
        url = make_url(settings.database_url.strip())
    except (ArgumentError, ValueError):
        raise InvalidInput(f"OPVERIFY_DATABASE_URL is not a URL. {_SPELLING}") from None
    if "@" in (url.host or ""):  # the rest of the password, which the driver's error would repeat
        raise InvalidInput("OPVERIFY_DATABASE_URL has an @ in its password. Write that as %40.")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise InvalidInput(f"OPVERIFY_DATABASE_URL names neither PostgreSQL nor an SQLite file. {_SPELLING}")


def describe(url: URL) -> str:
    """Where the database is, without the password, which may also stand in the query."""
    if url.drivername == "sqlite":
        return str(url.database)
    return URL.create("postgresql", url.username, None, url.host, url.port, url.database).render_as_string()


def connect(url: URL, lease_seconds: float) -> Engine:
    return _sqlite(url) if url.drivername == "sqlite" else _postgresql(url, lease_seconds)


def _sqlite(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < _LEAST_SQLITE:
        found = f"This Python has SQLite {sqlite3.sqlite_version}, and opverify needs 3.35 or later."
        raise Unavailable(f"{found} Use a newer Python build, or set OPVERIFY_DATABASE_URL to PostgreSQL.")
    file = Path(str(url.database)).absolute()
    # SQLite makes two files beside a database even to read it, unless it is told that nobody writes.
    is_still = os.access(file, os.R_OK) and not os.access(file.parent, os.W_OK) and not Path(f"{file}-wal").exists()
    address = file.as_uri() + "?mode=ro&immutable=1" * is_still
    opened = partial(sqlite3.connect, address, timeout=_SQLITE_WAIT_SECONDS, uri=True, check_same_thread=False)
    engine = create_engine(url, creator=opened, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # transactions begin below, not when the driver guesses
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = NORMAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer takes its lock first, or what it read may have changed by the time that it writes.
        connection.exec_driver_sql("BEGIN" if connection.get_execution_options().get(READ_ONLY) else "BEGIN IMMEDIATE")

    return engine


def _postgresql(url: URL, lease_seconds: float) -> Engine:
    url = url.set(query={**_POSTGRESQL_DEFAULTS, **url.query})
    engine = create_engine(
        url, pool_size=_POOL, max_overflow=0, pool_pre_ping=True, hide_parameters=True, client_encoding="utf8"
    )
    idle_milliseconds = int(min(max(lease_seconds, _LEAST_IDLE_SECONDS), 3600) * 1000)

    # A worker that is frozen inside a transaction must not keep others from taking over its batch. And compiling takes
    # longer than any of our queries.
    settings = (f"idle_in_transaction_session_timeout = {idle_milliseconds}", "jit = off")

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: ConnectionPoolEntry) -> None:
        # A pooler such as PgBouncer makes up the process's number, and may give each transaction another session.
        (process,) = connection.execute("SELECT pg_backend_pid()").fetchone()
        record.info[_POOLED] = process != connection.info.backend_pid
        if record.info[_POOLED]:
            connection.prepare_threshold = None
        else:
            connection.execute("; ".join(f"SET {each}" for each in settings))
        connection.commit()

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.info[_POOLED]:
            connection.exec_driver_sql("; ".join(f"SET LOCAL {each}" for each in settings))

    return engine
