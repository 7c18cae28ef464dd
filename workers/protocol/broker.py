"""Celery on Redis. A message carries only a batch's id, so losing or doubling one does no harm."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import redis
from celery import Celery
from kombu.exceptions import OperationalError

from opverify.pipeline.core.errors import Unavailable
from opverify.workers.protocol.broker_url import describe_broker, for_celery
from opverify.workers.protocol.routing import Priority

log = logging.getLogger(__name__)

TASK = "opverify.run_batch"
IDLE_QUEUE = "opverify.idle"  # Celery needs one to start with, and nothing is sent to it

_MARKER = "opverify.marker"
_SOCKET_SECONDS = 5
# Celery reads these whenever it connects, and lets them win over what an app has set.
_OVERRIDES = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "CONFIG_MODULE", "LOADER")


def celery_app(url: str) -> Celery:
    plain_url, tls = for_celery(url)
    for variable in (f"CELERY_{name}" for name in _OVERRIDES):
        if os.environ.pop(variable, None):
            log.warning("%s is ignored. The broker is OPVERIFY_BROKER_URL, %s.", variable, describe_broker(url))
    app = Celery("opverify", set_as_current=False, fixups=[])  # Django's would load DJANGO_SETTINGS_MODULE
    app.conf.update(
        broker_url=plain_url,
        broker_use_ssl=tls,
        broker_transport_options={
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "priority_steps": list(map(int, Priority)),
            "sep": ":",
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
        task_serializer="json",
        task_default_queue=IDLE_QUEUE,
        task_ignore_result=True,
        # Leases bring back lost work. Late acknowledgements would only run a long batch twice at once.
        task_acks_late=False,
        task_publish_retry=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # with early ones it only silences a warning
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return app


def redis_key(queue: str, priority: int) -> str:
    """The list in which Celery keeps a queue's messages of one priority."""
    return f"{queue}:{priority:d}" if priority else queue


class Broker:
    """The coordinator's side."""

    def __init__(self, url: str) -> None:
        self._where = describe_broker(url)
        self._app = celery_app(url)
        # Celery's own connection keeps retrying for a while, so each pass asks through this one first.
        self._redis = redis.Redis.from_url(url, socket_timeout=_SOCKET_SECONDS, socket_connect_timeout=_SOCKET_SECONDS)

    def send(self, batch_id: int, queue: str, priority: int) -> None:
        with self._explained():
            self._app.send_task(TASK, args=[batch_id], queue=queue, priority=priority)

    def was_emptied(self) -> bool:
        """Whether Redis has been flushed or restarted since `mark`."""
        with self._explained():
            return not self._redis.exists(_MARKER)

    def mark(self) -> None:
        with self._explained():
            self._redis.set(_MARKER, 1)

    def is_up(self) -> bool:
        try:
            return bool(self._redis.ping())
        except redis.RedisError:
            return False

    def has_messages(self, queue: str, priority: int) -> bool:
        with self._explained():
            return bool(self._redis.exists(redis_key(queue, priority)))

    def close(self) -> None:
        self._redis.close()
        self._app.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OperationalError) as error:
            cause = str(error).rstrip(".")
            raise Unavailable(f"Cannot use the broker {self._where}: {cause}. Runs wait until it is back.") from None
