"""How long a target takes."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing

from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.targets.base import Loaded

# The fewest runs, the most runs, and the seconds after which no more are started.
_WARM_UP, _FULL, _BRIEF = (1, 10, 0.2), (7, 1000, 0.5), (2, 50, 0.05)


def time_runs(load: Callable[[], Loaded], inputs: Tensors, briefly: bool) -> Timing:
    """Inside a sandbox child."""
    start = time.perf_counter()
    loaded = load()
    loaded.run(inputs)
    load_ms = (time.perf_counter() - start) * 1000

    def runs(fewest: int, most: int, seconds: float) -> list[float]:
        times: list[float] = []
        while len(times) < fewest or (len(times) < most and sum(times) < seconds * 1000):
            start = time.perf_counter()
            loaded.run(inputs)
            times.append((time.perf_counter() - start) * 1000)
        return times

    with closing(loaded):
        if not briefly:
            runs(*_WARM_UP)
        times = runs(*_BRIEF if briefly else _FULL)
    low, median, high = statistics.quantiles(times)
    return Timing(0, load_ms, median, high - low, len(times), {})
