"""The real server on a loopback port: what it does with bodies, and with a proxy's headers."""

import hashlib
import socket
import threading
from contextlib import closing
from http.client import HTTPResponse

import httpx
import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.web import streaming
from opverify.web.server import WebServer
from opverify.workers.server.lab import Lab
from tests.support.servers import wait_until

MIB = 1 << 20


@pytest.fixture
def server(store, store_settings, monkeypatch):
    monkeypatch.setattr(streaming, "SILENT_SECONDS", 2)
    web = WebServer("127.0.0.1", 0, ())
    web.prepare(Lab(store_settings, store, 0))
    thread = threading.Thread(target=web.run)
    thread.start()
    yield web
    web._server.should_exit = True
    thread.join()


def begin_upload(server, token, *headers):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=30)
    lines = ["POST /api/v1/uploads?name=m.pb HTTP/1.1", "Host: localhost", f"Authorization: Bearer {token}", *headers]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection


def status_on(connection):
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status


def stored_sizes(settings):
    return [path.stat().st_size for path in (settings.home / "artifacts").rglob("*") if path.is_file()]


def test_a_strangers_upload_is_refused_before_its_body(server):
    with begin_upload(server, "wrong", f"Content-Length: {1 << 30}") as connection:
        assert status_on(connection) == 401


def test_a_client_that_sends_it_all_anyway_still_reads_the_refusal(server, store_settings):
    answer = httpx.post(f"{server.url}/api/v1/uploads?name=m.pb", content=bytes(20 * MIB), trust_env=False)
    assert (answer.json()["error"]["status"], stored_sizes(store_settings)) == (401, [])


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("ending", ["hangs up", "falls silent"])
def test_an_upload_reaches_storage_as_it_comes_and_half_of_one_is_dropped(
    server, token, store_settings, chunked, ending
):
    length = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {8 * MIB}"
    with begin_upload(server, token, length) as connection:
        connection.sendall(b"400000\r\n" * chunked + bytes(4 * MIB) + b"\r\n" * chunked)
        wait_until(lambda: sum(stored_sizes(store_settings)) >= 3 * MIB, "the first part to be written", 30)
        if ending == "falls silent":
            assert status_on(connection) == 400
    wait_until(lambda: not any((store_settings.home / "artifacts/incoming").iterdir()), "the part to go", 30)
    assert stored_sizes(store_settings) == []


def test_a_body_without_a_length_arrives_whole_or_is_refused_at_its_limit(server, token):
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
        stored = client.post("/api/v1/uploads?name=m.pb", content=iter([b"a" * MIB, b"b" * MIB]))
        assert stored.json()["sha256"] == hashlib.sha256(b"a" * MIB + b"b" * MIB).hexdigest()
        padded = client.post("/api/v1/rules", content=iter([b'{"atol": 1, "reason": "x"}', b" " * MIB]))
        assert padded.json()["error"] == {"status": 413, "message": "The request is past the limit of 1 MiB."}


@pytest.mark.parametrize(("address", "is_believed"), [("127.0.0.1", True), ("127.0.0.2", False)])
def test_only_a_known_proxy_is_believed_about_tls(server, store, address, is_believed):
    with httpx.Client(transport=httpx.HTTPTransport(local_address=address), trust_env=False) as client:
        answer = client.get(server.sign_in_link(store), headers={"X-Forwarded-Proto": "https"})
    assert ("Secure" in answer.headers["Set-Cookie"]) == is_believed


def test_a_proxy_is_named_by_its_address():
    with pytest.raises(InvalidInput, match="no address or network"):
        WebServer("127.0.0.1", 0, (), proxies=["nginx"])
