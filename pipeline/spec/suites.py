"""A suite: cases, and what they share."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from pydantic import Discriminator, Field, Tag

from opverify.pipeline.core.limits import SUITE_CASES
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.cases import ModelCase, Targets
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.op_cases import OpCase, RandomGraph, Sweep
from opverify.pipeline.spec.packed import MayBeLazy
from opverify.pipeline.spec.rules import KnownIssue, ToleranceRule

DEFAULT_SEED = 0
KINDS = ("model", "op", "sweep", "function", "graph")


def _kind(entry: object) -> str | None:
    keys = entry if isinstance(entry, dict) else getattr(type(entry), "model_fields", ())
    return next((kind for kind in KINDS if kind in keys), None)


SuiteEntry: TypeAlias = Annotated[
    Annotated[ModelCase, Tag("model")]
    | Annotated[OpCase, Tag("op")]
    | Annotated[Sweep, Tag("sweep")]
    | Annotated[FunctionCase, Tag("function")]
    | Annotated[RandomGraph, Tag("graph")],
    Discriminator(
        _kind,
        custom_error_type="case_kind",
        custom_error_message=f"a case needs one of the keys {', '.join(KINDS)}",
    ),
]
Seed = Annotated[int, Field(ge=0, lt=1 << 63)]


class Suite(Spec):
    name: str | None = None
    """By default the file's name. A model case's history is kept under this name and its own."""
    targets: Targets = ()
    """For the cases that have none. `--target` replaces them; by default every installed runtime."""
    seed: Seed = DEFAULT_SEED
    """For generated data."""
    timing: bool = False
    """Also time conversion, loading and execution."""
    tolerances: tuple[ToleranceRule, ...] = ()
    known_issues: tuple[KnownIssue, ...] = ()
    cases: Annotated[Sequence[SuiteEntry], MayBeLazy, Field(min_length=1, max_length=SUITE_CASES)]
