"""How long a target took."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """In milliseconds, at the case's first size and draw."""

    convert_ms: float
    load_ms: float  # with the first run, since some runtimes compile only then
    median_ms: float  # of one run after warm-up, with its inputs and outputs copied through Python
    spread_ms: float  # between the quartiles
    runs: int
    nodes_ms: dict[str, float]  # by the runtime's own names, slowest first; empty where it has no profiler
