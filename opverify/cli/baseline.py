"""`opverify baseline`."""

import click

from opverify.cli.options import author_option, json_option
from opverify.cli.printing import print_table, say
from opverify.cli.store import command_store
from opverify.cli.writing import write_json


@click.group()
def baseline() -> None:
    """Compare a suite's runs with a pinned run.

    Without one, each run is compared with the one before.
    """


@baseline.command()
@click.argument("run", type=int)
@author_option
def pin(run: int, author: str) -> None:
    """Make a run the baseline for later runs of its name."""
    from opverify.pipeline.history.baselines import pin_baseline

    say(f'Later runs of "{pin_baseline(command_store(), run, author).name}" are compared with run {run}.')


@baseline.command()
@click.argument("run", type=int)
def unpin(run: int) -> None:
    """Go back to comparing each run with the one before."""
    from opverify.pipeline.history.baselines import unpin_baseline

    unpin_baseline(command_store(), run)


@baseline.command("list")
@json_option
def list_(json_file: str | None) -> None:
    """List the pinned runs."""
    from opverify.pipeline.history.baselines import list_baselines

    pinned = list_baselines(command_store())
    if json_file:
        write_json(json_file, {"baselines": list(map(vars, pinned))})
    rows = [(each.run_id, each.name, each.author, each.created_at) for each in pinned]
    print_table(("Run", "Name", "Pinned by", "Date"), rows, "No baselines. Pin one: opverify baseline pin RUN")
