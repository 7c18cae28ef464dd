"""A morning in a real browser, with a runtime that is rebuilt wrongly overnight."""

import pytest
from playwright.sync_api import expect

from tests.support.history import negator
from tests.support.lab import op_suite, running_lab

PATIENCE_MS = 300_000
SUITE = op_suite(3, "negator") | {"name": "nightly"}


@pytest.fixture
def lab(tmp_path):
    with running_lab(tmp_path, targets_file=negator(tmp_path)) as running:
        yield running


def test_a_run_is_watched_repeated_traced_from_the_matrix_and_triaged(page, lab, tmp_path):
    lab.serve("--workers", "1")
    page.goto(lab.sign_in_link)
    expect(page.get_by_role("button", name="Run the smoke suite")).to_be_visible()
    lab.results(lab.submit(SUITE))

    (tmp_path / "build").write_text("wrong")
    (hold := tmp_path / "hold").touch()
    page.goto(f"{lab.url}/runs/1")
    page.get_by_role("button", name="Run again").click()
    expect(page.locator("#progress")).to_contain_text("0 of 3 results")
    page.evaluate("window.neverReloaded = true")
    page.get_by_text("Download").click()
    hold.unlink()
    expect(page.locator("#news")).to_contain_text("3 cases on negator", timeout=PATIENCE_MS)
    expect(page.locator("main")).not_to_have_attribute("data-live", "", timeout=PATIENCE_MS)
    expect(page.locator("#findings")).to_contain_text("wrong values")
    expect(page.locator("#results .verdict")).to_have_text(["≠mismatch"] * 3)
    assert page.evaluate("window.neverReloaded")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()  # the menu has stayed open
    assert download.value.path().read_text().count('"mismatch"') == 3

    main_menu = page.get_by_role("navigation", name="Main")
    main_menu.get_by_role("link", name="Matrix").click()
    page.get_by_label("Run", exact=True).click()
    page.get_by_label("Run", exact=True).select_option("1")
    expect(page).to_have_url(f"{lab.url}/matrix?run=1")
    page.get_by_role("link", name="Only changes").click()
    expect(page.get_by_role("heading", name="Nothing has changed")).to_be_visible()
    page.goto(f"{lab.url}/matrix?only=changes")
    page.get_by_role("row", name="Neg").get_by_role("link", name="0 / 3").press("Enter")
    expect(page.get_by_role("heading", name="3 results of Neg on negator")).to_be_visible()
    page.get_by_role("link", name="neg-1").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("neg-1")

    main_menu.get_by_role("link", name="Home").click()
    expect(page.get_by_role("heading", name="3 new regressions")).to_be_visible()
    page.get_by_role("link", name="3 cases on negator", exact=True).click()
    page.get_by_role("link", name="neg-0").click()
    expect(page.get_by_label("Link")).to_be_hidden()
    page.get_by_role("radio", name="Known issue").check()
    page.get_by_label("Link").fill("the tracker")
    page.get_by_label("Also the 2 others").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#link-error")).to_contain_text("is not a web address")
    page.get_by_label("Link").fill("https://example.com/issues/1")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_have_text("3 regressions are marked as a known issue.")
    main_menu.get_by_role("link", name="Home").click()
    expect(page.get_by_role("heading", name="No new regressions")).to_be_visible()

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("", "runs", "runs/2", "matrix", "diff?after=2", "trends", "regressions", "regressions/1"):
        page.goto(f"{lab.url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, f"/{path} is wider than a phone"
