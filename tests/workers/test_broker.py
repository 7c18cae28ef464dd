"""Both connections to the broker go where our setting says, and over TLS only to a server that proves its name."""

import os
from contextlib import closing
from urllib.parse import quote

import pytest
import redis

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.workers.protocol.broker import Broker
from tests.support.lab import op_suite, running_lab
from tests.support.servers import HOST, Redis, certify, running

PASSWORD = "semi;colon"


class TlsRedis(Redis):
    """Its certificate is for `name`, and is signed by the authority in `ca`."""

    def __init__(self, folder, name):
        super().__init__(folder)
        self.ca = certify(folder, name)

    @property
    def url(self):
        return f"rediss://:{quote(PASSWORD)}@{self.host}:{self.port}/0"

    def client(self):
        return redis.Redis.from_url(self.url, ssl_cert_reqs="none")

    def command(self):
        tls = f"--tls-port {self.port} --tls-cert-file server.pem --tls-key-file server.key --tls-auth-clients no"
        return [*super().command(), "--port", "0", "--requirepass", PASSWORD, *tls.split()]

    def was_given_the_password(self):
        """By anyone but this question."""
        counts = self.client().info("commandstats")
        return sum(counts.get(f"cmdstat_{command}", {}).get("calls", 0) for command in ("auth", "hello")) > 1


@pytest.fixture
def honest():
    with running(TlsRedis, name=f"IP:{HOST}") as server:
        yield server


@pytest.mark.parametrize(
    ("name", "query"),
    [(f"IP:{HOST}", ""), ("DNS:another.test", "?ssl_ca_certs={ca}"), (f"IP:{HOST}", "?ssl_cert_reqs=optional")],
    ids=["an unknown authority", "another name", "other options"],
)
def test_a_server_that_cannot_prove_its_name_gets_no_password(name, query):
    with running(TlsRedis, name=name) as server, closing(Broker(server.url + query.format(ca=server.ca))) as broker:
        with pytest.raises(Unavailable, match="certificate verify failed"):
            broker.send(1, "queue", 0)
        assert not broker.is_up()
        assert not server.was_given_the_password()


def test_a_private_authority_is_named_in_the_url_and_a_password_may_hold_a_semicolon(honest):
    url = f"{honest.url.replace('%3B', ';')}?ssl_ca_certs={honest.ca}"
    with closing(Broker(url)) as broker:
        broker.send(1, "queue", 0)
        assert broker.has_messages("queue", 0)
    assert honest.was_given_the_password()


def test_a_worker_takes_work_only_from_a_broker_that_it_can_verify(honest, redis_server, tmp_path):
    with running_lab(tmp_path, broker_url=f"{honest.url}?ssl_ca_certs={honest.ca}") as lab:
        doubter = lab.start("worker", "--device", "doubter", "--target", "mnn", environment=direct(lab, honest.url))
        doubter.wait_for("certificate verify failed")
        assert not honest.was_given_the_password()
        assert "semi" not in doubter.output
        lab.serve()
        lab.worker(environment=lab.elsewhere("worker") | {"CELERY_BROKER_URL": redis_server.url})
        assert [each["verdict"] for each in lab.results(lab.submit(op_suite(1)))] == ["pass"]
    assert redis_server.client().dbsize() == 0


def direct(lab, broker_url):
    return os.environ | {"OPVERIFY_HOME": str(lab.home), "OPVERIFY_BROKER_URL": broker_url}


@pytest.mark.parametrize(
    "variable", ["BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "CONFIG_MODULE", "LOADER"]
)
def test_celerys_own_variables_redirect_nothing(variable, redis_server, monkeypatch, tmp_path, caplog):
    with running(Redis) as other:
        (tmp_path / "their_config.py").write_text(f"broker_write_url = {other.url!r}")
        monkeypatch.syspath_prepend(tmp_path)
        value = {"CONFIG_MODULE": "their_config", "LOADER": "their_config:Absent"}.get(variable, other.url)
        monkeypatch.setenv(f"CELERY_{variable}", value)
        with closing(Broker(redis_server.url)) as broker:
            broker.send(1, "queue", 0)
            assert broker.has_messages("queue", 0)
        assert other.client().dbsize() == 0
    assert f"CELERY_{variable} is ignored" in caplog.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@127.0.0.1?ssl_ca_certs=ca.pem", "Begin it with rediss://"),
        ("rediss://:hunter2@127.0.0.1?ssl_ca_certs=/absent/ca.pem", "/absent/ca.pem, which is no file"),
        ("rediss://:hunter2@127.0.0.1?ssl_ca_cert=ca.pem", "ssl_ca_cert"),
        ("rediss://:hunter2@127.0.0.1?ssl_cert_reqs=CERT_SOME", "CERT_SOME"),
    ],
)
def test_a_mistake_in_the_tls_options_is_refused_at_the_start(url, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        Broker(url)
    assert "hunter2" not in str(refusal.value)
