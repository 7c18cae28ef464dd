"""Groups of ops that converters fuse, written as a model's author would write them."""

from collections.abc import Callable
from typing import Any

PATTERNS: dict[str, Callable[..., Any]] = {}
