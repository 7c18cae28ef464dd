"""The application on uvicorn, which hands a request over before its body, so that a stranger's is never stored."""

import asyncio
import gc
import ipaddress
import resource
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress

import psutil
import uvicorn

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.users import has_had_an_admin
from opverify.web.app import create_app
from opverify.web.streaming import Streaming
from opverify.workers.server.lab import Lab

_LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")
_IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, or they would use one as it closes
_STOP_SECONDS = 3


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A long transfer ends as if its client had left. uvicorn's own deadline would end it with a traceback."""
        asyncio.get_running_loop().call_later(_STOP_SECONDS, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


class WebServer:
    """It listens from the moment that it is made, and answers once it runs. Several processes may run one."""

    def __init__(self, host: str, port: int, more_hosts: Sequence[str], proxies: Sequence[str] = ()) -> None:
        """`proxies` are the addresses or networks, besides loopback, whose X-Forwarded-For and -Proto count."""
        self._believed = [*_LOOPBACK_ADDRESSES, *map(_network, proxies)]
        self._listener = _listen(host, port)
        address, port = self._listener.getsockname()[:2]
        everywhere = ipaddress.ip_address(address).is_unspecified
        name = socket.gethostname() if everywhere else host
        self._key = secrets.token_urlsafe(32)
        self.url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        self._hosts = [name, address, "localhost", *_LOOPBACK_ADDRESSES, *more_hosts]
        self._hosts += _own_addresses() if everywhere else []

    def sign_in_link(self, store: Store) -> str:
        return f"{self.url}/sign-in" + ("" if has_had_an_admin(store) else f"?key={self._key}")

    def prepare(self, lab: Lab) -> None:
        app = create_app(lab, hosts=self._hosts, sign_in_key=self._key)
        gc.freeze()  # or every few large pages would wait for a collection that walks all our modules
        with suppress(ValueError):  # each worker keeps a connection open, and the usual limit is 1,024
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        config = uvicorn.Config(
            Streaming(app),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            forwarded_allow_ips=self._believed,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        self._server = _Server(config)

    def run(self) -> None:
        """Once it is prepared, and until KeyboardInterrupt."""
        self._server.run([self._listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except TypeError:
        raise InvalidInput(f'"{host}" is not a host name or an address.') from None
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise Unavailable(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each body waits 40 ms behind its headers
    return listener


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise InvalidInput(f'The proxy "{text}" is no address or network. Write 10.0.0.5 or 10.0.0.0/24.') from None


def _own_addresses() -> list[str]:
    interfaces = psutil.net_if_addrs().values()
    return [each.address for found in interfaces for each in found if each.family in (socket.AF_INET, socket.AF_INET6)]
