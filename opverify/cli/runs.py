"""`opverify runs`."""

import click

from opverify.cli.exporting import export_csv, export_options, prints_an_export, say
from opverify.cli.listing import command_store, print_table, write_json


@click.group(invoke_without_command=True)
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True, help="At most this many.")
@export_options
@click.pass_context
def runs(context: click.Context, limit: int, json_file: str | None, csv_file: str | None) -> None:
    """List the recorded runs, the newest first."""
    if context.invoked_subcommand:
        return
    from opverify.pipeline.spec.verdicts import Verdict
    from opverify.pipeline.store.runs import list_runs

    quiet = prints_an_export(json_file, csv_file)
    found = list_runs(command_store(), limit)
    if json_file:
        write_json(json_file, {"runs": [run.as_json() for run in found]})
    if csv_file:
        keys = ("id", "name", "state", "done", "total", "submitted_by", "created_at", "finished_at")
        cells = ([*(getattr(run, key) for key in keys), *(run.verdicts.get(v, 0) for v in Verdict)] for run in found)
        export_csv(csv_file, (*keys, *Verdict), cells)
    if not quiet:
        rows = []
        for run in found:
            verdicts = ", ".join(f"{count} {verdict}" for verdict, count in run.verdicts.items())
            rows.append((run.id, run.name, run.created_at, run.state, f"{run.done}/{run.total}", verdicts))
        headings = ("Run", "Name", "Started", "State", "Results", "Verdicts")
        print_table(headings, rows, "No runs yet. Start one: opverify check MODEL")


@runs.command()
@click.argument("number", type=int)
@export_options
def show(number: int, json_file: str | None, csv_file: str | None) -> None:
    """Say what a run changed. The exports hold its results."""
    from pathlib import Path

    from opverify.cli.running import write_report
    from opverify.pipeline.errors import InvalidInput
    from opverify.pipeline.history.standing import is_concluded, standing_of
    from opverify.pipeline.report.csv_export import RESULT_HEADINGS, result_cells
    from opverify.pipeline.report.json_report import report_json
    from opverify.pipeline.store.results import read_results
    from opverify.pipeline.store.runs import find_run

    quiet, store = prints_an_export(json_file, csv_file), command_store()
    if (run := find_run(store, number)) is None:
        raise InvalidInput(f"There is no run {number}. See: opverify runs")
    if json_file:
        write_report(Path(json_file), report_json(read_results(store, number)))
    if csv_file:
        export_csv(csv_file, RESULT_HEADINGS, map(result_cells, read_results(store, number)))
    if not quiet:
        verdicts = "".join(f", {count:,} {verdict}" for verdict, count in run.verdicts.items())
        say(f"Run {run.id}, {run.name}: {run.state}{verdicts}")
        nothing = "Nothing changed." if is_concluded(store, number) else "It has not been compared with the history."
        say("\n".join(standing_of(store, number).lines) or nothing)
