"""The table of a case's inputs: a row of hints for each."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import plain_name
from opverify.pipeline.run.inspection import TensorInfo
from opverify.pipeline.run.plan import located
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.hints import data_text, naming_the_inputs, read_data, value_text
from opverify.pipeline.spec.op_cases import OpCase, known_dtype
from opverify.pipeline.spec.shapes import format_shape, parse_shape
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.references import Upload
from opverify.pipeline.store.uploads import locate_upload
from opverify.web.submitting.form import Form, as_in_a_suite, checked

_HINTS = {"shape": "input_shapes", "value": "values", "data": "data", "dtype": "dtypes"}  # each with its key in a case
_COLUMNS = ("name", *_HINTS, "constant")


@dataclass
class Row:
    name: str = ""
    shape: str = ""
    value: str = ""
    data: str = ""
    dtype: str = ""
    constant: str = ""
    found: TensorInfo | None = None  # in the model
    errors: dict[str, str] = field(default_factory=dict)  # by column

    @property
    def has_hints(self) -> bool:
        return any(getattr(self, column) for column in _COLUMNS[1:])


def typed_rows(form: Form) -> list[Row]:
    """Without those that are the inputs of a model which was chosen before."""
    numbers = itertools.takewhile(lambda number: f"input-{number}-name" in form.typed, itertools.count())
    model = form.upload("model")
    rows = (_typed_row(form, n) for n in numbers if form.text(f"input-{n}-of") in ("", model and model.name))
    return [row for row in rows if row.has_hints or row.name]


def _typed_row(form: Form, number: int) -> Row:
    texts: dict[str, Any] = {column: form.text(f"input-{number}-{column}") for column in _COLUMNS}
    return Row(**texts)


def rows_for_a_model(typed: Sequence[Row], found: Sequence[TensorInfo]) -> list[Row]:
    """The model's own inputs, and then any others that were given hints."""
    others, rows = list(typed), []
    for info in found:
        if row := next((each for each in others if plain_name(each.name) == info.name), None):
            others.remove(row)
        rows.append(row := row or Row(value="" if info.usual_value is None else value_text(info.usual_value)))
        row.name, row.found = info.name, info
    return rows + others


def rows_of(case: OpCase, arguments: Sequence[str]) -> list[Row]:
    def place(name: str) -> int:
        argument = name if name in arguments else name.rpartition("_")[0]  # values_1 is of the list `values`
        return arguments.index(argument) if argument in arguments else len(arguments)

    return [
        Row(
            name,
            (format_shape(case.input_shapes[name]) or "[]") if name in case.input_shapes else "",
            value_text(case.values[name]) if name in case.values else "",
            data_text(case.data[name]) if name in case.data else "",
            case.dtypes.get(name, ""),
            "true" * (name in case.constants or name in case.values),
        )
        for name in sorted(dict.fromkeys([*case.input_shapes, *case.values]), key=place)
    ]


def hints_of(rows: Sequence[Row], store: Store, inputs: Upload | None = None) -> dict[str, Any]:
    """The keys of a case. What is wrong is noted in its row."""
    hints: defaultdict[str, dict[str, object]] = defaultdict(dict)
    names: list[str] = []
    for row in (row for row in rows if row.has_hints):
        if not (name := plain_name(row.name)) or name in names:
            row.errors["name"] = f'"{name}" has two rows. Keep one.' if name else "Name the tensor that this is for."
            continue
        names.append(name)
        for column, key in _HINTS.items():
            try:
                if text := getattr(row, column):
                    hints[key][name] = _read(column, text, store, inputs)
            except (InvalidInput, ValueError) as error:
                row.errors[column] = str(error).removesuffix(".") + "."
        if row.value and row.data:
            row.errors["data"] = "It has a value too. Keep one."
    constants = [plain_name(row.name) for row in rows if row.constant]
    return {**hints, "constants": constants} if constants else dict(hints)


def with_fed_values(hints: dict[str, Any]) -> dict[str, Any]:
    """Of an op, for which `values` are constants. One that is not ticked as such is fed, as any other tensor is."""
    values, ticked = hints.get("values", {}), hints.get("constants", [])
    fed = {name: DataSpec(constant=value) for name, value in values.items() if name not in ticked}
    changes = {
        "values": {name: value for name, value in values.items() if name in ticked},
        "data": hints.get("data", {}) | fed,
        "constants": [name for name in ticked if name not in values],
    }
    return {key: each for key, each in (hints | changes).items() if each}


def _read(column: str, text: str, store: Store, inputs: Upload | None) -> object:
    if column == "data":
        data = (
            naming_the_inputs(read_data(text), Path(inputs.reference), inputs.own_name) if inputs else read_data(text)
        )
        return located(checked(DataSpec, data), partial(locate_upload, store))
    return {"shape": parse_shape, "value": as_in_a_suite, "dtype": known_dtype}[column](text)
