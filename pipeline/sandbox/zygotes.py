"""The zygotes that the slots of one process share."""

import threading
from collections.abc import Collection

from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.frontends.registry import FORMATS
from opverify.pipeline.sandbox.forkserver import OURS, ForkServer, Interpreter


class Zygotes:
    """Each format has one, so that a runtime neither waits for a reference nor carries it, nor one format another."""

    def __init__(self) -> None:
        self._servers: dict[tuple[Interpreter, str | None], ForkServer] = {}
        self._lock = threading.Lock()
        self._closed = False

    def server_for(self, modules: Collection[str], interpreter: Interpreter = OURS) -> ForkServer:
        framework = next((name for name in (TENSORFLOW, FORMATS[ONNX].modules[-1]) if name in modules), None)
        with self._lock:
            server = self._servers.setdefault((interpreter, framework), ForkServer(interpreter))
            if self._closed:
                server.close()
            return server

    @property
    def has_a_reference(self) -> bool:
        with self._lock:
            return any(framework and server.has_started for (_, framework), server in self._servers.items())

    def close(self) -> None:
        """From any thread. It ends every child."""
        if self._closed:  # as when a signal handler interrupts the first call
            return
        self._closed = True
        with self._lock:
            servers = list(self._servers.values())
        for server in servers:
            server.close()
