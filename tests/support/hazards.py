"""What sandbox tests run in a child. It is a module of its own because a child imports what it calls.

Arguments and answers cross by their annotations.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opverify.pipeline.core.errors import Unavailable, Unsupported
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.sandbox.child import each_on_its_own_clock, off_the_clock, reset_the_clock
from opverify.pipeline.sandbox.heap import poisoned_heap
from opverify.pipeline.targets.base import Artifact, Loaded, Target

_poisoned = False


def segfault():
    ctypes.CDLL(None).puts(b"last words from native code")
    ctypes.string_at(0)


def decline():
    raise Unsupported("It has had enough.")


def miss_a_library():
    os.write(2, b"Could not load library libcudnn_ops.so.9. Error: cannot open shared object file\n")
    os._exit(127)


def hang_in_native_code(pid_file: str | None = None):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    if pid_file:
        Path(pid_file).write_text(f"{os.getppid()} {os.getpid()} {helper.pid}\n")
    ctypes.PyDLL(None).sleep(600)  # with the GIL held


def eat_memory():
    hoard = []
    for _ in range(40):
        hoard.append(np.ones(25 << 20, np.uint8))
        time.sleep(0.02)


def eat_memory_and_chatter():
    hoard = []
    for _ in range(1000):
        hoard.append(np.ones(1 << 20, np.uint8))
        time.sleep(0.001)
        reset_the_clock()


def dawdle(seconds: Sequence[float]):
    for each in each_on_its_own_clock(seconds):
        time.sleep(each)


def negate(arrays: Sequence[Array]) -> Sequence[Array]:
    return Lazy(np.negative, arrays)


def get_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def leave_a_file() -> list[str]:
    found = [entry.name for entry in Path().iterdir()]
    Path("output.bin").write_text("stale")
    return found


def read_unwritten_memory(values: int) -> np.ndarray:
    """Not by NumPy, which keeps small blocks to itself."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.POINTER(ctypes.c_float)
    earlier = libc.malloc(4 * values)
    np.ctypeslib.as_array(earlier, (values,))[:] = 7
    libc.free(earlier)
    with poisoned_heap():
        return np.ctypeslib.as_array(libc.malloc(4 * values), (values,))


def pid() -> int:
    return os.getpid()


def complain(text: str):
    print(text, file=sys.stderr)


def divide(a: int, b: int) -> float:
    return a / b


def leave():
    sys.exit()


def environment() -> dict[str, str]:
    return dict(os.environ)


@dataclass(frozen=True)
class Moody(Target):
    """Doubles "x" into "y", unless its mood gets in the way."""

    name = "moody"
    summary = "A target for tests"
    declared_precision = "float32"
    compiles_when_called = True

    mood: str = "good"
    diary: Path | None = None
    computes_in: str = "float32"

    def convert(self, graph, samples):
        if self.mood == "crash-converting" and self._acts_up("converter"):
            segfault()
        return Artifact({}, graph.inputs, graph.outputs)

    def versions(self):
        if _poisoned and self.mood == "poison-for-itself":
            segfault()
        return {"moody": "1.0"}

    def load(self, artifact):
        global _poisoned
        _poisoned |= self.mood.startswith("poison")
        wrong = _poisoned and not self.mood.startswith("poison")
        hazards = {"crash": segfault, "hang": hang_in_native_code, "kill": get_killed, "bug": lambda: 1 / 0}
        hazards["unequipped"] = miss_a_library
        if self._acts_up("runtime"):
            wrong |= self.diary is not None
            hazards.get(self.mood, lambda: None)()
        if self.mood.startswith("tiring"):
            factors = [3 if self.mood == "tiring-and-wrong" else 2]
            return Loaded(lambda tensors: {"y": tensors["x"] * (factors.pop() if factors else decline())}, "float32")
        if self.mood == "vanishing" and not wrong:
            raise Unavailable("The device has gone.")
        if self.mood == "settling" and not wrong:
            return Loaded(lambda tensors: {"y": tensors["x"] * 2.0001}, "float32")
        if self.mood == "trusting-new-memory":  # so much of it comes from the system, as zeros
            return Loaded(lambda tensors: {"y": tensors["x"] * 2 + np.empty(1 << 24, "float32")[0]}, "float32")
        if self.mood == "garbled":
            return Loaded(lambda tensors: {"y": "text"}, "float32")
        return Loaded(lambda tensors: {"y": tensors["x"] * (3 if wrong else 2)}, self.computes_in)

    def _acts_up(self, half):
        """Always, or on the turns that its diary marks with an x."""
        if not self.diary or (half == "converter") != (self.mood == "crash-converting"):
            return not self.diary
        turns = self.diary.read_text()
        self.diary.write_text(turns[1:])
        return turns.startswith("x")


@dataclass(frozen=True)
class Slow(Target):
    """It doubles x, and takes a tenth of a second for each call and for each sample that it converts with."""

    name = "slow"
    summary = "For tests"
    declared_precision = "float32"

    def convert(self, graph, samples):
        for _ in samples:
            time.sleep(0.1)
        return Artifact({}, graph.inputs, graph.outputs)

    def load(self, artifact):
        return Loaded(lambda inputs: time.sleep(0.1) or {"y": inputs["x"] * 2}, "float32")


def wait_for(what: str, seconds: float) -> None:
    with off_the_clock(what):
        time.sleep(seconds)
