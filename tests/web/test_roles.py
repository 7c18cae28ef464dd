"""Every route, with every role and with none. A new route needs a line here."""

import re

import pytest

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tokens import create_token
from tests.support.web import a_browser, a_program, a_user

LEAST_ROLES = {
    "anyone": """
        GET /healthz
        GET POST /sign-in
        GET /sign-in/provider
        GET /sign-in/callback
        POST /sign-out
        GET /static/{filename}
    """,
    "viewer": """
        GET /
        GET /diff
        GET /faults
        GET /faults/{fault_id}
        GET /matrix
        GET /metrics
        GET /regressions
        GET /regressions/{regression_id}
        GET /results/{result_id}
        GET /rules
        GET /rules/{rule_id}
        GET /runs
        GET /runs/{run_id}
        GET /runs/{run_id}/findings
        GET /runs/{run_id}/report
        GET /schedules
        GET /schedules/{schedule_id}
        GET /settings/api
        GET POST /settings/password
        GET POST /settings/tokens
        POST /settings/tokens/{token_id}/revoke
        GET /trends
        GET /workers
        GET /api/v1/baselines
        GET /api/v1/default-targets
        GET /api/v1/diff
        GET /api/v1/faults
        GET /api/v1/faults/{fault_id}
        GET /api/v1/inspections/{inspection_id}
        GET /api/v1/matrix
        GET /api/v1/me
        POST /api/v1/me/password
        GET /api/v1/openapi.json
        GET /api/v1/ops
        GET /api/v1/ops/{name}
        GET /api/v1/ops/{name}/cases
        GET /api/v1/overview
        GET /api/v1/regressions
        GET /api/v1/regressions/groups
        GET /api/v1/regressions/{regression_id}
        GET /api/v1/results/{result_id}
        GET /api/v1/results/{result_id}/diagnosis
        GET /api/v1/results/{result_id}/fix
        GET /api/v1/results/{result_id}/history
        GET /api/v1/rules
        GET /api/v1/rules/{rule_id}
        GET /api/v1/rules/{rule_id}/revisions
        GET /api/v1/runs
        GET /api/v1/runs/{run_id}
        GET /api/v1/runs/{run_id}/documents
        GET /api/v1/runs/{run_id}/files/{sha256}/{name}
        GET /api/v1/runs/{run_id}/findings
        GET /api/v1/runs/{run_id}/report
        GET /api/v1/runs/{run_id}/results
        GET /api/v1/runs/{run_id}/standing
        GET /api/v1/runs/{run_id}/summary
        GET /api/v1/schedules
        GET /api/v1/schedules/{schedule_id}
        GET /api/v1/suites
        GET /api/v1/targets
        GET POST /api/v1/tokens
        POST /api/v1/tokens/{token_id}/revoke
        GET /api/v1/trends
        GET /api/v1/workers
    """,
    "member": """
        POST /faults/{fault_id}/triage
        GET POST /regressions/triage
        POST /results/{result_id}/diagnose
        POST /results/{result_id}/fix
        POST /results/{result_id}/diagnose/cancel
        POST /results/{result_id}/fix/cancel
        GET POST /rules/new
        POST /rules/{rule_id}
        POST /rules/{rule_id}/retire
        POST /runs/{run_id}/cancel
        POST /runs/{run_id}/pin
        POST /runs/{run_id}/repeat
        POST /runs/{run_id}/retry
        POST /runs/{run_id}/unpin
        GET POST /schedules/new
        POST /schedules/{schedule_id}
        POST /schedules/{schedule_id}/run
        POST /schedules/{schedule_id}/{action}
        POST /smoke
        GET /submit
        GET POST /submit/model
        GET POST /submit/op
        GET POST /submit/suite
        PUT DELETE /api/v1/baselines/{run_id}
        POST /api/v1/faults/{fault_id}/triage
        POST /api/v1/inspections
        POST /api/v1/regressions/accept
        POST /api/v1/regressions/acknowledge
        POST /api/v1/regressions/known
        POST /api/v1/results/{result_id}/diagnosis
        POST /api/v1/results/{result_id}/fix
        POST /api/v1/results/{result_id}/diagnosis/cancel
        POST /api/v1/results/{result_id}/fix/cancel
        POST /api/v1/rules
        PUT /api/v1/rules/{rule_id}
        POST /api/v1/rules/{rule_id}/retire
        POST /api/v1/runs
        POST /api/v1/runs/{run_id}/cancel
        POST /api/v1/runs/{run_id}/repeat
        POST /api/v1/runs/{run_id}/retry
        POST /api/v1/schedules
        PUT DELETE /api/v1/schedules/{schedule_id}
        POST /api/v1/schedules/{schedule_id}/pause
        POST /api/v1/schedules/{schedule_id}/resume
        POST /api/v1/schedules/{schedule_id}/run
        POST /api/v1/selections
        POST /api/v1/suites/{name}/runs
        POST /api/v1/suites/{name}/runs
        POST /api/v1/uploads
    """,
    "admin": """
        GET /settings/digests
        GET POST /settings/users
        GET POST /settings/users/{name}
        POST /settings/users/{name}/remove
        POST /workers/{action}
        GET /api/v1/digests/deliveries
        GET /api/v1/digests/destinations
        GET POST /api/v1/users
        PATCH DELETE /api/v1/users/{name}
        POST /api/v1/workers/drain
        POST /api/v1/workers/resume
    """,
    "worker": """
        GET PUT /api/v1/worker/batches/{batch_id}/{attempt}/files/{digest}
        POST /api/v1/worker/batches/{batch_id}/{attempt}/forward
        POST /api/v1/worker/batches/{batch_id}/{attempt}/release
        POST /api/v1/worker/batches/{batch_id}/{attempt}/report
        POST /api/v1/worker/batches/{batch_id}/{attempt}/slice
        POST /api/v1/worker/check-in
        POST /api/v1/worker/check-out
        POST /api/v1/worker/claim
    """,
}
ADMITTED = {
    None: {"anyone"},
    "viewer": {"anyone", "viewer"},
    "member": {"anyone", "viewer", "member"},
    "admin": {"anyone", "viewer", "member", "admin"},
    "worker": {"anyone", "worker"},
}
TABLE = {
    (method, line.split()[-1]): role
    for role, lines in LEAST_ROLES.items()
    for line in lines.strip().splitlines()
    for method in line.split()[:-1]
}


