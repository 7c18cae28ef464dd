"""The base of everything that users write in a suite."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from opverify.pipeline.core.tensors import plain_name


class Spec(BaseModel):
    # Node names such as `0` are numbers to YAML, and NaN and infinity are ordinary test values.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        ser_json_inf_nan="constants",
        use_attribute_docstrings=True,
    )


def _tensor_name(name: object) -> object:
    return plain_name(name.strip()) if isinstance(name, str) else name


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | int | Path) else value


TensorName = Annotated[str, BeforeValidator(_tensor_name)]
OneOrMany = BeforeValidator(_one_or_many)
