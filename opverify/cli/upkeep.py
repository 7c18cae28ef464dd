"""`opverify migrate`, `prune`, `backup` and `restore`."""

import math
from pathlib import Path

import click

from opverify.cli.store import command_store
from opverify.pipeline.core.errors import InvalidInput

_folder_argument = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


@click.command()
def migrate() -> None:
    """Bring the database to this version's schema."""
    from opverify.pipeline.store.engines import describe
    from opverify.pipeline.store.schema import REVISION

    click.echo(f"The database {describe(command_store().engine.url)} is at schema {REVISION}.")


@click.command()
@click.option("--keep-days", type=click.FloatRange(0, 36_500), metavar="N", help="By default OPVERIFY_KEEP_DAYS.")
def prune(keep_days: float | None) -> None:
    """Drop old results, files, bundles and reproducers.

    What a finding, a regression or a baseline needs is kept. A bundle that has not been judged is kept for at least
    90 days.
    """
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.store.retention import prune

    keep_days = read_settings().keep_days if keep_days is None else keep_days
    if keep_days is None or math.isnan(keep_days):
        raise InvalidInput("Say how long everything is kept: give --keep-days N, or set OPVERIFY_KEEP_DAYS.")
    dropped = prune(command_store(), keep_days)
    click.echo(f"Dropped {dropped.results:,} results and {dropped.files:,} files.")
    click.echo(f"Dropped {dropped.folders:,} bundles and reproducers. Freed {dropped.size / 2**20:,.1f} MiB of files.")


@click.command()
@_folder_argument
def backup(folder: Path) -> None:
    """Copy the database and its files into a new FOLDER. The lab may go on running."""
    from opverify.pipeline.store.backups import back_up

    copied = back_up(command_store(), folder)
    for problem in copied.problems:
        click.echo(f"Left out: {problem}", err=True)
    click.echo(f"Copied {copied.runs:,} runs and {copied.files:,} files to {folder}.")
    click.get_current_context().exit(3 if copied.problems else 0)


@click.command()
@_folder_argument
def restore(folder: Path) -> None:
    """Fill an empty database and its home from a backup."""
    from opverify.pipeline.store.backups import restore_backup

    copied = restore_backup(folder, command_store())
    click.echo(f"Restored {copied.runs:,} runs and {copied.files:,} files.")
