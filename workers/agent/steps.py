"""What a worker does with a batch, for each step."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.core.errors import InvalidInput, OpverifyError, Unavailable
from opverify.pipeline.run.cargo import Cargo
from opverify.pipeline.run.inspection import inspect_model
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.verify import verify_job
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Job, refuse_user_code
from opverify.pipeline.spec.pairs import results_for
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.targets.registry import build_target
from opverify.workers.agent.canary import pack_canary, unpack_canary
from opverify.workers.agent.devices import NoDevice, OnDevice, answer_slice
from opverify.workers.agent.halves import convert_here, execute_here
from opverify.workers.agent.workspace import Workspace
from opverify.workers.protocol.folders import with_folders_deposited
from opverify.workers.protocol.ledger import InspectionAnswer
from opverify.workers.protocol.parcels import Parcel, Shipment
from opverify.workers.protocol.routing import Step


def carry_out(workspace: Workspace, station: Station) -> Iterator[Result]:
    """The results that this step settles. What it leaves for the next, it gives to `workspace.leave`."""
    return _STEPS[workspace.lease.need.step](workspace, station)


def _verify(workspace: Workspace, station: Station) -> Iterator[Result]:
    for job in workspace.lease.jobs:
        try:
            local = workspace.local(job)
        except (MissingFile, InvalidInput) as error:
            yield from results_for([job], Verdict.of(error.cause), str(error))
        else:
            yield from verify_job(station, local)


def _convert(workspace: Workspace, station: Station) -> Iterator[Result]:
    """For the first time or, where a device has sent its findings back, for the second."""
    lease, path = workspace.lease, workspace.new_file()
    with (
        Parcel(workspace.received(), "r") if lease.parcel else nullcontext() as returned,
        Parcel(path, "w") as parcel,
    ):
        for job in lease.jobs:
            try:
                if returned:
                    cargo = _take(workspace, returned, job)
                    local = workspace.local(job) if cargo.needs_fixed_sizes else workspace.local_targets(job)
                    packed = convert_here(station, local, cargo)
                else:
                    packed = convert_here(station, workspace.local(job))
            except (MissingFile, InvalidInput) as error:
                (packed,) = results_for([job], Verdict.of(error.cause), str(error))
            workspace.stop_if_interrupted()
            if isinstance(packed, Cargo):
                parcel.put(_key(job), Shipment(packed, tuple(workspace.folders)))
            else:
                yield packed
        if not parcel:
            return
        pack_canary(station, lease.jobs[0], parcel)
    workspace.leave(path)


def _execute(workspace: Workspace, station: Station) -> Iterator[Result]:
    """A finding is reported as it stands, and the lab holds it back while its case is converted again."""
    with Parcel(workspace.received(), "r") as parcel, Parcel(path := workspace.new_file(), "w") as returned:
        if canary := unpack_canary(workspace.lease.jobs[0], parcel):
            canary.check(station)
        for job in workspace.lease.jobs:
            taken = _take(workspace, parcel, job)
            cargo, result = execute_here(station, workspace.local_targets(job), taken, workspace.lease.unit)
            if workspace.lease.need.holds_back(result):
                returned.put(_key(job), Shipment(cargo, tuple(workspace.folders)))
            if canary and result.verdict is not Verdict.PASS:  # only a healthy device may say so
                canary.check(station)
            yield result
    if returned:
        workspace.leave(path)


def _take(workspace: Workspace, parcel: Parcel, job: Job) -> Cargo:
    shipment = parcel.get(_key(job), Shipment)
    workspace.folders.update(shipment.folders)
    return shipment.cargo


def _diagnose(workspace: Workspace, station: Station) -> Iterator[Result]:
    from opverify.pipeline.diagnose.diagnosis import diagnose  # a device host lacks what it imports

    lease = workspace.lease
    assert lease.finding
    try:
        job = workspace.local(lease.jobs[0])
        device = partial(OnDevice, workspace, station, job) if lease.need.uses_a_device else None
        result = diagnose(station, job, lease.finding, workspace.folder / "reproducers", workspace.tell, device)
        if not device:
            result = _noting_upgrades(result, station.children.runtime_of(build_target(job.targets[0])).versions)
        yield with_folders_deposited(result, workspace)
    except (MissingFile, NoDevice) as error:
        yield lease.finding.excused(f"It could not be diagnosed. {error}")


def _noting_upgrades(result: Result, versions: Mapping[str, str]) -> Result:
    """A result may be diagnosed long after it was recorded."""
    then = result.environment.versions
    others = ", ".join(f"{package} {now}" for package, now in versions.items() if then.get(package, now) != now)
    return result.noted(f"It was diagnosed with {others}, which is not what gave this result.") if others else result


def _slice(workspace: Workspace, station: Station) -> Iterator[Result]:
    answer_slice(workspace, station)
    yield from ()


def _inspect(workspace: Workspace, station: Station) -> Iterator[Result]:
    try:
        case = workspace.local(workspace.lease.jobs[0]).case
        assert isinstance(case, ModelCase)
        refuse_user_code(case)
        found = station.children.ask_reference(case.format, inspect_model, case, timeout=case.timeout)
        answer = InspectionAnswer(model=found)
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
