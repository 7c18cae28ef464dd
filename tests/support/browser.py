"""A real browser. A test that uses `page` fails on a script's error, and on what the content security policy blocks."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "The tests need chromium on the PATH; `make test` installs it."
    # Whatever Chromium would fetch by itself, no name resolves but the loopback address.
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=offline) as browser:
        yield browser


@pytest.fixture
def page():
    complaints = []
    with chromium() as browser:
        tab = browser.new_page()
        tab.on("pageerror", lambda error: complaints.append(error.message))
        tab.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message.text))
        yield tab
    assert complaints == []


def fill(page, **by_label):
    for label, text in by_label.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(text)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
