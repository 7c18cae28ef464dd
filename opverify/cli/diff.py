"""`opverify diff`."""

import click

from opverify.cli.changes import CHANGE_COLUMNS, change_cells, print_changes
from opverify.cli.options import csv_option, json_option
from opverify.cli.printing import say
from opverify.cli.store import command_store
from opverify.cli.writing import prints_a_file, write_csv, write_json


@click.command()
@click.argument("before", type=int)
@click.argument("after", type=int)
@json_option
@csv_option
def diff(before: int, after: int, json_file: str | None, csv_file: str | None) -> None:
    """Show what differs between two runs, by their numbers."""
    from opverify.pipeline.history.diff import changes_of, diff_runs
    from opverify.pipeline.history.gaps import told_gaps

    found = diff_runs(store := command_store(), before, after)
    changes = list(changes_of(store, found.moves))
    if json_file:
        counts = {"unchanged": found.unchanged, "only_before": found.only_before, "only_after": found.only_after}
        write_json(json_file, {"changes": [change.model_dump() for change in changes], **counts})
    if csv_file:
        write_csv(csv_file, CHANGE_COLUMNS, map(change_cells, changes))
    if prints_a_file():
        return
    print_changes(changes, lambda change: change.case)
    with store.reading() as session:
        for line in told_gaps(session, (before, after)):
            say(line)
    say(
        f"{len(changes):,} changed, {found.unchanged:,} unchanged, "
        f"{found.only_before:,} only in run {before}, {found.only_after:,} only in run {after}"
    )
