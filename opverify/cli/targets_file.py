"""The flag that names the targets file."""

import os
import shlex
from pathlib import Path

import click

_SETTING = "OPVERIFY_TARGETS_FILE"


def _set(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    """It is the setting under another spelling, so that every part of this process, and each worker, agrees."""
    if path and not context.resilient_parsing:
        from opverify.pipeline.spec.targets_file import read_targets_file

        read_targets_file(path)
        before, os.environ[_SETTING] = os.environ.get(_SETTING, ""), str(path.absolute())
        context.meta[_SETTING] = f"--targets-file {shlex.quote(str(path))}"
        context.call_on_close(lambda: os.environ.update({_SETTING: before}))


targets_file_option = click.option(
    "--targets-file",
    type=click.Path(path_type=Path),
    callback=_set,
    expose_value=False,
    metavar="FILE",
    help=f"Command targets and named builds, in TOML.  [env: {_SETTING}]",
)


def spelled_targets_file() -> str:
    """The flag as it was given, for a command that repeats a result."""
    return str(click.get_current_context().meta.get(_SETTING, ""))
