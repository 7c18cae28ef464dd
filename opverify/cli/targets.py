"""`opverify targets`."""

from dataclasses import MISSING
from typing import TYPE_CHECKING

import click

from opverify.cli.listing import json_option, print_table, write_json
from opverify.cli.targets_file import targets_file_option
from opverify.pipeline.errors import Unavailable

if TYPE_CHECKING:
    from opverify.pipeline.targets.registry import Option


@click.command()
@json_option
@targets_file_option
def targets(json_file: str | None) -> None:
    """List the targets, their versions and their options."""
    from opverify.pipeline.targets.host import installed_versions
    from opverify.pipeline.targets.registry import definition_of, is_installed, options_of, target_names

    listed, rows = [], []
    for name in target_names():
        try:
            target, options = definition_of(name), options_of(name).values()
        except Unavailable as error:  # a broken plugin must not hide the rest
            click.echo(error, err=True)
            continue
        versions, installed, extra, state = {}, None, None, "by its commands or interpreter"
        if isinstance(target, type):
            versions = installed_versions([*target.runtime_packages, *target.converter_packages])
            installed, extra = is_installed(target), target.extra
            state = ", ".join(f"{package} {version}" for package, version in versions.items()) or "built in"
        listed.append(
            {
                "name": name,
                "summary": target.summary,
                "installed": installed,
                "extra": extra,
                "versions": versions,
                "options": {
                    option.name: {
                        "choices": option.choices,
                        "default": None if option.default is MISSING else option.default,
                    }
                    for option in options
                },
            }
        )
        state = f'not installed: pip install ".[{extra}]"' if installed is False else state
        rows.append((name, target.summary or "", state, " ".join(map(_spelled, options))))
    if json_file:
        write_json(json_file, {"targets": listed})
    if json_file != "-":
        print_table(("Target", "What it is", "Installed", "Options, each with its default first"), rows, "")


def _spelled(option: "Option") -> str:
    if option.is_path:
        return f"{option.name}=FILE"
    default = str(option.default).lower() if isinstance(option.default, bool) else str(option.default)
    return f"{option.name}={'|'.join(dict.fromkeys([default, *option.choices]))}"
