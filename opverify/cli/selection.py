"""From a command's argument to a suite or a case."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opverify.cli.flags import case_keys, model_case, spelled_flags, tolerance_rules
from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.run.plan import beside, plan_suite, read_target
from opverify.pipeline.spec.cases import Entry
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.op_cases import STANDARD, Sweep, is_of_the_standard
from opverify.pipeline.spec.reading import read_suite, validated
from opverify.pipeline.spec.rules import FROM_FLAGS, ToleranceRule
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.targets.registry import installed_runtimes

_MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".meta", ".onnx", ".ort", ".zip")


def named_suite(name: str) -> Suite:
    """A suite file, a built-in suite, or - for standard input."""
    path = Path(name)
    if name == "-":
        return read_suite(Path("/dev/stdin"), called=Path("suite"))
    if path.suffix.lower() in _MODEL_SUFFIXES or (path / "saved_model.pb").is_file():
        raise InvalidInput(f"{name} is a model, not a suite. Verify it: opverify check {shlex.quote(name)}")
    if path.is_file():
        return read_suite(path)
    from opverify.pipeline.ops.builtin import BUILTIN_SUITES, builtin_suite

    if suite := builtin_suite(name):
        return suite
    if path.exists() or path.suffix:
        return read_suite(path)  # it says what is wrong with the path
    raise InvalidInput(f'"{name}" is neither a file nor a built-in suite. {suggest(name, BUILTIN_SUITES)}')


def model_suite(model: Path, flags: Mapping[str, Any]) -> Suite:
    return Suite(name="check", cases=(model_case(model, flags),))


def op_globs(given: Sequence[str], onnx: bool) -> list[str]:
    return [STANDARD + glob.strip() if onnx and not is_of_the_standard(glob) else glob for glob in given or ["*"]]


def sweep_suite(globs: Sequence[str], cases: int | None, flags: Mapping[str, Any]) -> Suite:
    keys = {"cases": cases, **_keys_of_any_case(flags)}
    return Suite(name="sweep", cases=tuple(validated(Sweep, {"sweep": glob, **keys}, FROM_FLAGS) for glob in globs))


def with_case_flags(suite: Suite, flags: Mapping[str, Any]) -> Suite:
    """--draws and --timeout replace those of every case."""
    keys = _keys_of_any_case(flags)
    validated(Entry, keys, FROM_FLAGS)
    return suite.model_copy(update={"cases": tuple(entry.model_copy(update=keys) for entry in suite.cases)})


def single_suite(case: str, flags: Mapping[str, Any]) -> Suite:
    """`case` is a model, a catalogue case, or an op, which stands for its first case."""
    if Path(case).exists() or "." in case or case.count("/") > 1:
        return model_suite(Path(case), flags)
    if "*" in case or "?" in case:
        raise InvalidInput(f'"{case}" can match several ops. Name one op, or one of its cases.')
    return sweep_suite([case], 1, flags)


def single_job(case: str, suite_file: Path | None, flags: Mapping[str, Any]) -> Job:
    """With a suite file, `case` is the name of a case in it."""
    suite = with_case_flags(read_suite(suite_file), flags) if suite_file else single_suite(case, flags)
    locate = beside(suite_file.parent if suite_file else Path())
    jobs = plan_suite(seeded(suite, flags), locate=locate, default_targets=["xla"]).jobs
    found = [job for job in jobs if job.name == case] if suite_file else jobs
    if not found:
        raise InvalidInput(f'{suite_file} has no case "{case}". {suggest(case, (job.name for job in jobs))}')
    return found[0]


def planned(
    suite: Suite,
    folder: Path,
    flags: Mapping[str, Any],
    stored: Sequence[ToleranceRule],
    defaults: Sequence[str] | Callable[[str], Sequence[str]] = installed_runtimes,
) -> Plan:
    """With the targets and limits of the flags. `defaults` are the targets where nothing names any."""
    return plan_suite(
        suite,
        locate=beside(folder),
        default_targets=defaults,
        chosen_targets=chosen_targets(flags),
        chosen_rules=tolerance_rules(flags),
        stored_rules=stored,
    )


def chosen_targets(flags: Mapping[str, Any]) -> list[TargetSpec]:
    return [read_target(text, beside(Path())) for text in flags["targets"]]


def seeded(suite: Suite, flags: Mapping[str, Any]) -> Suite:
    return suite if flags["seed"] is None else suite.model_copy(update={"seed": flags["seed"]})


def _keys_of_any_case(flags: Mapping[str, Any]) -> dict[str, Any]:
    keys = case_keys(flags)
    if of_a_model := keys.keys() - {"draws", "timeout"}:
        raise InvalidInput(
            f"{spelled_flags(of_a_model)} applies only to a model file. For an op or a case of a suite, "
            "write its key in a suite file."
        )
    return keys
