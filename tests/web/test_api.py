import hashlib
from io import BytesIO

import pytest

from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.rules import add_rule
from opverify.web.app import create_app
from opverify.workers.server.lab import Lab
from tests.support.lab import TANH_GRAPH, op_suite
from tests.support.stores import a_ledger, results_of
from tests.support.web import refusal


def test_a_body_of_broken_json_is_not_taken_for_an_empty_one(api):
    answer = api.post("/api/v1/suites/smoke/runs", data='{"seed": 5', content_type="application/json")
    assert (answer.status_code, api.get("/api/v1/runs").json["total"]) == (400, 0)
    assert "The body is not JSON" in answer.json["error"]["message"]


@pytest.mark.parametrize("what", ["report", "documents"])
def test_the_results_of_a_run_are_streamed(api, what):
    api.post("/api/v1/runs", json=op_suite(1))
    with api.get(f"/api/v1/runs/1/{what}") as answer:
        assert (answer.status_code, answer.headers.get("Content-Length")) == (200, None)


def test_a_suite_is_accepted_followed_and_reported(api, store):
    def progress():
        return {key: api.get(accepted.location).json[key] for key in ("state", "done", "total")}

    accepted = api.post("/api/v1/runs", json=op_suite(2))
    assert (accepted.status_code, accepted.json) == (202, {"id": 1})
    assert progress() == {"state": "queued", "done": 0, "total": 2}
    ledger = a_ledger(store)
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(lease.jobs))
    assert progress() == {"state": "finished", "done": 2, "total": 2}
    report = api.get("/api/v1/runs/1/report").json
    assert (report["schema"], [result["case"] for result in report["results"]]) == (1, ["neg-0", "neg-1"])


def test_submitted_jobs_are_untrusted_and_carry_the_stored_rules(api, store):
    add_rule(store, ToleranceRule(atol=1), author="me", reason="known loss")
    api.post("/api/v1/runs", json=op_suite(1))
    (job,) = a_ledger(store).claim("worker", None).jobs
    assert not job.trusted
    assert [rule.origin for rule in job.tolerances] == ["stored rule 1, revision 1, by me"]


def test_an_upload_raw_or_as_a_form_can_be_named_as_a_model(api, store):
    raw = api.post("/api/v1/uploads?name=tanh.pbtxt", data=TANH_GRAPH, content_type="application/x-www-form-urlencoded")
    form = api.post("/api/v1/uploads", data={"file": (BytesIO(TANH_GRAPH), "tanh.pbtxt")})
    assert (raw.status_code, raw.json) == (201, form.json)
    assert raw.json["sha256"] == hashlib.sha256(TANH_GRAPH).hexdigest()
    assert api.post("/api/v1/runs", json={"cases": [{"model": raw.json["path"]}]}).status_code == 202
    assert a_ledger(store).claim("worker", None).jobs[0].name == "tanh.pbtxt"


@pytest.mark.parametrize(("query", "body", "cause"), [("", b"x", "name"), ("?name=a.pb", b"", "is empty")])
def test_an_upload_needs_a_name_and_content(api, query, body, cause):
    status, message = refusal(api.post(f"/api/v1/uploads{query}", data=body))
    assert (status, cause in message) == (400, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b'{"cases": [', "not valid YAML or JSON"),
        (b"\xff\xfe{\0", "UTF-8"),
        (b'{"cases": [{"op": "Neg"}], "targets": ["mmn"]}', 'Did you mean "mnn"'),
        (b'{"cases": [{"op": "Neg", "\\udc80\\u0000": 1}]}', "cases[0]"),
    ],
)
def test_a_bad_suite_is_refused_with_its_cause(api, body, cause):
    status, message = refusal(api.post("/api/v1/runs", data=body))
    assert (status, cause in message) == (400, True), message


def test_every_failure_has_the_one_format(api):
    assert refusal(api.get("/api/v1/runs/7")) == (404, "There is no run 7. See: opverify runs")
    assert refusal(api.get(f"/api/v1/runs/{1 << 70}/report"))[0] == 404
    assert refusal(api.get("/api/v1/nothing"))[0] == 404
    assert refusal(api.delete("/api/v1/runs"))[0] == 405
    too_large = api.post("/api/v1/runs", environ_overrides={"CONTENT_LENGTH": str(SUITE_BYTES + 1)})
    assert refusal(too_large) == (413, "The request is past the limit of 64 MiB.")


def test_health_needs_no_token_and_follows_the_database(postgresql, tmp_path):
    settings = Settings(home=tmp_path, database_url=postgresql.new_database(), broker_url=None)
    with open_store(settings) as store:
        client = create_app(Lab(settings, store, 0), hosts=["localhost"], sign_in_key="key").test_client()
        assert client.get("/healthz").status_code == 200
        postgresql.stop()
        try:
            assert refusal(client.get("/healthz"))[0] == 503
        finally:
            postgresql.start()
        assert client.get("/healthz").status_code == 200
