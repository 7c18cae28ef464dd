"""Signing in, sessions, and what guards every request."""

import pytest
from flask import Blueprint

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.runs import list_runs
from opverify.pipeline.store.users import add_user, change_user, remove_user
from opverify.web.app import create_app
from opverify.web.context import LAB
from tests.support.lab import op_suite
from tests.support.web import ON_BOTH_DATABASES, PASSWORD, a_browser, a_user, refusal, signed_in


def is_signed_in(browser):
    return {200: True, 302: False}[browser.get("/workers").status_code]


def test_a_route_that_declares_no_role_is_closed_even_to_an_admin(app, store):
    forgotten = Blueprint("forgotten", __name__)
    forgotten.get("/forgotten")(lambda: "secret")
    app.register_blueprint(forgotten)
    assert a_user(app, store, "admin").get("/forgotten").status_code == 403
    assert a_browser(app).get("/forgotten").status_code == 302


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Bearer a=b", "Basic Y2k6Y2k=", "Bearer é"])
def test_a_bad_token_is_refused_even_beside_a_session(member, header):
    response = member.get("/api/v1/me", headers={"Authorization": header})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_a_session_changes_nothing_without_its_csrf_token(member, store):
    assert "Load the page again" in member.post("/rules/new", data={"atol": 1, "reason": "x"}).text
    assert refusal(member.post("/api/v1/runs", json=op_suite(1)))[0] == 400
    assert refusal(member.post("/api/v1/runs", json=op_suite(1), headers={"X-CSRFToken": "x"}))[0] == 400
    assert (list_runs(store, 1), member.get("/api/v1/rules").json["total"]) == ([], 0)
    assert member.post("/api/v1/runs", json=op_suite(1), headers={"X-CSRFToken": member.csrf_token()}).json == {"id": 1}
    assert list_runs(store, 1)[0].submitted_by == "member"


def test_only_the_printed_link_signs_in(visitor):
    for wrong in ("", "é", "the-ke"):
        assert visitor.get("/sign-in", query_string={"key": wrong}).status_code == 403
    assert not is_signed_in(visitor)
    visitor.get("/sign-in?key=the-key")
    assert visitor.get("/api/v1/me").json["role"] == "admin"
    visitor.send("/sign-out")
    assert not is_signed_in(visitor)


@pytest.mark.parametrize("by_link", [False, True])
def test_signing_out_also_ends_a_copy_of_the_cookie(app, visitor, member, viewer, by_link):
    visitor.get("/sign-in?key=the-key")
    browser, copy, name = visitor if by_link else member, a_browser(app), app.config["SESSION_COOKIE_NAME"]
    copy.set_cookie(name, browser.get_cookie(name).value)
    assert is_signed_in(copy)
    browser.send("/sign-out")
    assert (is_signed_in(copy), is_signed_in(viewer)) == (False, True)
    copy.get("/sign-in?key=the-key")
    assert is_signed_in(copy)


def test_the_link_and_its_sessions_end_when_the_lab_gets_an_admin(app, visitor):
    visitor.get("/sign-in?key=the-key")
    visitor.send("/settings/users", name="bo", role="member", password=PASSWORD)
    assert is_signed_in(visitor)
    visitor.send("/settings/users", name="ada", role="admin", password=PASSWORD)
    assert not is_signed_in(visitor)
    assert "no longer holds" in visitor.get("/sign-in").text
    assert a_browser(app).get("/sign-in?key=the-key").status_code == 403
    remove_user(app.extensions[LAB].store, "ada")
    assert (a_browser(app).get("/sign-in?key=the-key").status_code, is_signed_in(visitor)) == (403, False)


def test_a_restart_ends_the_links_sessions_but_not_an_accounts(app, visitor, member):
    visitor.get("/sign-in?key=the-key")
    restarted = create_app(app.extensions[LAB], hosts=["localhost"], sign_in_key="another")
    visitor.application = member.application = restarted
    assert (is_signed_in(visitor), is_signed_in(member)) == (False, True)


