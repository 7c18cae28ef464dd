"""One server in several processes, which share its socket and nothing else but the database and the broker."""

import logging
import multiprocessing
import multiprocessing.connection
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1


def keep_running(count: int, serve: Callable[[], None]) -> None:
    """Until KeyboardInterrupt. One that ends is replaced, and none outlives this process."""

    def started() -> BaseProcess:
        process = multiprocessing.get_context("spawn").Process(target=_while_its_parent_lives, args=(serve,))
        process.start()
        return process

    processes = [started() for _ in range(count)]
    try:
        while multiprocessing.connection.wait([each.sentinel for each in processes]):
            time.sleep(_RESTART_SECONDS)
            for place, each in enumerate(processes):
                if not each.is_alive():
                    log.warning("A process of the server has ended with status %s, and is replaced.", each.exitcode)
                    processes[place] = started()
    finally:
        for each in processes:
            each.terminate()
        for each in processes:
            each.join()


def _while_its_parent_lives(serve: Callable[[], None]) -> None:
    def watch(parent: BaseProcess) -> None:
        parent.join()
        signal.raise_signal(signal.SIGKILL)  # as its parent was, so that the port is free for the next

    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()
    with suppress(KeyboardInterrupt):
        serve()
