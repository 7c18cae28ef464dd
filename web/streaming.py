"""The Flask app as an ASGI app. Bodies stream both ways, so a client that falls silent must not keep its thread."""

import asyncio
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from a2wsgi import WSGIMiddleware
from werkzeug.wsgi import FileWrapper

SILENT_SECONDS = 60

_THREADS = 24
_BLOCK_BYTES = 1 << 18  # each block of a download crosses from one thread to another


class Streaming:
    def __init__(self, app: WSGIApplication) -> None:
        def with_streams(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            environ["wsgi.file_wrapper"] = lambda file, _: FileWrapper(file, _BLOCK_BYTES)
            if "HTTP_TRANSFER_ENCODING" in environ:  # werkzeug would take a body without a length for none
                environ["wsgi.input_terminated"] = True
            return app(environ, start_response)

        self._app = WSGIMiddleware(with_streams, workers=_THREADS)  # type: ignore[arg-type]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        has_stalled = False

        async def receive_or_fail() -> Any:
            async with asyncio.timeout(SILENT_SECONDS):
                message = await receive()
            if message["type"] == "http.disconnect":  # a2wsgi would pass half a file on as a whole one
                raise ConnectionResetError
            return message

        async def send_or_drop(message: Any) -> None:
            nonlocal has_stalled
            try:
                async with asyncio.timeout(SILENT_SECONDS):
                    if not has_stalled:
                        await send(message)
            except TimeoutError:
                has_stalled = True

        await self._app(scope, receive_or_fail, send_or_drop)
