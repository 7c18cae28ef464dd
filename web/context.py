"""What a view may ask about the app and the request."""

from flask import abort, current_app, g, request

from opverify.pipeline.store.runs import Run, find_run
from opverify.workers.lab import Lab

LAB = "opverify.lab"


def current_lab() -> Lab:
    lab: Lab = current_app.extensions[LAB]
    return lab


def current_user() -> str:
    """The name of the token or session that this request came with."""
    return str(g.user)


def is_for_a_program() -> bool:
    return request.path.startswith("/api/") or request.path in ("/healthz", "/metrics")


def run_or_404(run_id: int) -> Run:
    return find_run(current_lab().store, run_id) or abort(404, f"There is no run {run_id}.")
