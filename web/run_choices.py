"""The runs that a page offers in a list."""

from opverify.pipeline.store.runs import Run, list_runs
from opverify.web.context import current_lab

_LATEST = 40


def run_choices(*chosen: Run | None) -> list[tuple[int, str]]:
    """The latest, and those that are chosen, each with its label."""
    runs = {run.id: run for run in (*list_runs(current_lab().store, _LATEST), *filter(None, chosen))}
    return [
        (number, f"#{number} {run.name[:40]} · {run.created_at:%d %b}")
        for number, run in sorted(runs.items(), reverse=True)
    ]
