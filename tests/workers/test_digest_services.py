"""Digests as services get them, from stand-ins on this host."""

import pytest

from opverify.pipeline.store.deliveries import Digest, add_destination, queue_digest
from opverify.pipeline.store.runs import start_run
from opverify.workers.periodic.digests import deliver_due, send
from tests.support.history import webhook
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
