"""The forms that browsers have sent lately, by a digest of each."""

from datetime import timedelta

from sqlalchemy import delete, update

from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.tables import SentFormRow

_KEPT = timedelta(days=1)


def claim_form(store: Store, digest: str) -> bool:
    """False if it has come before."""
    with store.writing() as session:
        now = database_time(session)
        session.execute(delete(SentFormRow).where(SentFormRow.sent_at < now - _KEPT))
        new = insert_new(session, SentFormRow).values(digest=digest, sent_at=now)
        return session.scalar(new.returning(SentFormRow.digest)) is not None


def settle_form(store: Store, digest: str, led_to: str | None) -> None:
    """With None it had no effect, and may come again."""
    with store.writing() as session:
        change = update(SentFormRow).values(led_to=led_to) if led_to else delete(SentFormRow)
        session.execute(change.where(SentFormRow.digest == digest))


def where_it_led(store: Store, digest: str) -> str | None:
    with store.reading() as session:
        row = session.get(SentFormRow, digest)
        return row.led_to if row else None
