"""A form acts once, and undoes nobody's change."""

import re
from concurrent.futures import ThreadPoolExecutor

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.rules import list_rules
from opverify.pipeline.store.users import add_user, change_user, find_user, remove_user
from opverify.workers.periodic.schedules import Schedule, find_schedule, save_schedule
from tests.support.web import ON_BOTH_DATABASES, PASSWORD, a_browser, signed_in, words_of

RULE = {"op": "Exp", "atol": "0.1", "reason": "as the vendor says"}
NIGHTLY = {"name": "nightly", "cron": "@daily", "time_zone": "UTC", "suite": "smoke"}


def hidden(page, name):
    return {name: re.search(rf'name="{name}" value="([^"]+)"', page.text)[1]}


@ON_BOTH_DATABASES
def test_the_same_form_from_many_clicks_acts_once_and_a_changed_one_acts_again(app, member, store):
    form = hidden(page := member.get("/rules/new"), "once") | hidden(page, "csrf_token") | RULE
    cookie = member.get_cookie(name := app.config["SESSION_COOKIE_NAME"]).value

    def click(_):
        (tab := app.test_client()).set_cookie(name, cookie)
        return tab.post("/rules/new", data=form).location

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(click, range(4))) == {"/rules/1"}
    assert member.post("/rules/new", data=form | {"op": "Log"}).location == "/rules/2"
    assert len(list_rules(store)) == 2


def test_a_form_that_was_refused_can_be_sent_again(member):
    form = hidden(member.get("/rules/new"), "once") | {"reason": "it has no limit"}
    assert [member.send("/rules/new", **form).status_code for _ in range(2)] == [400, 400]


def test_saving_a_rule_that_another_has_changed_is_refused_once(member, admin, store):
    member.send("/rules/new", **RULE)
    seen = hidden(member.get("/rules/1"), "seen_revision")
    admin.send("/rules/1", **RULE | seen | {"atol": "0.2"})
    refused = member.send("/rules/1", **RULE | seen | {"atol": "0.3"})
    assert ("admin has changed this rule" in words_of(refused), list_rules(store)[0].rule.atol) == (True, 0.2)
    member.send("/rules/1", **RULE | hidden(refused, "seen_revision") | {"atol": "0.3"})
    assert list_rules(store)[0].rule.atol == 0.3


def test_saving_a_user_does_not_undo_a_demotion(admin, store):
    add_user(store, "bo", Role.ADMIN, PASSWORD)
    seen = hidden(admin.get("/settings/users/bo"), "seen_role")
    change_user(store, "bo", role=Role.VIEWER)
    assert admin.send("/settings/users/bo", **seen, role="admin", password=f"another {PASSWORD}").status_code == 303
    assert "has been made viewer meanwhile" in words_of(admin.send("/settings/users/bo", **seen, role="member"))
    assert find_user(store, "bo").role is Role.VIEWER


def test_saving_a_schedule_that_another_has_changed_is_refused(member, store):
    save_schedule(store, Schedule(**NIGHTLY), "ada")
    seen = hidden(member.get("/schedules/1"), "seen_version")
    save_schedule(store, Schedule(**NIGHTLY | {"cron": "@weekly"}), "bo", replace=True)
    refused = member.send("/schedules/1", **NIGHTLY, **seen, targets="xla")
    assert ("bo has changed this" in words_of(refused), find_schedule(store, 1).schedule.cron) == (True, "@weekly")
    assert member.send("/schedules/1", **NIGHTLY, **hidden(refused, "seen_version"), targets="xla").status_code == 303


def test_the_schedules_of_a_user_who_is_removed_are_paused(member, store):
    for author in ("member", "someone else"):
        save_schedule(store, Schedule(**NIGHTLY | {"name": author.split()[0]}), author)
    remove_user(store, "member")
    assert [find_schedule(store, each).next_due is None for each in (1, 2)] == [True, False]
    assert "member, was removed" in find_schedule(store, 1).note


def test_a_form_of_another_site_is_neither_acted_on_nor_carried_through_a_sign_in(app, member, store):
    foreign = {"Origin": "http://elsewhere.example"}
    assert signed_in(app, "member").post("/rules/new", data=RULE, headers=foreign).status_code == 400
    assert a_browser(app).post("/rules/new", data=RULE, headers=foreign).status_code == 302
    assert list_rules(store) == []
