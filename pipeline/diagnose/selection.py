"""Which results of a run are worth diagnosing."""

from collections.abc import Iterator, Sequence

from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.spec.findings import likely_cause, urgency
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.op_cases import RANDOM_GRAPH
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_FEW = 25


def has_faults_to_find(job: Job, result: Result) -> bool:
    return bool(job.diagnosis and job.diagnosis.faults) and _has_culprits(result)


def has_layers_to_list(job: Job, result: Result) -> bool:
    return bool(job.diagnosis and job.diagnosis.layers) and _reached_its_target(result)


def has_a_fix_to_find(job: Job, result: Result) -> bool:
    return bool(job.diagnosis and job.diagnosis.fix) and can_be_fixed(result)


def can_be_fixed(result: Result) -> bool:
    return result.verdict.needs_a_fix


def needs_diagnosis(job: Job, result: Result) -> bool:
    return has_faults_to_find(job, result) or has_layers_to_list(job, result) or has_a_fix_to_find(job, result)


def still_to_ask(result: Result) -> DiagnosisRequest | None:
    """What a recorded result lacks. An op that passes has no layers worth listing."""
    faults = _has_culprits(result) and not (result.diagnosis and result.diagnosis.complete)
    layers = not result.layers and (faults or (result.op is None and _reached_its_target(result)))
    return DiagnosisRequest(faults=faults, layers=layers) if faults or layers else None


def assigned(wanted: Sequence[tuple[Job, Result]]) -> Iterator[tuple[Job | None, Result]]:
    """Each with the job to diagnose it by, if any, and a note of what it does not get.

    Among many op cases, the most ordinary stands for its like in the layer table and the search for a fix.
    """
    are_many = sum(result.op is not None for _, result in wanted) > _FEW
    examples: dict[object, Result] = {}
    for result in sorted((result for _, result in wanted), key=urgency):
        examples.setdefault(_likeness(result), result)
    for job, result in wanted:
        example = examples[_likeness(result)] if are_many else result
        if example is not result and job.diagnosis and (job.diagnosis.fix or job.diagnosis.layers):
            spared = "search for a fix" if job.diagnosis.fix else "layer table"
            result = result.noted(f"In its run's {spared}, {example.case} stands for it.")
            job = job.model_copy(update={"diagnosis": job.diagnosis.model_copy(update={"fix": False, "layers": False})})
        yield job if needs_diagnosis(job, result) else None, result


def _has_culprits(result: Result) -> bool:
    """When an op case is declined, its message already says all."""
    return result.verdict.is_finding or (result.verdict is Verdict.UNSUPPORTED and result.op is None)


def _reached_its_target(result: Result) -> bool:
    return result.verdict.is_finding or result.verdict in (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)


def _likeness(result: Result) -> object:
    if result.op == RANDOM_GRAPH:  # no two are alike
        return result.case, result.target
    cause = likely_cause(result) if result.verdict.is_finding else result.verdict
    return result.op or (result.case,), result.target, cause, result.known_issue is None
