"""How many graphs to verify before their results steer the next ones."""

import math

EXPLORE = "explore"  # the name of each round's run
TIMEOUT = 30  # short, since a hang is waited for many times while it is reduced
_FIRST, _MOST = 12, 250
_FEWEST = 4  # that are worth a round of their own


def round_size(done: int, elapsed: float, graphs: int | None, seconds: float | None) -> int:
    """0 once either limit is reached. Rounds grow, since there is less and less to learn."""
    size = min(max(_FIRST, done // 2), _MOST, graphs - done if graphs else _MOST)
    if not seconds:
        return size
    if not done:
        return min(size, math.ceil(seconds))
    in_time = int((seconds - elapsed) * done / elapsed)
    return min(size, in_time) if in_time >= _FEWEST else 0
