"""What a page shows is so, and stays so while it is open."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import database_time, open_store
from opverify.pipeline.store.runs import record_results, start_run
from opverify.pipeline.store.tables import WorkerRow
from tests.support.browser import fill
from tests.support.history import Nights, a_result
from tests.support.lab import running_lab
from tests.support.stores import a_job, a_ledger, a_plan, a_worker


@pytest.fixture
def lab(page, tmp_path):
    with running_lab(tmp_path) as running:
        running.serve("--workers", "0")
        page.goto(running.sign_in_link)
        yield running


@pytest.fixture
def store(lab):
    with open_store(Settings(home=lab.home)) as opened:
        yield opened


def test_a_killed_worker_turns_silent_and_stands_once_after_its_restart(page, lab, store):
    ledger = a_ledger(store, killed := a_worker("rack"))
    page.goto(f"{lab.url}/workers")
    expect(row := page.get_by_role("row", name="rack")).to_contain_text("ready")
    with store.writing() as session:
        then = database_time(session) - timedelta(seconds=20)
        session.execute(update(WorkerRow).values(joined_at=then, seen_at=then))
    expect(row).to_contain_text("silent", timeout=30_000)
    ledger.check_in(killed.model_copy(update={"id": "restarted"}), None)
    expect(row).to_have_text([re.compile("ready")], timeout=30_000)


def test_the_filters_of_a_watched_run_fill_as_its_results_come(page, lab, store):
    run_id = start_run(store, a_plan(a_job(f"case {number}", ["mnn"]) for number in range(12)))
    page.goto(f"{lab.url}/runs/{run_id}")
    record_results(store, run_id, [a_result("mismatch", "case 0"), a_result("pass", "case 1")])
    expect(page.get_by_label("Target", exact=True)).to_contain_text("mnn", timeout=30_000)
    page.get_by_label("Verdict", exact=True).select_option("mismatch")
    expect(page.locator("#results .verdict")).to_have_text(["≠mismatch"])


def test_triage_from_home_takes_its_own_cases_and_no_page_has_a_long_figure(page, lab, store):
    nights, cases = Nights(store), ("theirs", "mine")
    for verdict, units in (("pass", 1 / 3), ("mismatch", 1000 / 7)):
        results = [a_result(verdict, case, units=units, ms=2 / 3, seconds=1 / 7) for case in cases]
        nights.run(*results, a_result("pass", "other", "xla"))
    theirs = next(each.id for each in nights.regressions() if each.case == "theirs")
    lab.command("regressions", "acknowledge", str(theirs))
    page.goto(lab.url)
    page.get_by_role("link", name="Triage").click()
    expect(page.locator("main")).to_contain_text("mine")
    expect(page.locator("main")).not_to_contain_text("theirs")

    page.goto(f"{lab.url}/matrix")
    fill(page, Target="xla")
    page.keyboard.press("Enter")
    expect(page.get_by_role("columnheader", name="mnn")).to_have_count(0)
    expect(page.get_by_role("columnheader", name="xla")).to_be_visible()

    for path in ("", "runs/2", "results/1", "results/4", "diff?after=2", "trends", "regressions", "regressions/1"):
        page.goto(f"{lab.url}/{path}")
        assert not re.findall(r"\d\.\d{6}", page.locator("main").inner_text()), path
