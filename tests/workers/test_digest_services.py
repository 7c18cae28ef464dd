"""Digests as services get them, from stand-ins on this host."""

import email
import email.policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from opverify.pipeline.store.deliveries import Digest, add_destination, queue_digest
from opverify.pipeline.store.runs import start_run
from opverify.workers.periodic.digests import deliver_due, send
from tests.support.history import webhook
from tests.support.servers import HOST, certify, free_port, tls_for
from tests.support.stores import a_job, a_plan


@pytest.mark.parametrize("name", ["<@123456789012345678>", "<@&1234>", "<!channel>", "@ALL", "@Here", "a@everyone"])
def test_a_name_pings_nobody_and_a_release_stays_as_it_is(name):
    with webhook() as hook:
        assert send(hook.url, name, f"{name} on mnn@3.6.1") is None
    (got,) = hook.received
    assert name not in got["title"] + got["message"]
    assert got["message"].replace("\u200b", "") == f"{name} on mnn@3.6.1"
    assert got["message"].endswith("mnn@3.6.1")


def test_discord_gets_a_long_digest_in_parts_that_it_takes(monkeypatch):
    lines = [f"line{number} {'x' * 380}" for number in range(15)]
    with webhook() as hook:
        monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"http://127.0.0.1:{hook.server_port}")
        assert send(f"discord://{'1' * 18}/{'t' * 60}", "title", "\n".join(lines)) is None
    parts = [each["content"] for each in hook.received]
    assert max(map(len, parts)) <= 2000
    assert all(line.split()[0] in "".join(parts) for line in lines)


def test_a_digest_links_to_its_run_where_the_lab_has_an_address(store, monkeypatch):
    monkeypatch.setenv("OPVERIFY_PUBLIC_URL", "https://lab.example.com/opverify/")
    run_id = start_run(store, a_plan([a_job()]))
    with webhook() as hook:
        add_destination(store, "hook", hook.url, "hook")
        with store.writing() as session:
            queue_digest(session, Digest("title", ("line",)), run_id)
        assert list(deliver_due(store)) == [None]
    assert hook.received[0]["message"].splitlines() == ["line", f"https://lab.example.com/opverify/runs/{run_id}"]


def test_slack_gets_a_name_as_text(monkeypatch):
    with webhook() as hook:
        monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"http://{HOST}:{hook.server_port}")
        assert send("slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ", "title", "<https://example.com|a>") is None
    assert "&lt;https://example.com|a&gt;" in str(hook.received)


def test_a_webhook_gets_it_over_https_only_once_its_certificate_is_trusted(tmp_path, monkeypatch):
    ca = certify(tmp_path)
    with webhook(tls_for(tmp_path)) as hook:
        assert "secret-path" not in send(hook.url, "title", "line")
        assert hook.received == []
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca))
        assert send(hook.url, "title", "line") is None
    assert [each["message"] for each in hook.received] == ["line"]


class Mailbox:
    def __init__(self):
        self.passwords, self.letters = [], []

    def sign_in(self, *arguments):
        self.passwords.append(arguments[-1].password)
        return AuthResult(success=True)

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802  (aiosmtpd's name)
        self.letters.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


def test_a_mail_server_gets_the_password_and_the_digest_only_once_its_certificate_is_trusted(tmp_path, monkeypatch):
    ca, box, port = certify(tmp_path), Mailbox(), free_port()
    server = Controller(box, HOST, port, tls_context=tls_for(tmp_path), authenticator=box.sign_in)
    url = f"mailtos://lab:hunter2@{HOST}:{port}?from=lab@example.com&to=team@example.com"
    server.start()
    try:
        assert "hunter2" not in send(url, "title", "line")
        assert (box.passwords, box.letters) == ([], [])
        monkeypatch.setenv("SSL_CERT_FILE", str(ca))
        assert send(url, "2 broke in größe", "<b>Neg</b> broke") is None
    finally:
        server.stop()
    ((recipients, letter),) = box.letters
    assert (recipients, letter["Subject"]) == (["team@example.com"], "2 broke in größe")
    assert (letter.get_content_type(), letter.get_content().strip()) == ("text/plain", "<b>Neg</b> broke")
