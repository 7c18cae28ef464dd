"""What the commands that keep running have in common."""

import logging
import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opverify.pipeline.core.settings import Settings


def start_logging(settings: "Settings") -> None:
    from opverify.workers.protocol.logs import formatter

    handler = logging.StreamHandler()
    handler.setFormatter(formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("opverify").setLevel(logging.INFO)


def interrupt_on_signals() -> None:
    """SIGTERM acts as Ctrl-C does, and so does SIGINT where a shell has switched it off for a background job."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
