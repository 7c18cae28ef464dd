"""What the commands that keep running have in common."""

import logging
import signal


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("opverify").setLevel(logging.INFO)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request waits at all


def interrupt_on_signals() -> None:
    """SIGTERM acts as Ctrl-C does, and so does SIGINT where a shell has switched it off for a background job."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
