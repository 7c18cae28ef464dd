"""The zygotes that the slots of one process share."""

import threading
from collections.abc import Collection

from opverify.pipeline.sandbox.forkserver import OURS, ForkServer, Interpreter


class Zygotes:
    """TensorFlow has one to itself, so that a runtime that does without it neither waits for it nor carries it."""

    def __init__(self) -> None:
        self._servers: dict[tuple[Interpreter, bool], ForkServer] = {}
        self._lock = threading.Lock()
        self._closed = False

    def server_for(self, modules: Collection[str], interpreter: Interpreter = OURS) -> ForkServer:
        with self._lock:
            server = self._servers.setdefault((interpreter, "tensorflow" in modules), ForkServer(interpreter))
            if self._closed:
                server.close()
            return server

    def close(self) -> None:
        """From any thread. It ends every child."""
        if self._closed:  # as when a signal handler interrupts the first call
            return
        self._closed = True
        with self._lock:
            servers = list(self._servers.values())
        for server in servers:
            server.close()
