"""What a view may ask about the app and the request."""

from dataclasses import dataclass

from flask import current_app, g, request

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.runs import Run, find_run
from opverify.workers.server.lab import Lab

LAB = "opverify.lab"


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    has_account: bool  # the sign-in link and the lab's own tokens have none
    by_token: bool = False


def current_lab() -> Lab:
    lab: Lab = current_app.extensions[LAB]
    return lab


def current_caller() -> Caller:
    caller: Caller = g.caller
    return caller


def current_user() -> str:
    """The name under which this request's deeds are recorded."""
    return current_caller().name


def may(role: str) -> bool:
    """For templates too, so that they offer only what the caller can do: {% if may("member") %}."""
    return "caller" in g and current_caller().role.includes(Role(role))


def is_for_a_program() -> bool:
    return request.path.startswith("/api/") or request.path in ("/healthz", "/metrics")


def run_or_404(run_id: int) -> Run:
    return find_run(current_lab().store, run_id)
