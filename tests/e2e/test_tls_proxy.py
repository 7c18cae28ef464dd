"""A lab behind nginx, with the block that the manual shows."""

import hashlib
import itertools
import json
import re
import ssl
from pathlib import Path

import httpx
import pytest

from opverify.pipeline.core.limits import UPLOAD_BYTES
from tests.support.lab import op_suite, running_lab
from tests.support.servers import Nginx, running
from tests.support.web import PASSWORD

MANUAL = Path(__file__).parents[2] / "docs" / "security.md"
MIB = 1 << 20


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.serve("--workers", "1")
        block = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
        with running(Nginx, location=block.replace("http://127.0.0.1:8000", lab.url)) as lab.proxy:
            yield lab


@pytest.fixture
def client(lab):
    trusting = ssl.create_default_context(cafile=lab.proxy.ca)
    with httpx.Client(base_url=lab.proxy.url, verify=trusting, timeout=600) as client:
        yield client


def test_a_session_has_a_secure_cookie_and_its_forms_are_the_labs_own(lab, client):
    lab.command("user", "add", "ada", typed=PASSWORD)
    answer = client.post("/sign-in", data={"name": "ada", "password": PASSWORD}, headers={"Origin": lab.proxy.url})
    assert answer.status_code == 303
    assert "; Secure" in answer.headers["Set-Cookie"]
    assert "max-age" in answer.headers["Strict-Transport-Security"]
    assert f"{lab.proxy.url}/api/v1/me" in client.get("/settings/api").text


def test_a_command_sends_nothing_to_a_proxy_that_it_does_not_trust(lab, client, tmp_path):
    (tmp_path / "suite.json").write_text(json.dumps(op_suite(1, "mnn")))
    run = ("run", tmp_path / "suite.json", "--server", lab.proxy.url)
    assert "certificate verify failed" in lab.command(*run, token=lab.token, status=None).stderr
    assert lab.request("GET", "/api/v1/runs")[1]["items"] == []

    trusting = lab.elsewhere("laptop", token=lab.token) | {"SSL_CERT_FILE": str(lab.proxy.ca)}
    command = lab.start(*run, environment=trusting)
    assert command.process.wait(300) == 0, command.output


def test_an_upload_of_the_very_limit_streams_through_and_one_byte_more_is_refused(lab, client):
    def upload(size):
        headers = {"Authorization": f"Bearer {lab.token}", "Content-Length": str(size)}
        blocks = itertools.chain(itertools.repeat(bytes(MIB), size // MIB), [bytes(size % MIB)])
        return client.post("/api/v1/uploads?name=large.pb", content=blocks, headers=headers)

    digest = hashlib.sha256()
    for _ in range(UPLOAD_BYTES // MIB):
        digest.update(bytes(MIB))
    assert upload(UPLOAD_BYTES).json()["sha256"] == digest.hexdigest()
    (stored,) = lab.home.glob(f"artifacts/*/{digest.hexdigest()}")
    size = stored.stat().st_size
    stored.unlink()
    assert size == UPLOAD_BYTES
    assert upload(UPLOAD_BYTES + 1).status_code == 413
