"""A real browser signs in through a real OpenID Connect provider."""

import pytest
from playwright.sync_api import expect

from tests.support.lab import running_lab
from tests.support.provider import CLIENT, SECRET, Glewlwyd
from tests.support.servers import running
from tests.support.web import PASSWORD


@pytest.fixture
def provider():
    with running(Glewlwyd) as server:
        yield server


@pytest.fixture
def lab(provider, tmp_path):
    with running_lab(tmp_path, oidc_issuer=provider.issuer, oidc_client_id=CLIENT, oidc_client_secret=SECRET) as lab:
        lab.command("user", "add", "ada@example.com", "--role", "admin", "--single-sign-on")
        lab.serve("--workers", "0")
        provider.admit(lab.url)
        provider.add_user("ada", "Ada@example.com")
        yield lab


def sign_in(page, lab, provider, username, path="/"):
    page.context.clear_cookies()
    page.goto(lab.url + path)
    page.get_by_role("link", name="Use single sign-on").click()
    provider.sign_in(page, username)


def test_only_those_whom_an_admin_has_added_get_in_and_nobody_takes_anothers_account(page, lab, provider):
    sign_in(page, lab, provider, "ada", "/settings/users?x=1")
    expect(page).to_have_url(f"{lab.url}/settings/users?x=1")
    for name, password in (("bo@example.com", ""), ("local@example.com", PASSWORD)):
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("First password").fill(password)
        page.get_by_role("button", name="Add the user").click()
    expect(page.get_by_role("row", name="bo@example.com")).to_contain_text("single sign-on")

    refused = [
        ("stranger", "stranger@example.com", True, 'This lab has no account "stranger@example.com"'),
        ("claimant", "bo@example.com", False, "is verified, so anyone could claim it"),
        ("namesake", "local@example.com", True, "signs in with its password"),
        ("successor", "ada@example.com", True, "is that of someone else at the provider"),
    ]
    for username, email, is_verified, why in refused:
        provider.add_user(username, email, is_verified)
        sign_in(page, lab, provider, username)
        expect(page.get_by_role("alert")).to_contain_text(why)
        assert page.request.get(f"{lab.url}/api/v1/me").status == 401

    provider.add_user("bo", "bo@example.com")
    visited = []
    page.on("request", lambda request: visited.append(request.url))
    sign_in(page, lab, provider, "bo")
    assert page.request.get(f"{lab.url}/api/v1/me").json()["role"] == "member"

    page.context.clear_cookies()
    page.goto(next(url for url in visited if url.startswith(f"{lab.url}/sign-in/callback")))
    expect(page.get_by_role("alert")).to_contain_text("not for this browser")


def test_a_form_outlives_its_sign_in_and_passwords_outlive_the_provider(page, lab, provider):
    sign_in(page, lab, provider, "ada", "/settings/tokens")
    page.get_by_label("Name", exact=True).fill("laptop")
    page.context.clear_cookies()
    page.keyboard.press("Enter")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Use single sign-on").click()
    provider.sign_in(opened.value, "ada")
    page.get_by_role("button", name="Send the form").click()
    expect(page.get_by_role("row", name="laptop")).to_be_visible()

    lab.command("user", "add", "local", typed=PASSWORD)
    provider.stop()
    page.context.clear_cookies()
    page.goto(f"{lab.url}/runs")
    page.get_by_label("Name", exact=True).fill("local")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{lab.url}/runs")
