"""Diagnosis: a step of its own, after a result is known."""

from pathlib import Path

from opverify.pipeline.core.errors import OpverifyError
from opverify.pipeline.diagnose.bench import Bench
from opverify.pipeline.diagnose.faults import FaultFinder
from opverify.pipeline.diagnose.layers import with_layers
from opverify.pipeline.diagnose.progress import Progress, Step
from opverify.pipeline.diagnose.selection import has_faults_to_find, has_layers_to_list
from opverify.pipeline.run.stages import Stages
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.targets.registry import build_target


def diagnose(
    stages: Stages, job: Job, spec: TargetSpec, result: Result, folder: Path, progress: Progress = lambda _: None
) -> Result:
    """The result with what `job.diagnosis` asks for. Its verdict never changes, and a failure becomes a note.

    `folder` takes the reproducers, unless the request names another.
    """
    if (request := job.diagnosis) is None:
        return result

    def tell(doing: str, done: float) -> None:
        progress(Step(result.case, result.target, doing, done))

    try:
        # A calibration file is for the model's inputs, which a slice does not have.
        options = {key: value for key, value in spec.options.items() if key != "calibration"}
        target = build_target(spec.model_copy(update={"options": options}))
        if not target.runs_here:
            return result.noted("It cannot be diagnosed: its outputs were computed elsewhere, so no slice can be run.")
        if getattr(target, "model", None):
            return result.noted("It cannot be diagnosed: a converted file cannot be cut. Leave out model= to do so.")
        if options != spec.options:
            result = result.noted("Its slices were calibrated on their own inputs.")
        tell("preparing", 0)
        needs = next(needs for specs, needs in stages.grouped(job) if spec in specs)  # as the run's, which is cached
        prepared = stages.prepare(job, needs.precisions, needs.inputs)
        if has_faults_to_find(job, result):
            bench = Bench(stages, job, spec, target, request.seconds)
            result = FaultFinder(bench, result, (request.folder or folder).absolute(), tell).diagnosed(prepared)
        if has_layers_to_list(job, result):
            result = with_layers(Bench(stages, job, spec, target, request.seconds), prepared, result, tell)
    except OpverifyError as error:
        return result.noted(f"It could not be diagnosed. {error}")
    return result
