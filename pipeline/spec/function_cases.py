"""A case whose graph is traced from the user's Python function. It runs only locally."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, model_validator

from opverify.pipeline.spec.base import Spec, TensorName
from opverify.pipeline.spec.cases import GraphCase
from opverify.pipeline.spec.op_cases import DType


class FunctionName(Spec):
    file: Path
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        file, _, name = given.rpartition(":")
        if not file or not name.isidentifier():
            raise ValueError("name a function as FILE:NAME, for example layers.py:gelu")
        return {"file": file, "name": name}


FunctionRef = Annotated[FunctionName, BeforeValidator(lambda given: given, json_schema_input_type=str | FunctionName)]


class FunctionCase(GraphCase):
    function: FunctionRef
    """FILE:NAME. It gets a tensor for each of `input_shapes`, by name, and returns a tensor, a tuple or a dict."""
    numpy: FunctionRef | None = None
    """The same in NumPy. TensorFlow must agree with it, or the case is invalid."""
    dtype: DType = "float32"
    dtypes: dict[TensorName, DType] = {}
    """For the inputs whose dtype is not `dtype`."""
