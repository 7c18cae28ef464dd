"""What a worker does with a batch, for each step."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import InvalidInput, OpverifyError, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.diagnose.stopwatch import Stopwatch
from opverify.pipeline.run.inspection import inspect_model
from opverify.pipeline.run.prepared import Draw, Variant
from opverify.pipeline.sandbox.sandbox import DeadlinePassed
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.pairs import results_for
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.targets.base import Artifact, BadOutputs, Target
from opverify.pipeline.targets.failures import verdict_for
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.targets.registry import build_target
from opverify.workers.agent.canary import pack_canary, unpack_canary
from opverify.workers.agent.split_stages import SplitStages
from opverify.workers.agent.workspace import Workspace
from opverify.workers.protocol.ledger import InspectionAnswer
from opverify.workers.protocol.parcels import Cargo, Failure, Parcel, Slice
from opverify.workers.protocol.reproducers import with_reproducers_deposited
from opverify.workers.protocol.routing import Step

_SLICE, _ANSWER = ("slice",), ("answer",)
_ERRORS: dict[Verdict, type[OpverifyError]] = {
    Verdict.MISMATCH: BadOutputs,
    Verdict.CRASH: TargetFailure,
    Verdict.TIMEOUT: DeadlinePassed,
    Verdict.UNSUPPORTED: Unsupported,
    Verdict.INVALID: InvalidInput,
}


class NoDevice(Exception):
    """Not an OpverifyError, which the search for faults would take for the slice's own verdict."""


def carry_out(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    """The results that this step settles. What it leaves for the next, it gives to `workspace.leave`."""
    return _STEPS[workspace.lease.need.step](workspace, stages)


def _verify(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    for job in workspace.lease.jobs:
        try:
            local = workspace.local(job)
        except (MissingFile, InvalidInput) as error:
            yield from results_for([job], verdict_for(error), str(error))
        else:
            yield from stages.verify(local)


def _convert(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    path = workspace.new_file()
    with Parcel(path, "w") as parcel:
        for job in workspace.lease.jobs:
            try:
                packed = stages.pack(workspace.local(job))
            except (MissingFile, InvalidInput) as error:
                (packed,) = results_for([job], verdict_for(error), str(error))
            workspace.stop_if_interrupted()
            if isinstance(packed, Cargo):
                parcel.put(_key(job), replace(packed, folder=str(workspace.folder)))
            else:
                yield packed
        if not parcel.items:
            return
        pack_canary(stages, workspace.lease.jobs[0].targets[0], parcel)
    workspace.leave(path)


def _execute(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    with Parcel(workspace.received(), "r") as parcel:
        canary = unpack_canary(workspace.lease.jobs[0].targets[0], parcel)
        if canary:
            canary.check(stages)
        for job in workspace.lease.jobs:
            cargo = parcel.get(_key(job), Cargo)
            workspace.note_folder(cargo.folder)
            result = stages.unpack(workspace.local_targets(job), cargo)
            if canary and result.verdict is not Verdict.PASS:  # only a healthy device may say so
                canary.check(stages)
            yield result


def _diagnose(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    from opverify.pipeline.diagnose.diagnosis import diagnose  # a device host lacks what it imports

    lease = workspace.lease
    assert lease.finding
    try:
        job = workspace.local(lease.jobs[0])
        with stages.executing(partial(_on_a_device, workspace, stages) if lease.need.uses_a_device else None):
            result = diagnose(stages, job, job.targets[0], lease.finding, workspace.folder / "reproducers")
        if not lease.need.uses_a_device:
            result = _noting_upgrades(result, stages.versions(job, build_target(job.targets[0])))
        yield with_reproducers_deposited(result, workspace)
    except (MissingFile, NoDevice) as error:
        yield lease.finding.noted(f"It could not be diagnosed. {error}")


def _noting_upgrades(result: Result, versions: Mapping[str, str]) -> Result:
    """A result may be diagnosed long after it was recorded."""
    then = result.environment.versions
    others = ", ".join(f"{package} {now}" for package, now in versions.items() if then.get(package, now) != now)
    return result.noted(f"It was diagnosed with {others}, which is not what gave this result.") if others else result


def _on_a_device(
    workspace: Workspace, stages: SplitStages, job: Job, target: Target, artifact: Artifact, variant: Variant
) -> Execution:
    only_inputs = Variant(variant.graph, tuple(Draw(draw.label, draw.inputs, {}) for draw in variant.draws))
    timed = isinstance(target, Stopwatch)
    with Parcel(path := workspace.new_file(), "w") as parcel:
        parcel.put(_SLICE, Slice(to_document(job), artifact, only_inputs, timed, secrets.token_hex(8)))
        pack_canary(stages, job.targets[0], parcel)
    if (answered := workspace.ask_a_device(path)) is None:
        raise NoDevice(f"No worker {workspace.lease.need.then(Step.SLICE).wording} that would run its slices.")
    with Parcel(answered, "r") as parcel:
        answer: Execution | Failure = parcel.get(_ANSWER, Execution, Failure)  # type: ignore[assignment]
    if isinstance(answer, Failure):
        raise _ERRORS.get(answer.verdict, Unavailable)(answer.message)
    return answer


def _slice(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    with Parcel(workspace.received(), "r") as parcel:
        asked = parcel.get(_SLICE, Slice)
        job = from_document(Job, asked.job)
        canary = unpack_canary(job.targets[0], parcel)
    target = build_target(job.targets[0])
    answer: Execution | Failure
    try:
        answer = stages.execute_afresh(job, target, asked.artifact, asked.variant, asked.timed)
    except OpverifyError as error:
        answer = Failure(verdict_for(error), str(error))
    if canary:
        canary.check(stages)
    with Parcel(path := workspace.new_file(), "w") as parcel:
        parcel.put(_ANSWER, answer)
    workspace.leave(path)
    yield from ()


def _inspect(workspace: Workspace, stages: SplitStages) -> Iterator[Result]:
    try:
        case = workspace.local(workspace.lease.jobs[0]).case
        assert isinstance(case, ModelCase)
        answer = InspectionAnswer(model=stages.with_tensorflow(inspect_model, case, timeout=case.timeout))
    except Unavailable as outage:
        answer = InspectionAnswer(failure=str(outage))
    except OpverifyError as error:
        answer = InspectionAnswer(problem=str(error))
    workspace.stop_if_interrupted()  # a child that we ended says nothing about the model
    (path := workspace.new_file()).write_text(to_document(workspace.as_the_user_knows_it(answer)))
    workspace.leave(path)
    yield from ()


def _key(job: Job) -> tuple[str, str]:
    return job.name, job.targets[0].text


_STEPS = {
    Step.VERIFY: _verify,
    Step.CONVERT: _convert,
    Step.EXECUTE: _execute,
    Step.DIAGNOSE: _diagnose,
    Step.SLICE: _slice,
    Step.INSPECT: _inspect,
}
