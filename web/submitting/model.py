"""The form for one model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from opverify.pipeline.core.errors import suggest
from opverify.pipeline.core.tensors import plain_name
from opverify.pipeline.core.wildcards import starred
from opverify.pipeline.report.commands import CHECK, command_for
from opverify.pipeline.spec.cases import EVERY_SIGNATURE, ModelCase
from opverify.pipeline.spec.shapes import ANY_RANK, format_shape
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.uploads import format_of_upload
from opverify.web.submitting.carry import Carried, typed_carry
from opverify.web.submitting.form import checked
from opverify.web.submitting.inputs import hints_of, rows_for_a_model, typed_rows
from opverify.web.submitting.submission import Submission
from opverify.workers.queue.inspections import ModelInspection, ask_for_inspection, inspection_of

_WITHOUT_SHAPES = (".bin", ".raw", ".txt", ".png", ".jpg", ".jpeg")


class ModelSubmission(Submission):
    FILES = ("model", "inputs", "expected", "labels", "classes")

    inspection: ModelInspection | None = None
    carry: list[Carried]
    _questions: tuple[ModelCase, ...] = ()

    def read(self) -> Suite | None:
        form, self.rows, self.carry = self.form, typed_rows(self.form), typed_carry(self.form)
        if (model := form.upload("model")) is None:
            form.errors.setdefault("model", "Choose a model file.")
            return None
        self.format = format_of_upload(self.lab.store, model)
        least: dict[str, object] = {"model": model.reference}
        bare = least | self._signature(least) | {"outputs": form.names("outputs")}
        rest = form.checked_fields(ModelCase, least, "name", "draws", "timeout", "steps", "rows")
        rest |= {key: upload.reference for key in self.FILES[1:] if (upload := form.file_or_folder(key))}
        rest["carry"] = {each.output: each.input for each in self.carry if not each.errors}
        with form.field(""):
            self._questions = (checked(ModelCase, bare),)
            self._show(inspection_of(self.lab.store, self._questions[0]))
            hints = hints_of(self.rows, self.lab.store, form.file_or_folder("inputs"))
            self._questions += (checked(ModelCase, bare | hints),)
            self._check_ranks(hints.get("input_shapes", {}))
            self._insist_on_hints()
            self._check_carry()
            return Suite(name=CHECK, cases=(checked(ModelCase, bare | hints | rest),))
        return None

    @property
    def problems(self) -> list[str]:
        return [*super().problems, *(error for row in self.carry for error in row.errors.values())]

    def inspect(self, user: str) -> None:
        """A model is opened as it is, so that typing costs no worker's time, and with its hints only if that fails."""
        for question in self._questions:
            self._show(found := ask_for_inspection(self.lab.store, question, user))
            if not found.problem and not (found.model and found.model.obstacles):
                break
        self.lab.wake()

    def command_for(self, suite: Suite) -> str:
        return command_for(self._case(suite), suite)

    def run_name(self, suite: Suite) -> str:
        return self._case(suite).name or Path(self._case(suite).model.name).stem

    def _signature(self, least: dict[str, object]) -> dict[str, object]:
        if not self.form.text("every_signature"):
            return self.form.checked_fields(ModelCase, least, "signature")
        if self.form.text("signature") not in ("", EVERY_SIGNATURE):
            self.form.errors["signature"] = "All signatures are ticked too. Keep one of the two."
        return {"signature": EVERY_SIGNATURE}

    def _check_carry(self) -> None:
        """Any inner tensor may be carried, and only the run can tell those. An input is one of the table's."""
        if not (self.inspection and self.inspection.model):
            return
        names = [plain_name(row.name) for row in self.rows]
        for row in self.carry:
            if not any(_may_mean(row.input, name) for name in names):
                row.errors.setdefault("input", f'The model has no input "{row.input}". {suggest(row.input, names)}')

    def _show(self, inspection: ModelInspection | None) -> None:
        self.inspection = inspection
        if inspection and inspection.model:
            self.rows = rows_for_a_model(self.rows, inspection.model.inputs)

    def _check_ranks(self, shapes: Mapping[str, Sequence[object]]) -> None:
        for row in self.rows:
            typed, own = shapes.get(plain_name(row.name), (ANY_RANK,)), row.found and row.found.shape
            if own and tuple(typed) != (ANY_RANK,) and len(typed) != len(own):
                row.errors["shape"] = f'"{row.name}" has {len(own)} axes in the model: {format_shape(own)}.'

    def _insist_on_hints(self) -> None:
        """Unless the graph is cut elsewhere or a file gives the shapes, the run could only be `invalid`."""
        file = self.form.upload("inputs")
        if (file and Path(file.name).suffix.lower() not in _WITHOUT_SHAPES) or any(
            row.has_hints and not row.found for row in self.rows
        ):
            return
        for row in self.rows:
            lacks = row.found.lacks if row.found else None
            if lacks and not (getattr(row, lacks) or row.value or (lacks == "value" and (row.data or file))):
                row.errors[lacks] = f'Give "{row.name}" a {lacks}: the model does not say.'

    @staticmethod
    def _case(suite: Suite) -> ModelCase:
        case = suite.cases[0]
        assert isinstance(case, ModelCase)
        return case


def _may_mean(typed: str, listed: str) -> bool:
    """Either may have a signature before it, as `decode/x` or the tensor `decode_x` has."""
    if "*" in typed and starred(typed, [listed]):
        return True
    return typed == listed or typed.endswith((f"/{listed}", f"_{listed}")) or listed.endswith(f"/{typed}")
