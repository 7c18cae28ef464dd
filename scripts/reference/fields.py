"""What the source says of each field or constant, and tables of that."""

import ast
import inspect
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import zip_longest
from types import ModuleType


def meanings(owner: type | ModuleType) -> dict[str, str]:
    """By name, without inherited ones: the string below it, or else the comment beside it."""
    source, found = inspect.getsource(owner), {}
    tree = ast.parse(source)
    body = tree.body[0].body if isinstance(owner, type) else tree.body
    is_record = isinstance(owner, type) and not issubclass(owner, Enum)
    for statement, after in zip_longest(body, body[1:]):
        if isinstance(statement, ast.AnnAssign if is_record else ast.Assign):
            name = ast.unparse(getattr(statement, "target", None) or statement.targets[0])
            comment = source.splitlines()[statement.end_lineno - 1].partition("  # ")[2]
            found[name] = after.value.value if isinstance(after, ast.Expr) else comment[:1].upper() + comment[1:]
    return found


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield from ("", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|")
    for row in rows:
        cells = (" ".join(cell.split()).replace("|", "\\|") for cell in row)
        yield f"| {' | '.join(cells)} |"


def code(words: Iterable[object]) -> str:
    return ", ".join(f"`{str(word).lower() if isinstance(word, bool) else word}`" for word in words)
