"""Every command and flag, from its own help."""

import inspect
import re
from collections.abc import Iterator

import click

from opverify.cli.main import SECTIONS, main
from scripts.reference.fields import table


def lines() -> Iterator[str]:
    shared: dict[tuple, str] = {}
    for heading, commands in SECTIONS.items():
        yield from ("", f"## {heading}")
        for command in commands:
            yield from _described(
                click.Context(command, click.Context(main, info_name="opverify"), command.name), shared
            )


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
            yield from table(("Flag", heading or "Does"), ((f"`{flag}`", text) for flag, text in rows))
    for first, headings in elsewhere.items():
        yield from ("", f"As for [`{first}`](#{first.replace(' ', '-')}): {', '.join(headings)}.")
    for inner in getattr(command, "commands", {}).values():
        yield from _described(click.Context(inner, context, inner.name), shared)
