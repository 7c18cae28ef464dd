"""What every heartbeat asks of the lab. In a large one they share the answer, which would otherwise fill the server."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.tables import BatchRow, DrainRow
from opverify.workers.protocol.routing import Need, Step, read_need
from opverify.workers.queue.batch_rows import UNFINISHED
from opverify.workers.queue.roster import count_alive

_FEW_WORKERS, _SHARED_SECONDS = 100, 1


@dataclass(frozen=True)
class Outlook:
    needs: tuple[Need, ...]
    drained: frozenset[str]
    workers: int
    _read_at: datetime
    _clock: float = field(default_factory=time.monotonic)

    @classmethod
    def read(cls, session: Session) -> Self:
        needs = list(map(read_need, session.scalars(select(BatchRow.need).where(UNFINISHED).distinct())))
        # A device is told of work that is still being converted, so that it listens by the time that it comes.
        needs += [need.then(Step.EXECUTE) for need in needs if need.step is Step.CONVERT]
        drained, now = frozenset(session.scalars(select(DrainRow.name))), database_time(session)
        return cls(tuple(needs), drained, count_alive(session, now), now)

    @property
    def can_be_shared(self) -> bool:
        return self.workers > _FEW_WORKERS and time.monotonic() - self._clock < _SHARED_SECONDS

    @property
    def now(self) -> datetime:
        """By the database's clock."""
        return self._read_at + timedelta(seconds=time.monotonic() - self._clock)
