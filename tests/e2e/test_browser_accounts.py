"""A lab is set up and looked after in a real browser."""

from playwright.sync_api import expect

from tests.support.browser import fill, press
from tests.support.lab import running_lab
from tests.support.web import PASSWORD


def test_the_link_gives_way_to_accounts_whose_tokens_open_the_api(page, tmp_path):
    with running_lab(tmp_path) as lab:
        server = lab.serve("--workers", "0")
        page.goto(lab.sign_in_link)
        page.get_by_role("link", name="Settings").click()
        page.get_by_role("link", name="Users").click()
        for name, role in (("bo", "viewer"), ("ada", "admin")):
            fill(page, Name=name, First_password=PASSWORD)
            page.get_by_label("Role").select_option(role)
            press(page, "Add the user")
        expect(page.get_by_text("the printed link no longer holds")).to_be_visible()

        page.goto(f"{lab.url}/rules?all=true")
        fill(page, Name="bo", Password="not the password")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_have_text("The name or the password is wrong.")
        fill(page, Password=PASSWORD)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{lab.url}/rules?all=true")
        expect(page.get_by_role("link", name="Add a rule")).to_have_count(0)

        page.get_by_role("link", name="Settings").click()
        fill(page, Name="laptop")
        press(page, "Make the token")
        lab.token = page.get_by_role("status").locator("pre").inner_text()
        assert lab.request("GET", "/api/v1/me")[1]["name"] == "bo"
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Revoke")
        expect(page.get_by_role("row", name="laptop")).to_contain_text("revoked")
        assert lab.request("GET", "/api/v1/me")[0] == 401

        lab.command("user", "remove", "bo")
        page.reload()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert "Traceback" not in server.output
        lab.serve("--workers", "0")
        assert lab.sign_in_link == f"{lab.url}/sign-in"


def test_a_rule_and_a_schedule_are_added_and_the_schedules_run_is_judged_by_the_rule(page, tmp_path):
    with running_lab(tmp_path) as lab:
        lab.serve("--workers", "1")
        page.goto(lab.sign_in_link)
        page.get_by_role("link", name="Rules", exact=True).click()
        page.get_by_role("link", name="Add a rule").click()
        fill(page, Op="Tan*", Reason="The vendor documents this loss")
        press(page, "Add the rule")
        expect(page.get_by_role("alert")).to_contain_text("needs at least one of")
        fill(page, atol="0.125")
        press(page, "Add the rule")
        expect(page.get_by_role("row", name="Tan*")).to_contain_text("atol 0.125")

        page.get_by_role("link", name="Schedules", exact=True).click()
        page.get_by_role("link", name="Add a schedule").click()
        expect(page.get_by_label("Suite as YAML or JSON")).to_be_hidden()
        page.get_by_label("Suite", exact=True).select_option(label="A suite of my own")
        suite = "cases:\n  - op: Tanh\n    input_shapes: {x: [8]}\n"
        fill(page, Name="weekdays", Suite_as_YAML_or_JSON=suite, When="30 2 * * 1-5", Time_zone="Tokyo", Targets="xla")
        press(page, "Add the schedule")
        expect(page.locator("#time_zone-error")).to_contain_text('Did you mean "Asia/Tokyo"?')
        expect(page.get_by_label("Time zone")).to_be_focused()
        fill(page, Time_zone="Asia/Tokyo")
        press(page, "Add the schedule")
        expect(page.get_by_role("listitem").filter(has_text="02:30 JST")).to_have_count(5)

        press(page, "Run now")
        expect(page).to_have_url(f"{lab.url}/runs/1")
        (result,) = lab.results(1)
        assert "atol 0.125 (stored rule 1, revision 1, by operator" in result["outputs"][0]["judged_by"]
