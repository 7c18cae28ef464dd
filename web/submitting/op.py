"""The form for one case of an op."""

import shlex
from contextlib import suppress
from pathlib import PurePath
from textwrap import shorten
from zipfile import BadZipFile, ZipFile

from werkzeug.datastructures import MultiDict

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.source_formats import TENSORFLOW
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.identity import content_digest
from opverify.pipeline.ops.index import find_op
from opverify.pipeline.ops.names import refuse_unknown_op
from opverify.pipeline.report.commands import command_for
from opverify.pipeline.spec.cases import Entry
from opverify.pipeline.spec.hints import value_text
from opverify.pipeline.spec.op_cases import OpCase, Sweep
from opverify.pipeline.spec.shapes import bracketed
from opverify.pipeline.spec.suites import Suite
from opverify.web.submitting.form import as_in_a_suite, checked
from opverify.web.submitting.inputs import hints_of, rows_of, typed_rows, with_fed_values
from opverify.web.submitting.submission import Submission

_LONGEST_BRIEF = 120


class OpSubmission(Submission):
    format = TENSORFLOW
    FILES = ("inputs", "expected")

    def read(self) -> Suite | None:
        form, self.rows = self.form, typed_rows(self.form)
        least: dict[str, object] = {"op": form.text("op")}
        with form.field("op"):
            if form.text("op"):
                refuse_unknown_op(form.text("op"))
        if not any(row.has_hints for row in self.rows):
            form.errors[""] = "Give the op's arguments their shapes or values."
        files = {key: upload.reference for key in self.FILES if (upload := form.file_or_folder(key))}
        given = (
            with_fed_values(hints_of(self.rows, self.lab.store, form.file_or_folder("inputs")))
            | files
            | {"attrs": self._attributes(), "outputs": form.names("outputs")}
        )
        self._refuse_data_twice()
        with form.field(""):
            checked(OpCase, least)
            given |= form.checked_fields(OpCase, least, "dtype", "gradient", "name", "draws", "timeout")
            case = checked(OpCase, least | given)
            return Suite(name=case.op, cases=(_in_the_catalogue(case) or case,))
        return None

    def command_for(self, suite: Suite) -> str:
        if isinstance(entry := suite.cases[0], Sweep):
            return shlex.join(["opverify", "sweep", "--op", entry.sweep])
        assert isinstance(entry, OpCase)
        return command_for(entry, suite)

    def _refuse_data_twice(self) -> None:
        """An example comes with generated data, which is easy to overlook when a file is added."""
        if (file := self.form.upload("inputs")) is None:
            return
        fed = [row for row in self.rows if row.shape and not row.value]
        names = [row.name for row in fed] * (len(fed) == 1)
        with suppress(OSError, BadZipFile), ZipFile(self.lab.store.artifacts.path_of(file.digest)) as archive:
            names = [PurePath(name).stem for name in archive.namelist()] if file.name.endswith(".npz") else []
        for row in (row for row in fed if row.data and row.name in names):
            row.errors.setdefault("data", f'The file gives "{row.name}" its values. Clear this, or take the file away.')

    def _attributes(self) -> dict[str, object]:
        attrs: dict[str, object] = {}
        for line in self.form.lines("attrs"):
            with self.form.field("attrs"):
                name, _, value = (part.strip() for part in line.partition("="))
                if not name or not value:
                    raise InvalidInput(f'Write "{line}" as NAME=VALUE, for example padding=SAME')
                if name in attrs:
                    raise InvalidInput(f'"{name}" is given twice. Keep one.')
                attrs[name] = as_in_a_suite(value)
        return attrs


def filled_in(case: OpCase) -> MultiDict[str, str]:
    """The form of one of the catalogue's cases."""
    op = find_op(case.op)
    typed = MultiDict({"op": case.op, "dtype": case.dtype or "", "gradient": "true" * case.gradient})
    typed["attrs"] = "\n".join(f"{name}={value_text(value)}" for name, value in case.attrs.items())
    typed["outputs"] = ", ".join(case.outputs)
    for number, row in enumerate(rows_of(case, op.arguments.split() if op else ())):
        typed.update({f"input-{number}-{key}": text for key, text in vars(row).items() if isinstance(text, str)})
    return typed


def in_brief(case: OpCase) -> str:
    """For a list to pick from."""
    tensors = (f"{name} {bracketed(shape)}" for name, shape in case.input_shapes.items())
    settings = (f"{name}={value_text(value)}" for name, value in (case.values | case.attrs).items())
    kind = f"{case.dtype}, {case.profile}{', gradient' * case.gradient}"
    return shorten(f"{kind}: {' '.join([*tensors, *settings])}", _LONGEST_BRIEF, placeholder="…")


def _in_the_catalogue(case: OpCase) -> Sweep | None:
    """An example that is left as it is keeps its name, and with that its data and its history."""
    if case.name or case.model_fields_set & Entry.model_fields.keys() or (op := find_op(case.op)) is None:
        return None
    digest = content_digest(case)
    return next((Sweep(sweep=str(each.name)) for each in cases_of(op) if content_digest(each) == digest), None)
