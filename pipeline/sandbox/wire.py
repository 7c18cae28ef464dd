"""Pickles that pass between interpreters with other versions of Python and NumPy."""

import io
import pickle
from typing import Any

# Sent by a child around a wait that is not its target's doing.
STOP_THE_CLOCK, START_THE_CLOCK = b"stop", b"start"


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except ImportError:  # NumPy 2 and Python 3.13 moved these
            older = module.replace("numpy._core", "numpy.core").replace("pathlib._local", "pathlib")
            return super().find_class(older, name)
