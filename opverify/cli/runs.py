"""`opverify runs`."""

import click

from opverify.cli.listing import command_store, json_option, print_table, write_json


@click.command()
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True, help="At most this many.")
@json_option
def runs(limit: int, json_file: str | None) -> None:
    """List the recorded runs, the newest first."""
    from opverify.pipeline.store.runs import list_runs

    found = list_runs(command_store(), limit)
    if json_file:
        write_json(json_file, {"runs": [run.as_json() for run in found]})
    if json_file != "-":
        rows = []
        for run in found:
            verdicts = ", ".join(f"{count} {verdict}" for verdict, count in run.verdicts.items())
            rows.append((run.id, run.name, run.created_at, run.state, f"{run.done}/{run.total}", verdicts))
        headings = ("Run", "Name", "Started", "State", "Results", "Verdicts")
        print_table(headings, rows, "No runs yet. Start one: opverify check MODEL")
