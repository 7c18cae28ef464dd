"""Score the budget and the peers' fixed tolerances on the same outputs."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.verdict_study.faults import planted
from benchmarks.verdict_study.subjects import Subject, single_ops, whole_models
from opverify.pipeline.core.errors import Failure
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import compare
from opverify.pipeline.run.cargo import order_for
from opverify.pipeline.run.stages import convert, prepare
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.targets.registry import RUNTIMES, build_target
from tests.support.verifying import job_of

BUDGET = "opverify's budget"
PEERS = {
    "MNN: 1% of the largest value": lambda e, a: np.abs(a - e).max() <= 0.01 * np.abs(e).max(),
    "AKG: atol 0.1": lambda e, a: np.allclose(a, e, rtol=0, atol=0.1),
    "NNSmith: rtol 1e-2, atol 1e-3": lambda e, a: np.allclose(a, e, rtol=1e-2, atol=1e-3),
    "OpenVINO: 1e-4": lambda e, a: np.allclose(a, e, rtol=1e-4, atol=1e-4),
    "Polygraphy: 1e-5": lambda e, a: np.allclose(a, e, rtol=1e-5, atol=1e-5),
}


@dataclass(frozen=True)
class Score:
    subject: Subject
    source: str  # the kind of fault, or the runtime
    node: str | None  # None for an honest result
    units: float
    largest_error: float  # as a share of the largest value
    flagged_by: set[str]


def score(subject: Subject, source: str, node: str | None, expectation: Expectation, actual: np.ndarray) -> Score:
    expected, judged = expectation.values, compare(expectation, actual)
    flagged = {name for name, passes in PEERS.items() if actual.shape != expected.shape or not passes(expected, actual)}
    if judged.verdict.is_finding or (node is None and judged.verdict != "pass"):
        flagged.add(BUDGET)
    if judged.metrics is None:
        return Score(subject, source, node, np.inf, np.inf, flagged)
    share = judged.metrics.max_absolute / np.abs(expected).max()
    return Score(subject, source, node, judged.metrics.units, share, flagged)


def study(station: Station, subject: Subject, seed: int, with_faults: bool) -> Iterator[Score]:
    job = job_of({"name": subject.name, "draws": 1, **subject.case}, RUNTIMES, seed=seed)
    (variant,) = prepare(station, job).variants
    (draw,) = variant.draws
    (expectation,) = draw.expectations["float32"]
    for spec in (spec for spec in job.targets if spec.name not in subject.not_honest):
        target = build_target(spec)
        conversion, _ = convert(station, job, target, variant)
        if not isinstance(conversion.answer, Failure):  # with no output, there is nothing for any rule to judge
            for outputs in station.executor(target)(order_for(job, variant, conversion))[0].outputs:
                yield score(subject, spec.name, None, expectation, outputs[expectation.name])
    for kind, node, outputs in planted(variant.graph, draw.inputs, np.random.default_rng(seed)) if with_faults else ():
        if not np.array_equal(outputs[expectation.name], expectation.values):  # else it never reached the output
            yield score(subject, kind, node, expectation, outputs[expectation.name])


def report(scores: list[Score]) -> None:
    honest = [each for each in scores if each.node is None]
    faults = [each for each in scores if each.node is not None]
    in_ops, in_models = ([each for each in faults if each.subject.is_model is wanted] for wanted in (False, True))
    print(f"{len(faults)} faults of {len({each.source for each in faults})} kinds; {len(honest)} honest results\n")
    print(f"| Rule | Caught in ops ({len(in_ops)}) | In models ({len(in_models)}) | In all | False alarms |")
    print("|---|---|---|---|---|")
    for rule in (*PEERS, BUDGET):
        ops, models, alarms = (sum(rule in each.flagged_by for each in group) for group in (in_ops, in_models, honest))
        caught = (ops + models) / len(faults)
        print(f"| {rule} | {ops} | {models} | {caught:.1%} | {alarms} ({alarms / len(honest):.1%}) |")
    quantiles = np.quantile([each.units for each in honest], [0.5, 0.99, 1])
    print("\nHonest results in units: median {:.1f}, 99th percentile {:.1f}, largest {:.1f}".format(*quantiles))
    misses = [each for each in faults if BUDGET not in each.flagged_by]
    print("Misses by kind:", dict(Counter(each.source for each in misses)))
    for label, wrong in (("missed", misses), ("false alarm", [each for each in honest if BUDGET in each.flagged_by])):
        for each in wrong:
            others = len(each.flagged_by - {BUDGET})
            print(
                f"{label}: {each.subject.name}, {each.source} {each.node or ''}: {each.units:.1f} units, "
                f"{each.largest_error:.1e} of the largest value, flagged by {others} peers"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000, help="the first of the seeds")
    parser.add_argument("--rounds", type=int, default=7, help="how many seeds; faults in single ops take the first two")
    arguments = parser.parse_args()
    scores = []
    with tempfile.TemporaryDirectory() as scratch, Verifier(Settings(home=scratch, cache_gb=0), slots=1) as verifier:
        for number in range(arguments.rounds):
            seed = arguments.seed + number
            for subject in (*single_ops(Path(scratch), seed), *whole_models(Path(scratch), seed)):
                scores += study(verifier.stations[0], subject, seed, subject.is_model or number < 2)
    report(scores)


if __name__ == "__main__":
    main()
