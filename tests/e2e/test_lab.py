"""The real commands, servers and runtimes, used through the API."""

import signal
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import pytest

from opverify.pipeline.core.limits import UPLOAD_BYTES
from tests.support.lab import TANH_GRAPH, op_suite, running_lab
from tests.support.servers import wait_until

CASES = 100  # in one batch, and enough that it is still under way when its first results show


def wait_for_more_results(lab, run_id):
    before = lab.progress(run_id)["done"]
    wait_until(lambda: lab.progress(run_id)["done"] > before, "more results")


def assert_each_case_passed_once(lab, run_id):
    verdicts = [(result["case"], result["verdict"]) for result in lab.results(run_id)]
    assert verdicts == [(f"neg-{number}", "pass") for number in range(CASES)]
    assert lab.progress(run_id)["done"] == CASES


def test_the_embedded_server_verifies_uploads_and_stops_on_ctrl_c(tmp_path):
    with running_lab(tmp_path) as lab:
        server = lab.serve("--workers", "1")
        good = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [2, 8]}}
        bad = {"model": lab.upload("notes.pb", b"not a model")}
        passed, refused = lab.results(lab.submit({"targets": ["xla"], "cases": [good, bad]}))
        assert (passed["case"], passed["verdict"], refused["verdict"]) == ("tanh.pbtxt", "pass", "invalid")
        assert "notes.pb" in refused["message"]
        assert str(tmp_path) not in str([passed, refused])

        status, answer = lab.request("POST", "/api/v1/uploads?name=big", headers={"Content-Length": UPLOAD_BYTES + 1})
        assert (status, answer["error"]["message"]) == (413, "The request is past the limit of 4 GiB.")

        second = lab.start("serve", "--port", lab.url.rpartition(":")[2])
        assert (second.process.wait(60), "Choose another --port" in second.output) == (3, True)

        with closing(HTTPConnection(urlsplit(lab.url).netloc)) as unfinished:
            headers = {"Authorization": f"Bearer {lab.token}", "Content-Length": "9"}
            unfinished.request("POST", "/api/v1/uploads?name=half.pb", b"half", headers)
            wait_until(lambda: any((lab.home / "artifacts/incoming").iterdir()), "the upload to begin")
            assert server.end(signal.SIGINT) == 0
        assert "Traceback" not in server.output


@pytest.mark.parametrize(("ending", "lease_seconds"), [(signal.SIGKILL, 4), (signal.SIGTERM, 3600)])
def test_the_embedded_server_finishes_a_run_after_a_restart(tmp_path, ending, lease_seconds):
    with running_lab(tmp_path, lease_seconds=lease_seconds) as lab:
        server = lab.serve("--workers", "1")
        run_id = lab.submit(op_suite(CASES))
        wait_for_more_results(lab, run_id)
        server.end(ending)
        server = lab.serve("--workers", "1")
        assert_each_case_passed_once(lab, run_id)
        assert "attempt 2" in server.output


def test_a_run_is_accepted_without_redis_and_a_stopped_worker_hands_it_back(tmp_path, postgresql, redis_server):
    services = {"database_url": postgresql.new_database(), "broker_url": redis_server.url}
    with running_lab(tmp_path, lease_seconds=3600, **services) as lab:
        server = lab.serve()
        redis_server.stop()
        run_id = lab.submit(op_suite(CASES))
        assert lab.progress(run_id)["state"] == "queued"
        redis_server.start()

        stopped = lab.worker()
        wait_for_more_results(lab, run_id)
        assert stopped.end(signal.SIGTERM) == 0
        assert lab.workers() == {}

        last = lab.worker(environment=lab.elsewhere("last"))
        assert_each_case_passed_once(lab, run_id)
        assert "attempt 2" in last.output
        lab.command("token", "revoke", "workers")
        assert (last.process.wait(60), "has been revoked" in last.output) == (3, True)
        assert "Traceback" not in server.output + stopped.output + last.output


def test_a_server_of_several_processes_replaces_one_that_dies_and_counts_guesses_for_all(
    tmp_path, postgresql, redis_server
):
    def guess():
        form = {"name": "ada", "password": "not her password"}
        return httpx.post(f"{lab.url}/sign-in", data=form, headers={"Origin": lab.url}, timeout=60).status_code

    def serving():
        return [each for each in server.process.children() if "spawn_main" in str(each.cmdline())]

    with running_lab(tmp_path, database_url=postgresql.new_database(), broker_url=redis_server.url) as lab:
        assert "needs an admin" in lab.command("serve", "--processes", "2", status=2).stderr
        lab.add_admin()
        assert "no local workers" in lab.command("serve", "--processes", "2", "--workers", "1", status=2).stderr
        server = lab.serve("--processes", "2")
        assert 429 not in [guess() for _ in range(5)]
        for each in (first := serving()):
            each.kill()
        assert guess() == 429
        assert len(first) == len(set(serving()) - set(first)) == 2

        redis_server.stop()
        assert guess() in (200, 400, 401, 403)
        assert server.end(signal.SIGTERM) == 0
        assert "Traceback" not in server.output
