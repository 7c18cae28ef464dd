import base64
import json
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import update

from opverify.pipeline.errors import InvalidInput, Unavailable
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.tables import BatchRow
from opverify.workers.batches import submit_run
from opverify.workers.broker import QUEUE, Broker, describe_broker
from opverify.workers.coordinator import Coordinator
from opverify.workers.database_ledger import DatabaseLedger
from tests.support.stores import a_job, a_plan


@pytest.fixture
def coordinator(store, redis_server):
    with closing(Broker(redis_server.url)) as broker:
        submit_run(store, a_plan([a_job()]), "ci")
        yield Coordinator(store, broker)


def queued(redis_server):
    """The arguments of each message, the oldest first."""
    messages = map(json.loads, reversed(redis_server.client().lrange(QUEUE, 0, -1)))
    return [json.loads(base64.b64decode(message["body"]))[0] for message in messages]


def let_an_hour_pass(store):
    with store.writing() as session:
        session.execute(update(BatchRow).values(sent_at=database_time(session) - timedelta(hours=1)))


def test_a_batch_is_sent_once_as_its_id_however_long_it_waits(store, coordinator, redis_server):
    coordinator.step()
    let_an_hour_pass(store)
    coordinator.step()
    assert queued(redis_server) == [[1]]


def test_a_flush_is_noticed_even_when_new_work_fills_the_queue(store, coordinator, redis_server):
    coordinator.step()
    redis_server.client().flushall()
    submit_run(store, a_plan([a_job()]), "ci")
    coordinator.step()
    assert queued(redis_server) == [[1], [2]]


def test_a_message_that_was_taken_but_never_claimed_is_sent_again(store, coordinator, redis_server):
    coordinator.step()
    redis_server.client().rpop(QUEUE)
    let_an_hour_pass(store)
    coordinator.step()
    assert queued(redis_server) == [[1]]


def test_a_batch_whose_lease_ran_out_is_sent_again(store, coordinator, redis_server):
    coordinator.step()
    redis_server.client().rpop(QUEUE)
    DatabaseLedger(store, lease_seconds=-1).claim("killed", 1)
    coordinator.step()
    assert queued(redis_server) == [[1]]


def test_batches_wait_while_redis_is_down_and_go_out_when_it_is_back(store, coordinator, redis_server):
    coordinator.step()
    redis_server.stop()
    submit_run(store, a_plan([a_job()]), "ci")
    with pytest.raises(Unavailable, match=f"Cannot use the broker {redis_server.url}"):
        coordinator.step()
    redis_server.start()
    coordinator.step()
    assert queued(redis_server) == [[1], [2]]


def test_a_broker_is_named_without_its_password():
    assert describe_broker("redis://:hunter2@queue/3") == "redis://queue:6379/3"
    for wrong in ("amqp://me:hunter2@queue", "queue:6379", "redis://queue:port", "redis://queue/first"):
        with pytest.raises(InvalidInput, match=r"^OPVERIFY_BROKER_URL is not a Redis URL"):
            describe_broker(wrong)
