"""`opverify targets`."""

from dataclasses import MISSING
from typing import TYPE_CHECKING

import click

from opverify.cli.listing import json_option, print_table, write_json

if TYPE_CHECKING:
    from opverify.pipeline.targets.registry import Option


@click.command()
@json_option
def targets(json_file: str | None) -> None:
    """List the targets, their versions and their options."""
    from opverify.pipeline.targets.host import installed_versions
    from opverify.pipeline.targets.registry import TARGETS, is_installed, options_of

    listed, rows = [], []
    for name, target in TARGETS.items():
        versions = installed_versions([*target.runtime_packages, *target.converter_packages])
        options = options_of(name).values()
        listed.append(
            {
                "name": name,
                "summary": target.summary,
                "installed": is_installed(target),
                "extra": target.extra,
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
        state = ", ".join(f"{package} {version}" for package, version in versions.items()) or "built in"
        missing = f'not installed: pip install ".[{target.extra}]"'
        rows.append((name, state if is_installed(target) else missing, " ".join(map(_spelled, options))))
    if json_file:
        write_json(json_file, {"targets": listed})
    if json_file != "-":
        print_table(("Target", "Installed", "Options, each with its default first"), rows, "")


def _spelled(option: "Option") -> str:
    if option.is_path:
        return f"{option.name}=FILE"
    default = str(option.default).lower() if isinstance(option.default, bool) else str(option.default)
    return f"{option.name}={'|'.join(dict.fromkeys([default, *option.choices]))}"
