"""How a command that verifies is stopped. Whatever stops it, short of SIGKILL, it still writes its reports."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click


def cancel_on_signals(*, once: bool, note: Callable[[], None] = lambda: None) -> None:
    """They call `note` and raise KeyboardInterrupt until the command ends; with `once`, only the first does."""

    def cancel() -> None:
        note()
        if once:
            _handle(_say_that_it_ends)
        raise KeyboardInterrupt

    _handle_until_the_end(cancel)


def hold_signals() -> None:
    """For the last steps of a command, which take no longer than it takes to write."""
    _handle_until_the_end(_say_that_it_ends)


def _handle_until_the_end(act: Callable[[], None]) -> None:
    for number in _stopping_signals():
        click.get_current_context().call_on_close(partial(signal.signal, number, signal.getsignal(number)))
    _handle(act)


def _handle(act: Callable[[], None]) -> None:
    def handler(number: int, _: object) -> None:
        for descriptor in (1, 2) if number == signal.SIGHUP else ():
            _leave_a_closed_terminal(descriptor)
        act()

    for number in _stopping_signals():
        signal.signal(number, handler)


def _stopping_signals() -> list[signal.Signals]:
    """SIGINT also where a shell has switched it off for a background job, but no SIGHUP under nohup."""
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]


def _leave_a_closed_terminal(descriptor: int) -> None:
    try:
        os.write(descriptor, b"")
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _say_that_it_ends() -> None:
    with suppress(OSError):  # not through sys.stderr, which the signal may have interrupted
        os.write(2, b"\nIt ends as soon as its reports are written.\n")
