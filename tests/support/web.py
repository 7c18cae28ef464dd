"""Clients of the Flask app."""

import re
from html import unescape

import pytest

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.users import add_user

PASSWORD = "four plain words here"
ON_BOTH_DATABASES = pytest.mark.parametrize("store_settings", ["sqlite", "postgresql"], indirect=True)


def a_browser(app):
    """`send` posts a form with the CSRF token of a page; `csrf_token` is that token."""
    client = app.test_client()
    client.csrf_token = lambda: re.search(r'name="csrf_token" value="([^"]+)"', client.get("/sign-in").text)[1]
    client.send = lambda path, /, **fields: client.post(path, data={"csrf_token": client.csrf_token(), **fields})
    return client


def signed_in(app, name, password=PASSWORD):
    client = a_browser(app)
    assert client.send("/sign-in", name=name, password=password).status_code == 303
    return client


def a_user(app, store, role):
    """The browser of a new account that is named after its role."""
    return signed_in(app, add_user(store, role, Role(role), PASSWORD).name)


def a_program(app, token):
    client = app.test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return client


def refusal(response):
    assert response.json["error"]["status"] == response.status_code
    return response.status_code, response.json["error"]["message"]


def words_of(response):
    """A page's main text, on one line."""
    main = response.text.partition("<main")[2].partition(">")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", main)).split())


def link_to(response, text):
    """The address of the first link that has this text."""
    links = re.findall(r'<a [^>]*?href="([^"]+)"[^>]*>(.*?)</a>', response.text, re.DOTALL)
    return next(unescape(url) for url, inner in links if text in " ".join(re.sub(r"<[^>]*>", "", inner).split()))
