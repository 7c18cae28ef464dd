import hashlib
import threading
from contextlib import closing
from io import BytesIO

import pytest
from werkzeug.serving import make_server

from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.runs import find_run
from opverify.pipeline.store.tokens import create_token
from opverify.pipeline.store.uploads import save_upload
from opverify.workers.agent.http_ledger import HttpLedger
from opverify.workers.protocol.ledger import OLDEST_PROTOCOL, PROTOCOL, PROTOCOL_HEADER, Ticket
from tests.support.stores import a_worker, results_of


@pytest.fixture
def worker_token(store):
    return create_token(store, "rack", Role.WORKER)


@pytest.fixture
def worker(app, worker_token):
    client = app.test_client()
    client.environ_base |= {"HTTP_AUTHORIZATION": f"Bearer {worker_token}", "HTTP_OPVERIFY_PROTOCOL": str(PROTOCOL)}
    return client


@pytest.fixture
def ledger(app, worker_token, tmp_path):
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    with closing(HttpLedger(f"http://localhost:{server.port}/", worker_token, tmp_path / "cache", 10)) as ledger:
        ledger.check_in(a_worker(), None)
        yield ledger
    server.shutdown()


@pytest.fixture
def lease_on(api, store, ledger):
    def lease(content):
        upload = save_upload(store, BytesIO(content), "m.pb", "ci")
        api.post("/api/v1/runs", json={"targets": ["mnn"], "cases": [{"model": upload.reference}]})
        return ledger.claim("worker", None), upload.digest

    return lease


def test_each_kind_of_token_opens_only_its_own_routes(api, worker, visitor, worker_token):
    assert api.post("/api/v1/worker/claim", json={"worker_id": "w"}).status_code == 403
    assert {worker.get(path).status_code for path in ("/api/v1/runs/1", "/api/v1/workers", "/metrics")} == {403}
    assert worker.post("/api/v1/runs", json={}).status_code == 403
    assert visitor.send("/sign-in", token=worker_token).status_code == 403


@pytest.mark.parametrize(("spoken", "way_out"), [(OLDEST_PROTOCOL - 1, "the worker"), (PROTOCOL + 1, "the server")])
def test_a_worker_of_another_protocol_is_told_what_to_upgrade(worker, spoken, way_out):
    answer = worker.post("/api/v1/worker/claim", json={"worker_id": "w"}, headers={PROTOCOL_HEADER: spoken})
    assert (answer.status_code, f"Upgrade {way_out}" in answer.json["error"]["message"]) == (412, True)


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b'{"worker_id": "w", "batch_id": 1e30}'])
def test_a_bad_body_is_refused(worker, body):
    assert worker.post("/api/v1/worker/claim", data=body).status_code == 400


def test_results_with_any_text_are_recorded_once_however_often_they_are_sent(store, ledger, lease_on):
    lease, _ = lease_on(b"model")
    results = results_of(lease.jobs, message="\0 \udc80", seconds=float("nan"))
    assert [ledger.report(lease.ticket, results) for _ in range(2)] == [True, False]
    assert (find_run(store, 1).state, find_run(store, 1).done) == ("finished", 1)


def test_a_worker_reads_only_the_files_of_a_run_that_it_holds(ledger, lease_on, tmp_path):
    (lease, ours), (_, theirs) = lease_on(b"ours"), lease_on(b"theirs")
    for ticket, digest in ((lease.ticket, theirs), (Ticket(lease.ticket.batch_id, 7), ours)):
        with pytest.raises(MissingFile):
            ledger.fetch(ticket, digest, tmp_path / "file")


def test_a_file_is_checked_by_its_hash_and_cached_up_to_the_limit(store, ledger, lease_on, tmp_path):
    def fetched(lease, digest):
        ledger.fetch(lease.ticket, digest, tmp_path / "file")
        return (tmp_path / "file").read_bytes()

    first, second = lease_on(b"first"), lease_on(b"second")
    assert fetched(*first) == b"first"
    store.artifacts.path_of(first[1]).write_bytes(b"rot")
    assert fetched(*first) == b"first"
    assert fetched(*second) == b"second"  # which leaves no room for the first
    with pytest.raises(MissingFile, match="damaged"):
        fetched(*first)


def test_a_deposit_that_was_damaged_on_its_way_is_not_stored(store, worker, lease_on):
    lease_on(b"model")
    digest = hashlib.sha256(b"parcel").hexdigest()
    assert worker.put(f"/api/v1/worker/batches/1/1/files/{digest}", data=b"parc").status_code == 503
    assert len(list(store.artifacts.listing())) == 1