def routes_of(app):
    """The method and path as the table spells them, and an address that leads there."""
    for rule in app.url_map.iter_rules():
        address = re.sub(r"<(?:any\(\W*(\w+))?.*?>", lambda variable: variable[1] or "9", rule.rule)
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            yield (method, re.sub(r"<(?:[^>]*:)?(\w+)>", r"{\1}", rule.rule)), address


def is_turned_away(response):
    assert response.status_code < 500, response.request.path
    return response.status_code in (401, 403) or (response.status_code == 302 and "/sign-in" in response.location)


def test_the_table_has_exactly_the_routes_that_there_are(app):
    assert sorted(route for route, _ in routes_of(app)) == sorted(TABLE)


@pytest.mark.parametrize("role", [None, "viewer", "member", "admin"])
def test_a_session_reaches_the_routes_of_its_role_and_no_others(app, store, role):
    browser = a_user(app, store, role) if role else a_browser(app)
    headers, reached = {"X-CSRFToken": browser.csrf_token()}, set()
    for route, address in sorted(routes_of(app), key=lambda each: each[1] == "/sign-out"):
        response = browser.open(address, method=route[0], headers=headers)
        if not is_turned_away(response) or "The name or the password is wrong" in response.text:
            reached.add(route)
    assert reached == {route for route, least in TABLE.items() if least in ADMITTED[role]}


@pytest.mark.parametrize("role", ["viewer", "member", "admin", "worker"])
def test_a_token_reaches_the_api_of_its_role_and_no_page(app, store, role):
    program = a_program(app, create_token(store, "script", Role(role)))
    reached = {route for route, address in routes_of(app) if not is_turned_away(program.open(address, method=route[0]))}
    assert reached == {
        (method, path)
        for (method, path), least in TABLE.items()
        if least == "anyone" or (least in ADMITTED[role] and path.startswith(("/api/", "/metrics")))
    }


def test_no_route_changes_anything_for_a_session_without_its_csrf_token(app, admin):
    for (method, path), address in routes_of(app):
        if method != "GET" and TABLE[method, path] != "worker":
            assert "Load the page again" in admin.open(address, method=method).text, path
