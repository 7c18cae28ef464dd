"""Whether an op exists, for a server, which does not import TensorFlow."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.ops.index import OPS


def plain_op_name(typed: str) -> str:
    return typed.strip().removeprefix("tf.").removeprefix("raw_ops.")


def refuse_unknown_op(typed: str) -> None:
    """Where TensorFlow is not installed, only a worker can tell."""
    names, plain = op_names(), plain_op_name(typed)
    if names and plain.casefold() not in map(str.casefold, names):
        raise InvalidInput(f'There is no op "{typed}" in tf.raw_ops. {suggest(plain, names)}')


@cache
def op_names() -> tuple[str, ...]:
    if not (package := find_spec("tensorflow")) or not package.origin:
        return ()
    exports = Path(package.origin).with_name("_api").glob("v2/raw_ops/__init__.py")
    raw_ops = [name for file in exports for name in re.findall(r"^from \S+ import (\w+)", file.read_text(), re.M)]
    return tuple(dict.fromkeys([*raw_ops, *OPS])) if raw_ops else ()
