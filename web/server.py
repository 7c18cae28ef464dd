"""The application on waitress, a production WSGI server."""

import ipaddress
import logging
import secrets
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil
import waitress
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.task import ErrorTask
from waitress.utilities import Error

from opverify.pipeline.errors import InvalidInput, Unavailable
from opverify.pipeline.limits import UPLOAD_BYTES
from opverify.web.app import create_app
from opverify.web.errors import DISK_FULL, error_json, past_the_limit
from opverify.workers.lab import Lab

log = logging.getLogger(__name__)

_THREADS = 8
_CONNECTIONS = 900  # a remote worker keeps two or three open
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class _JsonRefusal(ErrorTask):  # type: ignore[misc]
    """waitress refuses some requests from their headers alone, before the application sees them."""

    def execute(self) -> None:
        error = self.request.error
        body = error_json(error.code, past_the_limit(UPLOAD_BYTES) if error.code == 413 else error.body).encode()
        self.status, self.content_length = f"{error.code} {error.reason}", len(body)
        self.response_headers.append(("Content-Type", "application/json"))
        self.set_close_on_finish()
        self.write(body)


class _DiskFull(Error):  # type: ignore[misc]
    code, reason = 507, "Insufficient Storage"


class _Parser(HTTPRequestParser):  # type: ignore[misc]
    def received(self, data: bytes) -> int:
        """A large body goes to a temporary file. If that fails, waitress would hang up without a word."""
        try:
            return int(super().received(data))
        except OSError as error:
            log.error("Cannot take a request into %s: %s.", tempfile.gettempdir(), error.strerror)
            self.error, self.completed = _DiskFull(DISK_FULL), True
            return len(data)

    def close(self) -> None:
        with suppress(OSError):  # it would write the rest first
            super().close()


class _Channel(HTTPChannel):  # type: ignore[misc]
    parser_class = _Parser
    error_task_class = _JsonRefusal


class WebServer:
    """It listens from the moment that it is made, and answers once it runs."""

    def __init__(self, lab: Lab, host: str, port: int, more_hosts: Sequence[str]) -> None:
        listener = _listen(host, port)
        address, port = listener.getsockname()[:2]
        everywhere = ipaddress.ip_address(address).is_unspecified
        name = socket.gethostname() if everywhere else host
        key = secrets.token_urlsafe(32)
        self.url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        self.sign_in_link = f"{self.url}/sign-in?key={key}"
        hosts = [name, address, *_LOOPBACK_NAMES, *more_hosts, *(_own_addresses() if everywhere else ())]
        self._server: Any = waitress.create_server(
            create_app(lab, hosts=hosts, sign_in_key=key),
            sockets=[listener],
            threads=_THREADS,
            connection_limit=_CONNECTIONS,
            ident="opverify",
            max_request_body_size=UPLOAD_BYTES + 1,
            asyncore_use_poll=True,  # select() fails once the workers' pipes push descriptors past 1,023
        )
        self._server.channel_class = _Channel

    def run(self) -> None:
        """Until KeyboardInterrupt."""
        try:
            self._server.run()
        finally:
            self._server.close()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except TypeError:
        raise InvalidInput(f'"{host}" is not a host name or an address.') from None
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise Unavailable(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host.") from None


def _own_addresses() -> list[str]:
    interfaces = psutil.net_if_addrs().values()
    return [each.address for found in interfaces for each in found if each.family in (socket.AF_INET, socket.AF_INET6)]
