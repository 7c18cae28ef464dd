"""--help in sections, for the commands that have many flags."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def section(heading: str, *options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several option decorators as one. A `SectionedCommand` shows them under the heading."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
            vars(command)["__click_params__"][-1].heading = heading
        return command

    return decorate


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
