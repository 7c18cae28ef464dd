"""Outputs that the user expects. They are held against TensorFlow's, so that a stale file is caught."""

from collections.abc import Sequence
from pathlib import Path

from opverify.pipeline.data.samples import Sample, read_samples
from opverify.pipeline.errors import InvalidInput, suggest
from opverify.pipeline.graphs.frozen import Port
from opverify.pipeline.judge.expectation import Expectation, Tolerance
from opverify.pipeline.judge.judge import compare
from opverify.pipeline.spec.jobs import Job

_SIX_DIGITS = Tolerance("the six digits of a text file", atol=1e-6, rtol=1e-5)


def read_golden(path: Path, outputs: Sequence[Port], count: int) -> list[Sample]:
    samples = read_samples(path, outputs, "output")
    if len(samples) != count:
        raise InvalidInput(
            f"{path} holds the outputs of {len(samples)} run(s), but the case makes {count}. "
            "Give the inputs that they belong to with --inputs."
        )
    return samples


def check_golden(job: Job, source: str, golden: Sample, expectations: Sequence[Expectation]) -> None:
    names = [expectation.name for expectation in expectations]
    strays = sorted(golden.tensors.keys() - names)
    # Who picks some of the outputs may have saved more.
    if golden.tensors.keys().isdisjoint(names) or (strays and not getattr(job.case, "outputs", ())):
        stray = next(iter(strays), "")
        raise InvalidInput(f'{source} has "{stray}", which is not an output of the model. {suggest(stray, names)}')
    for expectation in (each for each in expectations if each.name in golden.tensors):
        values = golden.tensors[expectation.name]
        judged = compare(expectation, values, job.tolerance_for(expectation, None))
        if judged.verdict.is_finding and golden.rounded:
            judged = compare(expectation, values, _SIX_DIGITS)
        if judged.verdict.is_finding:
            difference = judged.message.replace("expected", "TensorFlow gives").replace("got", "against")
            raise InvalidInput(
                f"The expected outputs of {source} disagree with TensorFlow's, so they are stale or for other "
                f"inputs. {expectation.name}: {difference}"
            )
