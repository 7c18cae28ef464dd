"""What the three forms share: the targets, where they run, and the way from a suite to a run."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from opverify.pipeline.core.errors import some_of
from opverify.pipeline.run.plan import read_target
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import parse_target, spelled
from opverify.pipeline.store.references import without_hashes
from opverify.pipeline.store.uploads import locate_upload
from opverify.pipeline.targets.registry import may_take
from opverify.web.run_options import RunOptions
from opverify.web.submitting.form import Form
from opverify.web.submitting.inputs import Row
from opverify.workers.protocol.routing import ANY_DEVICE
from opverify.workers.queue.batches import submit_run
from opverify.workers.queue.planning import plan_for_the_lab
from opverify.workers.queue.roster import list_workers
from opverify.workers.server.lab import Lab

_ANY_SUITE: dict[str, object] = {"cases": [{"sweep": "*"}]}


class Submission(ABC):
    """Making one reads the form. Its errors are then in its rows and in the form, under "" if of no one field."""

    FILES: tuple[str, ...] = ()
    LISTS_OF_FILES: tuple[str, ...] = ()
    NEEDS_TARGETS = True

    format: str | None = None  # of the source, once that is known

    def __init__(self, form: Form, lab: Lab) -> None:
        self.form, self.lab = form, lab
        self.rows: list[Row] = []
        self._suite = self.read()
        self._changes = form.checked_fields(Suite, _ANY_SUITE, "seed", "timing")
        asked = form.checked_fields(RunOptions, {}, "device", "label", "diagnose", "fix")
        self._asked = RunOptions.model_validate(asked)
        if self._targets:
            self._changes["targets"] = self._targets
            self._refuse_what_its_device_lacks()

    @abstractmethod
    def read(self) -> Suite | None:
        """None if a field is wrong."""

    @abstractmethod
    def command_for(self, suite: Suite) -> str:
        """Without the flags that every kind of run has."""

    def run_name(self, suite: Suite) -> str:
        return suite.name or "suite"

    def attached(self, path: Path) -> Path:
        """The upload that a path of the suite stands for."""
        return path

    def may_go_to(self, target: str) -> bool:
        return self.format is None or may_take(target, self.format)

    @property
    def problems(self) -> list[str]:
        return [*self.form.errors.values(), *(error for row in self.rows for error in row.errors.values())]

    def command(self, server: str) -> str | None:
        if self._suite is None or self.problems:
            return None
        return f"{self.command_for(self._suite)} {shlex.join([*self._flags(), '--server', server])}"

    def start(self, user: str) -> int | None:
        """The new run's number, or None if a field is wrong."""
        if self._suite is None or self.problems:
            return None
        with self.form.field(""):
            suite = self._suite.model_copy(update=self._changes)
            plan = plan_for_the_lab(self.lab.store, suite, self._asked.placement, self.attached)
            plan = plan.with_diagnosis(self._asked.diagnosis).model_copy(update={"name": self.run_name(self._suite)})
            run_id = submit_run(self.lab.store, plan, user, self._asked.urgency, self._asked.placement)
            self.lab.wake()
            return run_id
        return None

    @cached_property
    def _targets(self) -> tuple[str, ...]:
        picked = []
        for text in self.form.typed.getlist("target"):
            if not self.may_go_to(text):  # it was ticked before the file was chosen
                continue
            with self.form.field("target"):
                picked.append(self._allowed(self._with_options(text)))
        for text in self.form.lines("more_targets"):
            with self.form.field("more_targets"):
                picked.append(self._allowed(text))
        if self.NEEDS_TARGETS and not picked and "more_targets" not in self.form.errors:
            self.form.errors.setdefault("target", "Pick at least one target.")
        return tuple(dict.fromkeys(picked))

    def _refuse_what_its_device_lacks(self) -> None:
        """A device that is away may come back with any target, so the run then waits for it."""
        device, label = self._asked.device, self._asked.label
        known = [member.profile for member in list_workers(self.lab.store)] if device or label else []
        there = list(filter(self._asked.placement.admits, known))
        if there and (lacking := [text for text in self._targets if not any(each.can_run(text) for each in there)]):
            where = f'"{device}"' if device not in (None, ANY_DEVICE) else "The place that you chose"
            problem = f"{where} does not serve {some_of(map(without_hashes, lacking))}. Untick that, or choose another."
            self.form.errors.setdefault("device" if device else "label", problem)

    def _allowed(self, text: str) -> str:
        return read_target(text, lambda path: locate_upload(self.lab.store, self.attached(path)), trusted=False).text

    def _with_options(self, text: str) -> str:
        options = (key.rpartition(" ") for key in self.form.typed if self.form.text(key))
        chosen = {name: self.form.text(f"{of} {name}") for of, _, name in options if of == f"option {text}"}
        return spelled(text.partition(":")[0], parse_target(text).options | chosen)

    def _flags(self) -> Iterator[str]:
        for target in self._targets:
            yield from ("--target", without_hashes(target))
        valued = {"--seed": self._changes.get("seed"), "--device": self._asked.device, "--label": self._asked.label}
        for flag, value in valued.items():
            if value is not None:
                yield from (flag, str(value))
        if self._changes.get("timing"):
            yield "--timing"
        if self._asked.diagnose:
            yield "--diagnose"
        if self._asked.fix:
            yield from ("--fix", "fixes")