@ON_BOTH_DATABASES
@pytest.mark.parametrize(
    ("change", "stays"),
    [
        (lambda store: change_user(store, "member", role=Role.MEMBER), True),
        (lambda store: change_user(store, "member", role=Role.ADMIN), False),
        (lambda store: change_user(store, "member", password=PASSWORD), False),
        (lambda store: remove_user(store, "member"), False),
        (lambda store: [remove_user(store, "member"), add_user(store, "member", Role.MEMBER, PASSWORD)], False),
    ],
)
def test_a_session_ends_with_its_account_role_or_password(member, store, change, stays):
    change(store)
    assert is_signed_in(member) == stays


def test_a_name_is_taken_in_any_case_and_a_password_as_any_keyboard_composes_it(app, store):
    add_user(store, "Zoë@example.org", Role.VIEWER, " caf\u00e9 au lait ")
    assert is_signed_in(signed_in(app, " ZOE\u0308@example.org ", " cafe\u0301 au lait "))
    assert a_browser(app).send("/sign-in", name="zoë@example.org", password="café au lait").status_code == 403


@ON_BOTH_DATABASES
def test_a_wrong_name_and_a_wrong_password_read_the_same_and_keep_only_the_name(member, visitor):
    for name in ("member", "nobody", "<b>\0"):
        page = visitor.send("/sign-in", name=name, password="not the password")
        assert (page.status_code, "The name or the password is wrong." in page.text) == (403, True)
        assert "not the password" not in page.text
    assert 'value="&lt;b&gt;' in page.text


@pytest.mark.parametrize("wanted", ["/runs/3?verdict=pass", "/matrix?op=Conv%2A&target=mnn%403.4.0", "/a.b-c/d"])
def test_signing_in_leads_on_to_the_page_that_was_wanted(member, visitor, wanted):
    assert visitor.send(visitor.get(wanted).location, name="member", password=PASSWORD).location == wanted


def test_signing_in_never_leads_to_another_site(visitor):
    for elsewhere in ("https://other.example", "//other.example", "/\\other.example", "/%09/other", "/%0d%0aA:b"):
        assert visitor.get(f"/sign-in?key=the-key&next={elsewhere}").location == "/"


def test_guesses_are_limited_without_locking_the_user_out_elsewhere(app, member, visitor):
    for _ in range(6):  # right ones do not count
        signed_in(app, "member")
    tried = [visitor.send("/sign-in", name=name, password="guess") for name in ["member", "Member "] * 3]
    assert [each.status_code for each in tried] == [403] * 5 + [429]
    assert 0 < int(tried[-1].headers["Retry-After"]) <= 301
    assert visitor.send("/sign-in", name="member", password=PASSWORD).status_code == 429
    assert member.send("/settings/password", current=PASSWORD, new=PASSWORD, again=PASSWORD).status_code == 429
    visitor.environ_base["REMOTE_ADDR"] = "192.0.2.7"
    assert visitor.send("/sign-in", name="member", password=PASSWORD).status_code == 303


def test_one_address_cannot_try_a_password_on_every_name(visitor):
    statuses = [visitor.send("/sign-in", name=f"user{number}", password="guess").status_code for number in range(31)]
    assert statuses == [403] * 30 + [429]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_guarded_and_is_secure_over_tls(visitor, scheme):
    headers = visitor.get("/sign-in?key=the-key", base_url=f"{scheme}://localhost").headers
    attributes = set(headers["Set-Cookie"].split("; "))
    assert {"HttpOnly", "SameSite=Lax"} <= attributes
    assert ("Secure" in attributes, "Strict-Transport-Security" in headers) == (scheme == "https",) * 2


@pytest.mark.parametrize(("host", "status"), [("LocalHost:81", 200), ("[::1]:81", 200), ("other.example", 400)])
def test_the_server_answers_only_under_its_own_names(visitor, host, status):
    assert visitor.get("/sign-in", headers={"Host": host}).status_code == status


def test_pages_allow_no_inline_or_foreign_script(member):
    for path in ("/", "/rules/new", "/runs/9", "/api/v1/me"):
        headers = member.get(path).headers
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == ("nosniff", "no-store")


def test_only_those_who_may_submit_see_the_way_there(viewer, member):
    assert ['href="/submit"' in each.get("/runs").text for each in (viewer, member)] == [False, True]
