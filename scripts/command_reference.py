"""Write docs/commands.md from the commands' own help: python -m scripts.command_reference"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from opverify.cli.main import SECTIONS, main

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"


def reference() -> str:
    lines, shared = ["# Commands", "", "`python -m scripts.command_reference` writes this page from `--help`."], {}
    for heading, commands in SECTIONS.items():
        lines += ["", f"## {heading}"]
        for command in commands:
            lines += _described(click.Context(command, click.Context(main, info_name="opverify"), command.name), shared)
    return "\n".join([*lines, ""])


def _described(context: click.Context, shared: dict[tuple, str]) -> Iterator[str]:
    """Flags that several commands share stand under the first of them."""
    command, name = context.command, context.command_path.removeprefix("opverify ")
    arguments = (each.make_metavar(context) for each in command.params if isinstance(each, click.Argument))
    yield from ("", f"### {name}", "", f"`{' '.join((context.command_path, *arguments))}`", "")
    yield " ".join(inspect.cleandoc(command.help or "").replace("\b", "").split())
    groups: dict[str, list[tuple[str, str]]] = {}
    for option in (each for each in command.params if isinstance(each, click.Option) and not each.hidden):
        groups.setdefault(getattr(option, "heading", ""), []).append(option.get_help_record(context))
    elsewhere: dict[str, list[str]] = {}
    for heading, rows in groups.items():
        if heading and (first := shared.setdefault(tuple(rows), name)) != name:
            elsewhere.setdefault(first, []).append(f"*{re.split('[(,;]', heading)[0].strip()}*")
        else:
            yield from ("", f"| Flag | {heading or 'Does'} |", "|---|---|")
            yield from (f"| `{_cell(flag)}` | {_cell(text)} |" for flag, text in rows)
    for first, headings in elsewhere.items():
        yield from ("", f"As for [`{first}`](#{first.replace(' ', '-')}): {', '.join(headings)}.")
    for inner in getattr(command, "commands", {}).values():
        yield from _described(click.Context(inner, context, inner.name), shared)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
