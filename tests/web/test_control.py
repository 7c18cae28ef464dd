import pytest
from prometheus_client.parser import text_string_to_metric_families

from opverify.pipeline.spec.verdicts import Verdict
from opverify.workers.queue.coordinator import Coordinator
from tests.support.lab import op_suite
from tests.support.stores import a_ledger, a_worker, results_of


def test_a_repeated_submission_gets_the_first_run_unless_it_differs(api):
    def submit(cases, query=""):
        return api.post(f"/api/v1/runs{query}", json=op_suite(cases), headers={"Idempotency-Key": "night 7"})

    assert [submit(1).json, submit(1).json] == [{"id": 1}] * 2
    assert [submit(2).status_code, submit(1, "?device=any").status_code] == [422, 422]


@pytest.mark.parametrize(
    ("query", "cause"),
    [("devise=a", '"device"'), ("priority=top", "background"), ("label=", "printable"), ("label=a&label=b", "twice")],
)
def test_a_bad_query_is_refused_with_its_cause(api, query, cause):
    answer = api.post(f"/api/v1/runs?{query}", json=op_suite(1))
    assert (answer.status_code, cause in answer.json["error"]["message"]) == (400, True), answer.json


def test_a_suite_without_targets_gets_those_of_the_devices_that_it_asks_for(api, store):
    a_ledger(store, a_worker("cpu"), a_worker("gpu", ["openvino:device=gpu"], is_device=True))
    assert api.get("/api/v1/default-targets?device=any").json["targets"] == ["openvino:device=gpu"]
    accepted = api.post("/api/v1/runs?device=any", json={"cases": [{"op": "Neg"}]})
    assert api.get(accepted.location).json["total"] == 1


def test_of_a_runs_files_a_user_gets_the_reproducers_but_no_model_and_no_parcel(api, viewer, store, tmp_path):
    model = api.post("/api/v1/uploads?name=m.pb", data=b"unreleased").json
    api.post("/api/v1/runs", json={"targets": ["xla"], "cases": [{"model": model["path"]}]})
    ledger = a_ledger(store)
    lease, paths = ledger.claim("worker", None), {"model": f"/api/v1/runs/1/files/{model['sha256']}/m.pb"}
    for name in ("parcel", "reproducer"):
        (tmp_path / name).write_text(name)
        digest = ledger.deposit(lease.ticket, tmp_path / name, keep=name == "reproducer")
        paths[name] = f"/api/v1/runs/1/files/{digest}/{name}.zip"
    ledger.report(lease.ticket, results_of(lease.jobs, Verdict.MISMATCH, reproducers=[paths["reproducer"]]))

    with viewer.get(paths.pop("reproducer")) as answer:
        assert answer.data == b"reproducer"
    assert [viewer.get(path).status_code for path in paths.values()] == [404, 404]


def test_the_pages_say_why_a_run_waits_and_cancel_and_retry_it(api, member, store):
    ledger = a_ledger(store)
    ledger.check_in(a_worker("<board>", is_device=True), "it <b>burns</b>")
    api.post("/api/v1/runs?device=any", json=op_suite(1))
    Coordinator(store, None, 600).step()
    for page in ("/runs/1", "/workers"):
        assert "it &lt;b&gt;burns" in member.get(page).text
    member.send("/runs/1/cancel")
    assert api.get("/api/v1/runs/1").json["state"] == "cancelled"

    api.post("/api/v1/runs", json=op_suite(2))
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(lease.jobs, Verdict.ERROR))
    assert "Retry the errors" in member.get("/runs/2").text
    assert member.send("/runs/2/retry").location == "/runs/3"
    assert api.post("/api/v1/runs/2/retry").json == {"id": 4}


def test_metrics_count_the_work_and_the_workers(api, visitor, store):
    ledger = a_ledger(store)
    api.post("/api/v1/runs", json=op_suite(3))
    api.post("/api/v1/runs?device=absent", json=op_suite(1))
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(lease.jobs[:1], Verdict.CRASH))
    Coordinator(store, None, 600).step()
    samples = [each for family in text_string_to_metric_families(api.get("/metrics").text) for each in family.samples]
    figures = {
        (each.name.removeprefix("opverify_"), *each.labels.values()): each.value for each in samples if each.value
    }
    assert figures.pop(("disk_free_bytes",)) > 0 < figures.pop(("oldest_run_seconds",))
    assert figures == {
        ("runs", "queued"): 1,
        ("runs", "running"): 1,
        ("batches", "leased", "verify"): 1,
        ("batches", "unserved", "convert"): 1,
        ("latest_results", "crash"): 1,
        ("results_recorded",): 1,
        ("results_pending",): 3,
        ("workers", "cpu", "ready"): 1,
    }
    assert visitor.get("/metrics").status_code == 401
