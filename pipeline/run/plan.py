"""The plan stage: from a suite to jobs. Whatever can be refused before anything runs is refused here."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.limits import SUITE_CASES
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.jobs import Case, Job, Plan, Planned, refuse_user_code
from opverify.pipeline.spec.op_cases import OpCase, Sweep
from opverify.pipeline.spec.packed import Packed
from opverify.pipeline.spec.rules import FROM_FLAGS, ToleranceRule
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import TargetSpec, parse_target
from opverify.pipeline.targets.registry import (
    canonical_spec,
    installed_runtimes,
    options_of,
    refuse_unless_allowed,
)

Locate = Callable[[Path], Path]
M = TypeVar("M", bound=BaseModel)


def plan_suite(
    suite: Suite,
    *,
    locate: Locate,
    default_targets: Sequence[str] | Callable[[str], Sequence[str]] = installed_runtimes,
    chosen_targets: Sequence[TargetSpec] = (),
    chosen_rules: Sequence[ToleranceRule] = (),
    stored_rules: Sequence[ToleranceRule] = (),
    trusted: bool = True,
    read: Callable[[str, Locate, bool], TargetSpec] | None = None,
    format_in: Callable[[Case], str] = lambda case: case.format,
) -> Plan:
    """Every path goes through `locate`, which returns what the job should hold or raises InvalidInput.

    A case runs on its own targets, or else the chosen ones, or else the suite's, or else its format's default ones.
    `read` takes the place of `read_target`, and `format_in` tells the format of a case that has been located.
    """
    name = suite.name or "suite"
    read_once = cache(lambda text: (read or read_target)(text, locate, trusted))
    defaults_for = cache(default_targets) if callable(default_targets) else lambda _: default_targets
    planned, named, names = list[Planned](), set[str](), _Names()
    shared_targets: dict[tuple[object, ...], tuple[TargetSpec, ...]] = {}
    suite_rules = (*_from("the suite", suite.tolerances), *stored_rules)
    for case in _cases(suite):
        if not trusted:
            refuse_user_code(case)
        format = format_in(found := located(case, locate))
        asked = case.targets or suite.targets
        if chosen_targets and not case.targets:
            targets = {spec.text: spec for spec in chosen_targets}
        else:
            targets = {text: read_once(text) for text in asked or defaults_for(format)}
        if not targets:
            raise InvalidInput("No target is named and no runtime is installed. Name one with --target.")
        named.update(targets if asked or chosen_targets else ())
        case_id = _case_id(name, case_name := names.unique(case), case, suite.seed)
        specs = shared_targets.setdefault((bool(case.targets), *targets), tuple(targets.values()))
        planned.append(Planned(case_name, specs, case_id, format, Packed.of(found)))
        if len(planned) > SUITE_CASES:
            raise InvalidInput(f"The suite expands to more than the limit of {SUITE_CASES:,} cases.")

    def job_of(each: Planned) -> Job:
        case = each.case.unpacked()
        return Job(
            name=each.name,
            case_id=each.case_id,
            case=case,
            format=each.format,
            targets=each.targets,
            seed=suite.seed,
            tolerances=(*chosen_rules, *_from("the case", case.tolerances), *suite_rules),
            known_issues=(*case.known_issues, *suite.known_issues),
            timing=suite.timing,
            trusted=trusted,
        )

    return Plan.model_construct(name=name, jobs=Lazy(job_of, planned), named_targets=frozenset(named))


def relocated(job: Job, locate: Locate) -> Job:
    targets = tuple(_located_target(target, locate) for target in job.targets)
    return job.model_copy(update={"case": located(job.case, locate), "targets": targets})


def paths_of(case: Case) -> list[Path]:
    found: list[Path] = []

    def note(path: Path) -> Path:
        found.append(path)
        return path

    located(case, note)
    return found


def beside(folder: Path) -> Locate:
    """For files on this machine, named relative to a folder."""

    def locate(path: Path) -> Path:
        found = (folder / path.expanduser()).absolute()
        if found.exists() or Path(f"{found}.index").exists():  # a checkpoint is known by a prefix
            return found
        neighbours = [entry.name for entry in found.parent.iterdir()] if found.parent.is_dir() else []
        hint = suggest(found.name, neighbours)
        raise InvalidInput(f"{folder / path} does not exist. {hint if hint.endswith('?') else ''}".strip())

    return locate


def _cases(suite: Suite) -> Iterator[Case]:
    swept = set()
    for entry in suite.cases:
        if isinstance(entry, ModelCase | FunctionCase):
            yield entry
            continue
        from opverify.pipeline.ops.catalogue import expand, name_for  # a run of models need not load the catalogue

        named = (
            entry.model_copy(update={"sweep": name_for(entry.sweep, suite.seed)}) if isinstance(entry, Sweep) else entry
        )
        for case in expand(named):
            if isinstance(entry, Sweep):  # globs may overlap
                if (key := (case.name, case.targets)) in swept:
                    continue
                swept.add(key)
            yield case


def model_case_id(suite: str, name: str) -> str:
    """By name, so that a retrained model keeps its history."""
    return hashlib.sha256(repr((suite, name)).encode()).hexdigest()[:32]


def _case_id(suite: str, name: str, case: Case, seed: int) -> str:
    if not isinstance(case, OpCase):
        return model_case_id(suite, name)
    from opverify.pipeline.ops.identity import case_id

    return case_id(case, seed)


class _Names:
    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()
        self._chosen_by_the_user: set[str] = set()

    def unique(self, case: Case) -> str:
        """A name that comes twice by default is numbered; one that the user gave twice is a mistake."""
        name = case.name or _default_name(case)
        if case.name and not isinstance(case, OpCase):
            if name in self._chosen_by_the_user:
                raise InvalidInput(f'Two cases are named "{name}". Results are known by their name, so change one.')
            self._chosen_by_the_user.add(name)
        self._taken[name] += 1
        while (count := self._taken[name]) > 1 and f"{name} ({count})" in self._taken:
            self._taken[name] += 1
        if count > 1:
            name = f"{name} ({count})"
            self._taken[name] = 1
        return name


def _default_name(case: Case) -> str:
    if isinstance(case, ModelCase):
        return case.model.absolute().name
    return case.op if isinstance(case, OpCase) else case.function.name


def _from(origin: str, rules: Sequence[ToleranceRule]) -> list[ToleranceRule]:
    """A suite cannot pose as a stored rule. It carries a client's flags to a server, though."""
    return [rule if rule.origin == FROM_FLAGS else rule.model_copy(update={"origin": origin}) for rule in rules]


def read_target(text: str, locate: Locate, trusted: bool = True) -> TargetSpec:
    spec = parse_target(text)
    if not trusted:
        refuse_unless_allowed(spec)
    return _located_target(spec.model_copy(update={"canonical": canonical_spec(spec)}), locate)


def _located_target(spec: TargetSpec, locate: Locate) -> TargetSpec:
    options = options_of(spec.name) if spec.options else {}
    located = {
        key: str(locate(Path(text))) for key, text in spec.options.items() if key in options and options[key].is_path
    }
    return spec.model_copy(update={"options": spec.options | located}) if located else spec


def located(model: M, locate: Locate) -> M:
    changed: dict[str, object] = {}
    for key in model.model_fields_set:
        value = getattr(model, key)
        if isinstance(value, Path):
            changed[key] = locate(value)
        elif isinstance(value, tuple) and any(isinstance(item, Path) for item in value):
            changed[key] = tuple(map(locate, value))
        elif isinstance(value, BaseModel):
            changed[key] = located(value, locate)
        elif isinstance(value, dict) and any(isinstance(item, BaseModel) for item in value.values()):
            changed[key] = {name: located(item, locate) for name, item in value.items()}
    return model.model_copy(update=changed) if changed else model
