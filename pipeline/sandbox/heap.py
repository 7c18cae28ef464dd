"""Memory that a runtime should not read. Reproducers hold a copy of this."""

import contextlib
import ctypes
from collections.abc import Iterator

_M_PERTURB = -6


@contextlib.contextmanager
def poisoned_heap() -> Iterator[None]:
    """Have glibc fill new and freed memory, so that what a runtime should not read cannot hold a right answer."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_M_PERTURB, 0x3E)  # as floats, new memory is -24 and freed memory 0.19: neither passes for zero
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
