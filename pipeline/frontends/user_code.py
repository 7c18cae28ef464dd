"""The user's own Python functions. Only local runs get here."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.tensors import Array, Tensors
from opverify.pipeline.spec.function_cases import FunctionName


def call_numpy(name: FunctionName, inputs: Tensors) -> dict[str, Array]:
    with blamed_on(name) as function:
        results = by_name(function(**{key: values.copy() for key, values in inputs.items()}))
        return {key: np.asarray(values) for key, values in results.items()}


def by_name(results: Any) -> dict[str, Any]:
    if results is None:
        raise TypeError("it returns nothing")
    if isinstance(results, Mapping):
        return {str(name): values for name, values in results.items()}
    if isinstance(results, tuple | list):
        return {f"output_{index}": values for index, values in enumerate(results)}
    return {"output": results}


@contextmanager
def blamed_on(name: FunctionName) -> Iterator[Callable[..., Any]]:
    """Load the function afresh, with its neighbours importable. Whatever it raises is the case's fault."""
    modules = set(sys.modules)
    sys.path.insert(0, str(name.file.parent))
    try:
        found = runpy.run_path(str(name.file))
        if not callable(found.get(name.name)):
            functions = [key for key, value in found.items() if callable(value)]
            raise InvalidInput(f'{name.file} has no function "{name.name}". {suggest(name.name, functions)}')
        yield found[name.name]
    except InvalidInput:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001
        traceback.print_exc()
        cause = str(error).strip().partition("\n")[0]
        raise InvalidInput(f"{name.file.name}:{name.name} failed: {type(error).__name__}: {cause}") from None
    finally:
        sys.path.remove(str(name.file.parent))
        for module in set(sys.modules) - modules:  # the next case may have other neighbours of the same name
            if Path(getattr(sys.modules[module], "__file__", None) or "/").parent == name.file.parent:
                del sys.modules[module]
