from datetime import timedelta

from sqlalchemy import update

from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.deliveries import Digest, add_destination, queue_digest
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tables import WorkerRow
from opverify.pipeline.store.tokens import create_token
from tests.support.lab import op_suite
from tests.support.stores import a_ledger, a_worker
from tests.support.web import a_program, refusal


def test_a_drained_worker_gets_no_work_until_it_is_resumed(app, api, admin, store):
    def states():
        return [(worker["name"], worker["state"]) for worker in api.get("/api/v1/workers").json["items"]]

    ledger = a_ledger(store, a_worker("rack/1"))
    api.post("/api/v1/runs", json=op_suite(1))
    admin_api = a_program(app, create_token(store, "setup", Role.ADMIN))
    assert admin_api.post("/api/v1/workers/drain", json={"name": "rack/1"}).status_code == 204
    assert (states(), ledger.claim("rack/1", None)) == ([("rack/1", "drained")], None)
    assert ">Resume<" in admin.get("/workers").text
    admin.send("/workers/resume", name="rack/1")
    assert states() == [("rack/1", "ready")]
    assert ledger.claim("rack/1", None)
    assert refusal(admin_api.post("/api/v1/workers/resume", json={"name": "rack/2"})) == (
        404,
        'There is no worker "rack/2". Did you mean "rack/1"?',
    )


def test_digests_are_listed_without_their_destinations_secrets(admin, store):
    add_destination(store, "chat", "jsons://chat.example/s3cret", "jsons://chat.example")
    with store.writing() as session:
        queue_digest(session, Digest("<b>2 broke", ("a line",)), None)
    page, listed = admin.get("/settings/digests").text, admin.get("/api/v1/digests/destinations")
    assert listed.json["items"] == [{"name": "chat", "url": "jsons://chat.example"}]
    assert ("&lt;b&gt;2 broke" in page, "s3cret" in page) == (True, False)
    assert [each["state"] for each in admin.get("/api/v1/digests/deliveries").json["items"]] == ["waiting"]


def test_a_killed_worker_is_soon_silent_and_stands_once_after_its_restart(api, store):
    def states():
        return [(worker["name"], worker["state"]) for worker in api.get("/api/v1/workers").json["items"]]

    ledger = a_ledger(store, killed := a_worker("rack"))
    ledger.check_in(killed.model_copy(update={"id": "restarted"}), None)
    assert states() == [("rack", "ready")]
    ledger.check_in(killed, None)  # two processes may share a name
    assert states() == [("rack", "ready")] * 2
    with store.writing() as session:
        session.execute(
            update(WorkerRow).values(joined_at=None, seen_at=database_time(session) - timedelta(seconds=20))
        )
    assert states() == [("rack", "silent")]
