"""What all forms have in common."""

import re
from html import unescape

import pytest

from tests.support.web import PASSWORD, words_of

SCHEDULE = {"name": "night", "suite": "", "suite_text": "cases: [{op: Neg}]", "cron": "@daily", "targets": "xla"}


def errors_of(response):
    return {key: unescape(text) for key, text in re.findall(r'id="([\w-]+)-error"[^>]*>([^<]+)', response.text)}


@pytest.mark.parametrize(
    ("path", "typed", "key", "cause"),
    [
        ("/rules/new", {"atol": "0,01", "reason": "why"}, "atol", "Expected a number"),
        ("/schedules/new", SCHEDULE | {"cron": "soon"}, "cron", "five fields"),
        ("/schedules/new", SCHEDULE | {"time_zone": "Berlin"}, "time_zone", "Europe/Berlin"),
        ("/schedules/new", SCHEDULE | {"targets": "mnn:precison=float16"}, "targets", '"precision"'),
        ("/schedules/new", SCHEDULE | {"suite_text": "name: [1]\ncases: [{op: Neg}]"}, "suite_text", "line 1"),
        ("/settings/users", {"name": "admin", "password": PASSWORD}, "name", "already"),
        ("/settings/users", {"name": "bo", "password": "short"}, "password", "10 to 200"),
        ("/settings/password", {"current": "wrong", "new": PASSWORD, "again": PASSWORD}, "current", "is wrong"),
        ("/settings/password", {"current": PASSWORD, "new": "short", "again": "short"}, "new", "10 to 200"),
    ],
)
def test_an_error_stands_beside_its_field(admin, path, typed, key, cause):
    errors = errors_of(admin.send(path, **typed))
    assert (list(errors), cause in errors[key]) == ([key], True)


def test_an_error_of_no_one_field_stands_above_the_form(member):
    refused = member.send("/rules/new", reason="why")
    assert (errors_of(refused), "needs at least one of" in words_of(refused)) == ({}, True)


@pytest.mark.parametrize("content_type", ["multipart/form-data", "application/x-www-form-urlencoded"])
def test_a_suite_of_megabytes_can_be_pasted(member, content_type):
    text = f"# {'long ' * 400_000}\n{SCHEDULE['suite_text']}"
    forms = {"/submit/suite": {"suite": text, "target": "xla"}, "/schedules/new": SCHEDULE | {"suite_text": text}}
    for path, typed in forms.items():
        sent = member.post(path, data=typed | {"csrf_token": member.csrf_token()}, content_type=content_type)
        assert sent.status_code == 303
