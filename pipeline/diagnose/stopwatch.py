"""Time one layer inside the ordinary execute half. Like any execute half, it needs only NumPy."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.targets.base import Artifact, Loaded, Target

MILLISECONDS = "ms"

_MOST_RUNS, _SECONDS = 50, 0.05


class Stopwatch:
    """It stands in for a target, and its one output is the median time of a warm run."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)

    def load(self, artifact: Artifact) -> Loaded:
        loaded = self._target.load(artifact)

        def run(inputs: Tensors) -> Tensors:
            loaded.run(inputs)
            times: list[float] = []
            while len(times) < _MOST_RUNS and sum(times) < _SECONDS:
                start = time.perf_counter()
                loaded.run(inputs)
                times.append(time.perf_counter() - start)
            return {MILLISECONDS: np.asarray(np.median(times) * 1000)}

        return replace(loaded, run=run)
