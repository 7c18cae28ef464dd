"""How long a target takes."""

import statistics
import time
from contextlib import closing

from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.targets.base import Artifact, Target
from opverify.pipeline.targets.halves import load

_WARM_UP_RUNS, _WARM_UP_SECONDS = 10, 0.2
_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 7, 1000, 0.5


def time_execution(target: Target, artifact: Artifact, inputs: Tensors, convert_ms: float) -> Timing:
    """Inside a sandbox child."""
    inputs = artifact.with_unfed(inputs)
    start = time.perf_counter()
    loaded = load(target, artifact)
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
        runs(1, _WARM_UP_RUNS, _WARM_UP_SECONDS)
        times = runs(_FEWEST_RUNS, _MOST_RUNS, _SECONDS)
    low, median, high = statistics.quantiles(times)
    nodes = dict(sorted(target.profile(artifact, inputs).items(), key=lambda pair: -pair[1]))
    return Timing(convert_ms, load_ms, median, high - low, len(times), nodes)
