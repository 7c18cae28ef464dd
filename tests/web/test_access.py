import re

import pytest

from opverify.pipeline.store.runs import list_runs
from opverify.pipeline.store.tokens import revoke_token
from tests.support.lab import op_suite


def test_every_route_but_health_and_signing_in_is_closed_to_strangers(app, visitor):
    open_paths = set()
    for rule in app.url_map.iter_rules():
        path = re.sub("<.*?>", "1", rule.rule)
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            response = visitor.open(path, method=method)
            if response.status_code != 401 and not (response.location or "").startswith("/sign-in"):
                open_paths.add(path)
    assert open_paths == {"/healthz", "/sign-in", "/static/1"}


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Bearer a=b", "Basic Y2k6Y2k=", "Bearer é"])
def test_the_api_refuses_anything_but_a_token_even_with_a_session(member, header):
    response = member.post("/api/v1/runs", json=op_suite(1), headers={"Authorization": header})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_only_the_printed_link_signs_in(visitor):
    for wrong in ("", "é", "the-ke"):
        assert visitor.get("/sign-in", query_string={"key": wrong}).status_code == 403
    assert visitor.get("/").status_code == 302
    cookie = visitor.get("/sign-in?key=the-key").headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=Lax" in cookie
    assert visitor.get("/").status_code == 200
    visitor.send("/sign-out")
    assert visitor.get("/").status_code == 302


def test_a_token_signs_in_and_leads_on_to_the_page_that_was_wanted(visitor, token):
    sign_in = visitor.get("/runs/3?verdict=pass").location
    assert visitor.send(sign_in, token="wrong").status_code == 403
    assert visitor.send(sign_in, token=f" {token}\n").location == "/runs/3?verdict=pass"


@pytest.mark.parametrize("elsewhere", ["https://other.example", "//other.example", "/\\other.example", "/%09/other"])
def test_signing_in_never_leads_to_another_site(visitor, token, elsewhere):
    assert visitor.send(f"/sign-in?next={elsewhere}", token=token).location == "/"


def test_revoking_a_token_ends_its_use_and_its_sessions(api, visitor, token, store):
    visitor.send("/sign-in", token=token)
    assert (visitor.get("/").status_code, api.get("/api/v1/runs/1").status_code) == (200, 404)
    revoke_token(store, "ci")
    assert (visitor.get("/").status_code, api.get("/api/v1/runs/1").status_code) == (302, 401)


def test_a_token_is_not_kept_in_the_clear(token, store_settings):
    kept = b"".join(path.read_bytes() for path in store_settings.home.glob("opverify.db*"))
    assert b"tokens" in kept
    assert token.encode() not in kept


def test_a_form_without_its_csrf_token_does_nothing(member, store):
    response = member.post("/new", data={"runtime": "xla"})
    assert (response.status_code, "Load the page again" in response.text) == (400, True)
    assert list_runs(store, 1) == []


@pytest.mark.parametrize(("host", "status"), [("LocalHost:81", 200), ("[::1]:81", 200), ("other.example", 400)])
def test_the_server_answers_only_under_its_own_names(visitor, host, status):
    assert visitor.get("/sign-in", headers={"Host": host}).status_code == status


def test_pages_allow_no_inline_or_foreign_script(member):
    for path in ("/", "/new", "/runs/9"):
        policy = member.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy
        assert "unsafe" not in policy
