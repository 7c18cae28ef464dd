"""`opverify baseline`."""

import click

from opverify.cli.exporting import say
from opverify.cli.listing import command_store, print_table
from opverify.cli.rules import author_option


@click.group()
def baseline() -> None:
    """Compare a suite's runs with a pinned run, instead of each with the one before."""


@baseline.command()
@click.argument("run", type=int)
@author_option
def pin(run: int, author: str) -> None:
    """Make a run the baseline for later runs of its name."""
    from opverify.pipeline.store.baselines import pin_baseline

    say(f'Later runs of "{pin_baseline(command_store(), run, author).name}" are compared with run {run}.')


@baseline.command()
@click.argument("run", type=int)
def unpin(run: int) -> None:
    """Go back to comparing each run with the one before."""
    from opverify.pipeline.store.baselines import unpin_baseline

    unpin_baseline(command_store(), run)


@baseline.command("list")
def list_() -> None:
    """List the pinned runs."""
    from opverify.pipeline.store.baselines import list_baselines

    rows = ((each.run_id, each.name, each.author, each.created_at) for each in list_baselines(command_store()))
    print_table(("Run", "Name", "Pinned by", "Date"), rows, "No baselines. Pin one: opverify baseline pin RUN")
