"""The Python API. docs/python.md has examples."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from opverify.arrays import are_samples, by_name, write_classes, write_labels, write_samples
from opverify.cli.embedded import Results, as_check, checked
from opverify.pipeline.core.errors import InvalidInput, OpverifyError
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.data.files import StoredTensor, find_tensors
from opverify.pipeline.frontends.in_memory import Example, InMemory
from opverify.pipeline.frontends.registry import FORMATS
from opverify.pipeline.run.comparing import Side, compare_files, compare_tensors
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.reading import validated
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.spec.suites import DEFAULT_SEED, Suite
from opverify.pipeline.spec.verdicts import Verdict

__all__ = ["InvalidInput", "OpverifyError", "Result", "Results", "Verdict", "compare", "verify"]

File: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = File | ArrayLike | Mapping[str, ArrayLike]
Samples: TypeAlias = Data | Iterable[ArrayLike | Mapping[str, ArrayLike]]

_NOT_OPTIONS = ("model", "targets", "inputs", "expected", "labels", "classes", "case")


def verify(
    model: object,
    targets: str | Sequence[str] = (),
    *,
    inputs: Samples | None = None,
    expected: Samples | None = None,
    labels: Samples | None = None,
    classes: File | Iterable[str] | None = None,
    seed: int = DEFAULT_SEED,
    timing: bool = False,
    targets_file: File | None = None,
    json: File | None = None,
    junit: File | None = None,
    html: File | None = None,
    markdown: File | None = None,
    fail_on: Literal["finding", "regression"] = "finding",
    start_history: bool = False,
    diagnose: bool = False,
    layers: bool = False,
    diagnose_seconds: float | None = None,
    reproducers: File | None = None,
    fix: File | None = None,
    fix_seconds: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    budget: float | None = None,
    cosine: float | None = None,
    outliers: float | None = None,
    of_largest: float | None = None,
    min_snr: float | None = None,
    min_agreement: float | None = None,
    max_accuracy_drop: float | None = None,
    max_psnr_drop: float | None = None,
    max_clipped: float | None = None,
    max_layer_share: float | None = None,
    server: str | None = None,
    device: str | None = None,
    label: str | None = None,
    priority: Literal["interactive", "background"] | None = None,
    **case: Any,
) -> Results:
    """Verify a model as `opverify check` does, record the run, and return one result for each target.

    `model` is a path, a Keras model, a tf.function, a concrete function, a tf.Module or an onnx.ModelProto. `targets`
    are specs such as "mnn" or "litert:precision=float16"; by default every installed runtime that takes the model.
    `inputs` and `expected` are a path, arrays by name, one array, or a list or a generator of such samples. So are
    `labels`, or a list of classes. If those are names, `classes` gives their order, as a path or a list.

    The named keywords are the command's flags. Any other is a key of a model case: `name`, `input_shapes`, `steps`,
    `outputs`, `tolerances`, `timeout` and so on.

    Raises InvalidInput for wrong arguments or a missing file. Whatever goes wrong later is a result's verdict.
    """
    options = {key: value for key, value in locals().items() if key not in _NOT_OPTIONS}
    options["target"] = [targets] if isinstance(targets, str) else list(targets or ())
    with as_check(model, options), tempfile.TemporaryDirectory() as scratch:
        keys = validated(ModelCase, {**case, "model": scratch}, "opverify.verify")  # before a generator is used up
        entry = case | _as_files(model, inputs, expected, keys, Path(scratch))
        if labels is not None:
            entry["labels"] = os.fspath(write_labels(Path(scratch, "labels"), labels))
        if classes is not None:
            entry["classes"] = os.fspath(write_classes(Path(scratch, "classes.json"), classes))
        return checked(validated(Suite, {"name": "check", "cases": [entry]}, "opverify.verify"))


def _as_files(model: object, inputs: Any, expected: Any, keys: ModelCase, scratch: Path) -> dict[str, object]:
    """The keys of a case that stand for them. A file's name is the same each time, since the history goes by it."""
    files: dict[str, Any] = {"model": model, "inputs": inputs, "expected": expected}
    held = None if isinstance(model, str | os.PathLike) else _held(model, keys.signature)
    ports, examples = held.inputs if held else (), dict[str, Example]()
    has_samples = False
    if _is_held(inputs):
        fed = [port for port in ports if port not in keys.values and not keys.carries_to(port)]
        has_samples = are_samples(inputs, fed)
        files["inputs"], examples = write_samples(scratch / "inputs", inputs, fed, has_samples)
    if held:
        files["model"], ports = held.save(scratch, keys.input_shapes, examples)
        files["name"] = keys.name or held.name
    if _is_held(expected):
        ports = keys.outputs or ports
        many = are_samples(expected, () if has_samples else ports)
        files["expected"], _ = write_samples(scratch / "expected", expected, ports, many)
    return {key: os.fspath(given) for key, given in files.items() if given is not None}


def _is_held(given: object) -> bool:
    return given is not None and not isinstance(given, str | os.PathLike)


def _held(model: object, signature: str | None) -> InMemory:
    for each in FORMATS.values():
        if each.name in sys.modules and (held := each.hold(model, signature)):  # without its package, it has none
            return held
    kinds = "a path, a Keras model, a tf.function or an onnx.ModelProto"
    raise InvalidInput(f"A {type(model).__name__} is not a model. Give {kinds}.")


def compare(
    expected: Data,
    actual: Data,
    *,
    precision: Precision = "float32",
    atol: float | None = None,
    rtol: float | None = None,
    budget: float | None = None,
    cosine: float | None = None,
    outliers: float | None = None,
    of_largest: float | None = None,
    samples: bool | None = None,
) -> Result:
    """Compare two arrays, two mappings of arrays, or two tensor files. It needs neither TensorFlow nor a runtime.

    With no graph there is no error budget: a fixed tolerance for each dtype judges, at the `precision` that `actual`
    was computed in, unless a limit is given. Shapes, integers and the places of NaN and infinities are exact.
    `samples` says whether two folders hold samples or tensors, where their layout would mislead.
    """
    given = {"atol": atol, "rtol": rtol, "budget": budget, "cosine": cosine, "outliers": outliers}
    limits = {name: limit for name, limit in (given | {"of_largest": of_largest}).items() if limit is not None}
    rules = [validated(ToleranceRule, limits, "opverify.compare")] if limits else []
    if isinstance(expected, str | os.PathLike) and isinstance(actual, str | os.PathLike):
        return compare_files(Path(expected), Path(actual), precision=precision, rules=rules, samples=samples)
    return compare_tensors(_side(expected), _side(actual), precision=precision, rules=rules)


def _side(given: Data) -> Side:
    if isinstance(given, str | os.PathLike):
        return find_tensors(Path(given))
    named = isinstance(given, Mapping)
    return {name: StoredTensor(Path(name), values, named=named) for name, values in by_name(given, "output").items()}
