"""Forms as people really send them: twice, from an old tab, and after the night."""

import numpy as np
from playwright.sync_api import expect

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import open_store
from tests.support.browser import fill, press
from tests.support.lab import running_lab
from tests.support.stores import a_ledger, a_worker
from tests.support.web import PASSWORD


def sign_in(page):
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def fill_in_a_rule(page, lab, reason):
    page.goto(f"{lab.url}/rules/new?atol=0.1")
    page.locator("[name=reason]").fill(reason)


def test_a_form_acts_once_outlives_its_session_and_works_from_an_older_tab(page, tmp_path):
    with running_lab(tmp_path) as lab:
        lab.command("user", "add", "ada", "--role=admin", typed=PASSWORD)
        lab.serve("--workers", "0")

        def reasons():
            return [each["reason"] for each in lab.request("GET", "/api/v1/rules")[1]["items"]]

        page.goto(lab.url)
        sign_in(page)
        fill_in_a_rule(page, lab, "twice")
        page.evaluate("""async () => {
            const form = document.querySelector("main form");
            await fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))});
        }""")
        page.get_by_role("button", name="Add the rule").click()
        expect(page.get_by_text("has been done once")).to_be_visible()
        assert reasons() == ["twice"]

        page.goto(f"{lab.url}/settings/tokens")
        page.get_by_label("Name").fill("laptop")
        page.get_by_role("button", name="Make the token").click()
        expect(page.get_by_role("heading", name="Copy the token")).to_be_visible()
        page.reload()
        expect(page.get_by_role("cell", name="laptop")).to_have_count(1)

        fill_in_a_rule(page, lab, 'overnight "<b>')
        page.context.clear_cookies()
        page.get_by_role("button", name="Add the rule").click()
        sign_in(page)
        assert reasons() == ["twice"]
        page.get_by_role("button", name="Send it now").click()
        expect(page.get_by_text("Rule 2 is added")).to_be_visible()
        assert reasons() == ["twice", 'overnight "<b>']

        page.locator("header [name=csrf_token]").evaluate("field => field.value = 'of an earlier session'")
        page.locator("header form").evaluate("form => form.requestSubmit()")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(f"{lab.url}/rules")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_click_hits_what_the_page_shows(page, tmp_path):
    with running_lab(tmp_path) as lab:
        lab.serve("--workers", "0")
        page.goto(lab.sign_in_link)
        page.goto(f"{lab.url}/submit/op?op=Relu")
        page.get_by_label("Op", exact=True).fill("Tanh")
        page.locator("#submission .row > button").click()
        expect(page.get_by_role("heading", name="Tanh")).to_be_visible()
        assert lab.request("GET", "/api/v1/runs")[1]["items"] == []

        with open_store(Settings(home=lab.home)) as store:
            ledger = a_ledger(store, a_worker("rack-2"))
            page.goto(f"{lab.url}/workers")
            drain = page.get_by_role("row", name="rack-2").get_by_role("button", name="Drain").element_handle()
            ledger.check_in(a_worker("rack-1"), None)
            expect(page.get_by_role("row", name="rack-1")).to_be_visible()
            ledger.check_in(a_worker("rack-2"), None)
            assert drain.evaluate("button => button.form.elements.name.value") == "rack-2"


def test_what_can_only_fail_is_refused_beside_its_field(page, tmp_path):
    with running_lab(tmp_path) as lab, open_store(Settings(home=lab.home)) as store:
        lab.serve("--workers", "0")
        page.goto(lab.sign_in_link)
        a_ledger(store, a_worker(), a_worker("phone", runs=("mnn",), is_device=True))
        page.goto(f"{lab.url}/submit/op?op=Abs")
        page.get_by_label("Device", exact=True).select_option("phone")
        press(page, "Verify")
        expect(page.locator("#device-error")).to_contain_text('"phone" does not serve xla')

        page.goto(f"{lab.url}/submit/op?op=Log")
        fill(page, Data_of_x="uniform:1,2")
        np.savez(data := tmp_path / "real.npz", x=np.ones(3))
        page.get_by_text("Data from files").click()
        page.get_by_label("Input data").set_input_files(data)
        expect(page.get_by_text("is uploaded")).to_be_visible()
        press(page, "Verify")
        expect(page.locator("#input-0-data-error")).to_contain_text('The file gives "x"')

        page.goto(f"{lab.url}/rules/new?atol=0.1")
        fill(page, Target="mmn", Reason="a slip")
        press(page, "Add the rule")
        expect(page.locator("#target-error")).to_contain_text('Did you mean "mnn"')

        page.goto(f"{lab.url}/schedules/new")
        page.get_by_label("Suite", exact=True).select_option(label="A suite of my own")
        fill(page, Name="typo", When="@daily", Targets="mnn", Suite_as_YAML_or_JSON="cases: [{op: Nosuch}]")
        press(page, "Add the schedule")
        expect(page.locator("#suite_text-error")).to_contain_text("Nosuch")
        assert [lab.request("GET", f"/api/v1/{each}")[1]["total"] for each in ("runs", "rules", "schedules")] == [0] * 3


def test_a_form_from_an_older_page_undoes_nobodys_change(page, tmp_path):
    with running_lab(tmp_path) as lab:
        lab.add_admin("ada", PASSWORD)
        lab.add_admin("bo")
        lab.serve("--workers", "0")
        page.goto(lab.url)
        sign_in(page)
        fill_in_a_rule(page, lab, "as the vendor says")
        press(page, "Add the rule")
        (other := page.context.browser.new_page(storage_state=page.context.storage_state())).goto(page.url)
        for tab, atol in ((other, "0.2"), (page, "0.3")):
            fill(tab, atol=atol, Reason="measured")
            press(tab, "Save as revision 2")
            expect(tab.get_by_role("row", name="atol 0.2")).to_be_visible()
        expect(page.get_by_role("alert")).to_contain_text("has changed this rule")
        expect(page.get_by_label("atol", exact=True)).to_have_value("0.3")

        page.goto(f"{lab.url}/settings/users/bo")
        lab.command("user", "role", "bo", "viewer")
        fill(page, New_password=f"another {PASSWORD}")
        press(page, "Save")
        expect(page.get_by_role("row", name="bo")).to_contain_text("viewer")
