"""A case's stages on two hosts: those of a CPU worker, and those of a device."""

from dataclasses import replace

from opverify.pipeline.run.cargo import Cargo, converted, examined, executed, result_of, target_for
from opverify.pipeline.run.sharing import prepared_for_each
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.summary import failed
from opverify.pipeline.run.target_files import target_files
from opverify.pipeline.run.verify import working_on
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result


def convert_here(station: Station, job: Job, earlier: Cargo | None = None) -> Cargo | Result:
    """For a job of one target. It gives the result itself where there is nothing for a device to do."""
    (spec,) = job.targets
    with working_on(station, job):
        cargo = earlier or next(prepared_for_each(station, job))[1]
        if isinstance(cargo, Result):
            return cargo
        try:
            was_settled = cargo.is_settled  # and came back only for its layers
            cargo = examined(station, job, cargo)
            cargo = cargo if was_settled else converted(station, job, spec, cargo)
            if (earlier and not was_settled) or not cargo.is_settled:
                return cargo
            return result_of(job, spec, cargo, cargo.runtime or station.children.runtime_of(target_for(job, spec)))
        except Exception as error:  # noqa: BLE001  (no one result may end a batch)
            return failed(job, spec, error, "convert")


def execute_here(station: Station, job: Job, cargo: Cargo, unit: str | None = None) -> tuple[Cargo, Result]:
    """The result is how the case stands, even if a finding is still to be converted again."""
    (spec,) = job.targets
    with working_on(station, job):
        try:
            cargo = executed(station.executor(target := target_for(job, spec)), job, spec, cargo)
            runtime = replace(station.children.runtime_of(target), unit=unit)
            cargo = replace(cargo, files={**cargo.files, **target_files(spec)}, runtime=runtime)
            return cargo, result_of(job, spec, cargo, runtime)
        except Exception as error:  # noqa: BLE001
            return cargo, failed(job, spec, error, "judge")
