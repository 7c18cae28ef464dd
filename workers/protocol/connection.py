"""Talking to a lab's server, for remote workers and for `--server`."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from opverify.pipeline.core.errors import InvalidInput, OpverifyError, Unavailable
from opverify.pipeline.store.artifacts import MissingFile
from opverify.workers.protocol.ledger import Refused

_TIMEOUT = httpx.Timeout(120, connect=5)  # planning a large suite takes a while
_REFUSALS: dict[int, type[OpverifyError]] = {401: Refused, 403: Refused, 410: MissingFile, 412: Refused}


class Connection:
    """Threads may share it. What may pass with time is raised as Unavailable."""

    def __init__(self, url: str, token: str | None, headers: Mapping[str, str] = {}) -> None:
        self.url = _checked(url)
        if not token or not (token := token.strip()).isascii() or not token.isprintable():
            raise InvalidInput(f"Set OPVERIFY_TOKEN to a token of {self.url}. `opverify token create` makes one there.")
        headers = {"Authorization": f"Bearer {token}", **headers}
        self._client = httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, timeout=_TIMEOUT)

    def close(self) -> None:
        self._client.close()

    def ask(self, method: str, path: str, **request: Any) -> Any:
        """The answer's JSON."""
        with self.answer(method, path, **request) as response:
            response.read()
            try:
                return response.json()
            except ValueError:
                raise InvalidInput(f"{self.url} does not answer as an opverify server does. Check the URL.") from None

    def send_file(self, method: str, path: str, file: Path, **query: str) -> Any:
        with file.open("rb") as content:
            return self.ask(method, path, params=query, content=content)

    def receive_file(self, path: str, digest: str, destination: Path) -> None:
        received = hashlib.sha256()
        with self.answer("GET", path) as response, destination.open("wb") as file:
            for chunk in response.iter_bytes(1 << 20):
                received.update(chunk)
                file.write(chunk)
        if received.hexdigest() != digest:
            destination.unlink()
            raise MissingFile(f"The file {digest[:12]} from {self.url} is damaged: its hash differs. Upload it again.")

    @contextmanager
    def answer(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **request) as response:
                if not response.is_success:
                    raise self._failure(response)
                yield response
        except httpx.RequestError as error:
            raise Unavailable(f"Cannot reach {self.url}: {str(error).rstrip('.') or type(error).__name__}.") from None

    def _failure(self, response: httpx.Response) -> OpverifyError:
        response.read()
        try:
            message = response.json()["error"]["message"]
        except (ValueError, KeyError, TypeError):
            message = f"{response.status_code} {response.reason_phrase}. Is that the address of an opverify server?"
        passing = response.is_server_error or response.status_code in (408, 429)
        kind = Unavailable if passing else _REFUSALS.get(response.status_code, InvalidInput)
        return kind(f"{self.url} says: {message}")


def _checked(url: str) -> str:
    try:
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and not (parsed.userinfo or parsed.query):
            return str(parsed).rstrip("/")
    except httpx.InvalidURL:
        pass
    raise InvalidInput("A server's URL is http://HOST:PORT or https://HOST, with no password and no query.")
