"""`opverify diff`."""

from typing import TYPE_CHECKING

import click

from opverify.cli.exporting import export_csv, export_options, prints_an_export, say
from opverify.cli.listing import command_store, write_json

if TYPE_CHECKING:
    from opverify.pipeline.history.changes import Change

CHANGE_COLUMNS = ("kind", "case", "op", "target", "device", "cause", "detail")
MOST_OF_A_GROUP = 10


def change_cells(change: "Change") -> list[object]:
    facts = change.as_json()
    return [facts[column] for column in CHANGE_COLUMNS]


@click.command()
@click.argument("before", type=int)
@click.argument("after", type=int)
@export_options
def diff(before: int, after: int, json_file: str | None, csv_file: str | None) -> None:
    """Show what differs between two runs, by their numbers."""
    from opverify.pipeline.history.changes import group_changes
    from opverify.pipeline.history.diff import changes_of, diff_runs

    quiet = prints_an_export(json_file, csv_file)
    found = diff_runs(store := command_store(), before, after)
    changes = list(changes_of(store, found.moves))
    if json_file:
        counts = {"unchanged": found.unchanged, "only_before": found.only_before, "only_after": found.only_after}
        write_json(json_file, {"changes": [change.as_json() for change in changes], **counts})
    if csv_file:
        export_csv(csv_file, CHANGE_COLUMNS, map(change_cells, changes))
    if quiet:
        return
    for group in group_changes(changes):
        say(f"{group.label.upper()}  {group}")
        for change in group.changes[:MOST_OF_A_GROUP]:
            say(f"  {change.after.case_name}: {change.detail}")
        say_the_rest(len(group.changes))
    say(
        f"{len(changes):,} changed, {found.unchanged:,} unchanged, "
        f"{found.only_before:,} only in run {before}, {found.only_after:,} only in run {after}"
    )


def say_the_rest(members: int) -> None:
    """It ends a group."""
    say(f"  and {members - MOST_OF_A_GROUP:,} more, which --csv - lists\n" if members > MOST_OF_A_GROUP else "")
