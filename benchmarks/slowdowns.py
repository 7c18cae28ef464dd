"""False and missed slowdowns, on simulated timings that go through the tracker as real ones do.

python -m benchmarks.slowdowns [SERIES]
"""

import random
import sys
from dataclasses import dataclass

from opverify.pipeline.history.peers import DEPTH
from opverify.pipeline.history.series import Point
from opverify.pipeline.history.tracking import Sighting, Tracker
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.kinds import RegressionState

NIGHTS = 100
STEP = 1.3


@dataclass(frozen=True)
class Noise:
    deviation: float  # of the logarithm
    busy: float = 0  # the share of timings that something else on the machine makes 1.2 to 3 times as long

    def draw(self, chance: random.Random) -> float:
        disturbed = chance.uniform(1.2, 3) if chance.random() < self.busy else 1
        return chance.lognormvariate(0, self.deviation) * disturbed


NOISES = {
    "1%": Noise(0.01),
    "3%": Noise(0.03),
    "5%": Noise(0.05),
    "10%": Noise(0.1),
    "3%, with busy nights": Noise(0.03, busy=0.02),
}


def first_alarm(noise: Noise, true_times: list[float], chance: random.Random) -> int | None:
    """The first night on which a slowdown is suspected and its re-run agrees."""
    points: list[Point] = []
    for night, true_time in enumerate(true_times):
        point = Point(night, night, "series", Verdict.PASS, "target", median_ms=true_time * noise.draw(chance))
        for event in Tracker([], trust_repeats=False).add(point, points[-DEPTH:]):
            assert isinstance(event, Sighting)
            assert event.regression.state is RegressionState.SUSPECTED
            if event.regression.flip.shows_in(point._replace(median_ms=true_time * noise.draw(chance))):
                return night
        points.append(point)
    return None


def false_alarm_share(noise: Noise, series: int) -> float:
    chance = random.Random(0)
    return sum(first_alarm(noise, [1] * NIGHTS, chance) is not None for _ in range(series)) / series


def share_caught_in_two_nights(noise: Noise, series: int) -> float:
    """The step comes after 10 to 40 nights."""
    chance = random.Random(1)
    quiet_nights = [chance.randint(10, 40) for _ in range(series)]
    return sum(first_alarm(noise, [1] * n + [STEP] * 2, chance) in (n, n + 1) for n in quiet_nights) / series


def main() -> None:
    series = int(sys.argv[1]) if sys.argv[1:] else 2000
    for name, noise in NOISES.items():
        false, caught = false_alarm_share(noise, series), share_caught_in_two_nights(noise, series)
        print(f"noise {name:22} false alarm in {false:6.2%} of series; step caught in {caught:7.2%}")


if __name__ == "__main__":
    main()
