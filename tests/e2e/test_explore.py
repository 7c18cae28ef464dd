"""Random graphs from the command line, in a lab and in the browser."""

import json
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support.lab import OPVERIFY, running_lab
from tests.support.servers import wait_until

FAULTY = {"graph": ["Neg:int32", "FloorDiv:int32", "Abs:int32"], "number": 1}


def test_each_fault_comes_once_with_a_reproducer_that_fails_and_a_command_that_finds_it_again(tmp_path):
    with running_lab(tmp_path) as lab:
        flags = ("--graphs=20", "--target=mnn", "--json=-", f"--html={tmp_path}/report.html")
        report = json.loads(lab.command("explore", *flags, status=1).stdout)
        results = {each["case"]: each for each in report["results"]}
        assert (len(results), report["complete"]) == (20, True)
        assert report["counts"]["invalid"] == report["counts"]["error"] == 0
        stored = json.loads(lab.command("faults", "--json=-").stdout)["faults"]
        assert sorted(each["key"] for each in stored) == sorted({each["key"] for each in report["faults"]})
        # Some of MNN's faults read memory that was never written, and this one does not.
        fault = min(report["faults"], key=lambda each: not each["title"].startswith("Less"))
        assert fault["title"] in (tmp_path / "report.html").read_text()
        assert (
            subprocess.run([sys.executable, "reproduce.py"], cwd=fault["reproducer"], capture_output=True).returncode
            == 1
        )
        environment = {"PATH": f"{Path(OPVERIFY).parent}:/usr/bin:/bin", "OPVERIFY_HOME": str(lab.home)}
        again = f"{results[fault['example']]['again']} --diagnose"
        told = subprocess.run(again, shell=True, env=environment, capture_output=True, text=True).stdout
        assert f"{fault['title']}, on mnn" in told

        number = next(each["id"] for each in stored if each["key"] == fault["key"])
        nightly = lab.command("run", "nightly", f"--case=fault {number}", "--target=mnn", "--json=-", status=1)
        assert [each["verdict"] for each in json.loads(nightly.stdout)["results"]] == [fault["verdict"]]


def test_a_fault_that_a_lab_finds_gets_a_page_and_joins_the_nightly_suite(page, tmp_path):
    with running_lab(tmp_path) as lab:
        lab.serve("--workers", "1")
        lab.results(lab.submit({"targets": ["onnxruntime"], "cases": [FAULTY]}, fix="true", diagnose="true"))
        page.goto(lab.sign_in_link)
        page.goto(f"{lab.url}/runs/1")
        expect(page.get_by_role("region", name="Faults")).to_contain_text("FloorDiv with int32")
        page.get_by_role("link", name="Faults", exact=True).click()
        page.get_by_role("link", name="FloorDiv with int32: wrong values").click()
        expect(page.get_by_role("region", name="Fix")).to_contain_text("(FloorDiv) became")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the reproducer").click()
        assert download.value.suggested_filename.endswith(".zip")
        page.get_by_label("State").select_option("confirmed")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status").last).to_contain_text("Fault 1 is confirmed")
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert "Confirmed by" in lab.command("faults", "show", "1").stdout

        (smallest,) = smallest_cases(lab.home)
        (result,) = lab.results(lab.submit({"name": "nightly", "targets": ["onnxruntime"], "cases": [smallest]}))
        assert (result["case"], result["verdict"]) == ("fault 1", "mismatch")
        lab.command("faults", "triage", "1", "--state=dismissed", "--reason=as documented", "--author=me")
        assert smallest_cases(lab.home) == []

        flags = ("--graphs=16", "--target=onnxruntime", f"--server={lab.url}", "--json=-")
        report = json.loads(lab.command("explore", *flags, status=None, token=lab.token).stdout)
        assert (report["total"], report["complete"], report["counts"]["error"]) == (16, True, 0)


def smallest_cases(home):
    """What a schedule of the nightly suite runs beyond the built-in cases."""
    from opverify.pipeline.core.settings import Settings
    from opverify.pipeline.ops.builtin import builtin_suite
    from opverify.pipeline.store.database import open_store
    from opverify.workers.periodic.nightly import with_smallest_cases

    with open_store(Settings(home=home)) as store:
        cases = with_smallest_cases(store, nightly := builtin_suite("nightly")).cases[len(nightly.cases) :]
    return [each.model_dump(mode="json", exclude_defaults=True) for each in cases]


def test_a_schedule_explores_in_rounds_on_a_worker(tmp_path):
    with running_lab(tmp_path) as lab:
        lab.serve("--workers", "1")
        lab.command("schedule", "add", "hunt", "explore", "--cron=0 0 1 1 *", "--seconds=3600", "--target=mnn")
        lab.command("schedule", "run", "hunt")
        first = lab.results(1)
        wait_until(lambda: lab.request("GET", "/api/v1/runs/2")[0] == 200, "the second round", seconds=120)
        second = lab.results(2)
    assert len(first) == len(second) == 12
    assert {each["case"] for each in first}.isdisjoint(each["case"] for each in second)
    assert not [each for each in first + second if each["verdict"] in ("invalid", "error", "skipped")]
