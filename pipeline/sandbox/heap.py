"""Memory that a runtime should not read. Reproducers hold a copy of this."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

_M_PERTURB = -6
NO_CACHE = "glibc.malloc.tcache_count=0"


@contextlib.contextmanager
def poisoned_heap() -> Iterator[None]:
    """Have glibc fill new and freed memory, so that what a runtime should not read cannot hold a right answer."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_M_PERTURB, 0x3E)  # as floats, new memory is -24 and freed memory 0.19: neither passes for zero
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


def heap_settings() -> dict[str, str]:
    """glibc fills no block that comes from its cache of small ones, and reads this only as a process starts."""
    others = [each for each in os.environ.get("GLIBC_TUNABLES", "").split(":") if each and "tcache_count" not in each]
    return {"GLIBC_TUNABLES": ":".join([*others, NO_CACHE])}


def restart_with_heap_settings() -> None:
    if sys.platform == "linux" and not heap_settings().items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | heap_settings())
