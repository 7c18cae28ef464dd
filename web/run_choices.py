"""The runs that a page offers in a list."""

from opverify.pipeline.store.runs import Run, run_names
from opverify.web.context import current_lab

_LATEST = 40


def run_choices(*chosen: Run | None) -> list[tuple[int, str]]:
    """The latest, and those that are chosen, each with its label."""
    runs = {*run_names(current_lab().store, _LATEST), *((run.id, run.name, run.created_at) for run in chosen if run)}
    return [(number, f"#{number} {name[:40]} · {time:%d %b}") for number, name, time in sorted(runs, reverse=True)]
