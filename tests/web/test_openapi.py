"""The OpenAPI document, and Schemathesis against it. FUZZ_EXAMPLES=100 makes a long run, on both databases."""

import copy
import html
import json
import os
import re
from dataclasses import dataclass

import hypothesis
import pytest
import schemathesis
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tokens import create_token
from opverify.pipeline.store.users import add_user
from opverify.web.api import frame
from opverify.web.api.examples import BODIES
from opverify.web.passwords import limiter
from tests.support.history import Nights, a_result
from tests.support.lab import TANH_GRAPH, op_suite
from tests.support.stores import a_ledger
from tests.support.web import PASSWORD, a_program

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 10))
DATABASES = ["postgresql", "sqlite"] if "FUZZ_EXAMPLES" in os.environ else ["postgresql"]  # it is the stricter one
CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
AWKWARD = ("\0", "\ud800", "%_\\'\"<", "x" * 9000, 10**30, -1, 1e308, [], {}, None)


@pytest.fixture
def bodies(api, store):
    """A lab with one of everything, and a good body for each route that takes one."""
    nights = Nights(store)
    for verdict in ("pass", "mismatch"):
        nights.run(a_result(verdict), a_result("pass", "other", ms=1.0))
    a_ledger(store)
    add_user(store, "ada", Role.MEMBER, PASSWORD)
    model = {"model": api.post("/api/v1/uploads?name=m.pbtxt", data=TANH_GRAPH).json["path"], "outputs": ["y"]}
    rule = {"op": "Neg", "output": "y", "atol": 0.1, "reason": "why"}
    suite = op_suite(1) | {
        "name": "all",
        "seed": 1,
        "tolerances": [rule],
        "known_issues": [{"reason": "r", "link": "l"}],
    }
    suite["cases"] += [
        model,
        {"sweep": "Neg", "cases": 1},
        {"op": "Sum", "attrs": {"keep_dims": True}, "values": {"axis": 0}},
    ]
    schedule = {
        "name": "n",
        "cron": "@daily",
        "time_zone": "UTC",
        "suite": op_suite(1),
        "targets": ["xla"],
        "label": "l",
    }
    made = {"/api/v1/runs": suite, "/api/v1/rules": rule, "/api/v1/schedules": schedule, "/api/v1/inspections": model}
    for path, body in made.items():
        assert api.post(path, json=body).status_code in (201, 202)
    return {("POST", path): body for path, body in made.items()} | {
        ("POST", "/api/v1/selections"): {"suite": op_suite(1), "only": ["neg-0"]},
        ("PUT", "/api/v1/rules/1"): rule,
        ("POST", "/api/v1/rules/1/retire"): {"reason": "why"},
        ("PUT", "/api/v1/schedules/1"): schedule,
        ("POST", "/api/v1/users"): {"name": "bo", "password": PASSWORD},
        ("POST", "/api/v1/tokens"): {"name": "ci", "role": "viewer"},
        ("POST", "/api/v1/workers/drain"): {"name": "worker"},
    }


@pytest.fixture
def admins_token(store):
    add_user(store, "root", Role.ADMIN, PASSWORD)
    return create_token(store, "fuzzing", Role.ADMIN, "root")


def test_the_document_is_valid_openapi_and_has_every_route_of_the_api(app, api):
    document = api.get("/api/v1/openapi.json").json
    schemathesis.openapi.from_dict(document).validate()
    described = {entry["operationId"] for path in document["paths"].values() for entry in path.values()}
    routes = {rule.endpoint for rule in app.url_map.iter_rules() if rule.rule.startswith("/api/")}
    public = {name for name in routes if "worker_api" not in name}
    assert len(described - {"get_health", "get_metrics"}) == len(public), "A route has no name of its own."
    assert [name for name in document["components"]["schemas"] if not name.isalnum()] == []


@pytest.mark.usefixtures("app")
def test_two_models_of_one_name_are_refused_since_the_document_would_show_only_one():
    @dataclass
    class StartedRun:
        number: str

    def view() -> StartedRun: ...

    with pytest.raises(TypeError, match="two shapes with the name StartedRun"):
        frame.ApiRoutes("others").operation("POST", "/others", "start_another", Role.MEMBER)(view)


def test_the_document_gives_media_other_than_json_and_no_null_in_a_query(api):
    paths = api.get("/api/v1/openapi.json").json["paths"]
    upload, report = paths["/api/v1/uploads"]["post"], paths["/api/v1/runs/{run_id}/report"]["get"]
    assert set(upload["requestBody"]["content"]) == {"application/octet-stream", "multipart/form-data"}
    assert upload["parameters"][0]["schema"]["anyOf"] == [{"type": "string"}]
    assert report["responses"]["200"]["content"]["text/csv"] == {"schema": {"type": "string"}}
    assert report["parameters"][0]["schema"] == {"type": "integer", "format": "int64", "minimum": 0}


def test_the_reference_page_shows_every_route_and_each_of_its_links_leads_to_a_shape(api, viewer):
    page = viewer.get("/settings/api").text
    assert all(f"<code>{path}</code>" in page for path in api.get("/api/v1/openapi.json").json["paths"])
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r' id="([^"]+)"', page))


@pytest.mark.usefixtures("bodies")
def test_each_route_that_takes_json_shows_a_body_that_it_takes(app, api, viewer, admins_token):
    admin, page = a_program(app, admins_token), html.unescape(viewer.get("/settings/api").text)
    model = api.post("/api/v1/uploads?name=m.pbtxt", data=TANH_GRAPH).json["path"]
    refusals = {}
    for path, methods in api.get("/api/v1/openapi.json").json["paths"].items():
        for method, entry in methods.items():
            if content := entry.get("requestBody", {}).get("content", {}).get("application/json"):
                assert json.dumps(BODIES[entry["operationId"]]) in page
                body = json.loads(json.dumps(content["example"]).replace("upload:SHA256/net.pb", model))
                url = re.sub(r"\{\w+\}", "1", path.replace("{name}", "smoke" if "suites" in path else "ada"))
                if (answer := admin.open(url, method=method, json=body)).status_code >= 400:
                    refusals[entry["operationId"]] = answer.json["error"]["message"]
    # These are about what this lab holds, and not about the body's form.
    lacking = "There is no|is closed|current password|keeps its name|does not have its case|no such"
    assert {name: why for name, why in refusals.items() if not re.search(lacking, why)} == {}


@pytest.mark.parametrize("store_settings", DATABASES, indirect=True)
@pytest.mark.usefixtures("bodies")
def test_schemathesis_finds_no_server_error_and_no_answer_outside_its_schema(app, admins_token, subtests):
    headers = {"Authorization": f"Bearer {admins_token}"}
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", app, headers=headers)
    schema.config.generation.update(with_security_parameters=False)  # test_roles.py has the calls without a token
    operations = [each.ok() for each in schema.get_all_operations()]
    # What is read first, and what is removed last, so that most calls meet something.
    for operation in sorted(operations, key=lambda each: (each.method != "get", each.method == "delete")):
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @hypothesis.settings(max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(hypothesis.strategies.one_of(modes))
        def call(case):
            limiter.reset()
            case.call_and_validate(headers=headers, checks=CHECKS)
            if case.path_parameters:  # a random one names nothing
                name = "Neg" if "/ops/" in case.path else "ada"
                case.path_parameters = {key: name if key == "name" else 1 for key in case.path_parameters}
                assert case.call_and_validate(headers=headers, checks=CHECKS).status_code != 401

        with subtests.test(operation.label):
            call()


def with_one_awkward_value(body):
    for key in body if isinstance(body, dict) else range(len(body)):
        inner = with_one_awkward_value(body[key]) if isinstance(body[key], dict | list) else AWKWARD
        for value in inner:
            changed = copy.copy(body)
            changed[key] = value
            yield changed


@pytest.mark.parametrize("store_settings", DATABASES, indirect=True)
def test_no_awkward_value_in_a_good_body_is_a_server_error(app, admins_token, bodies):
    """Random bodies are mostly refused at the door, and never hold half a character."""
    program, failures = a_program(app, admins_token), []
    for (method, path), body in bodies.items():
        for changed in with_one_awkward_value(body):
            if program.open(path, method=method, json=changed).status_code >= 500:
                failures.append((method, path, ascii(changed)[:600]))
    lists = [path for method, path in bodies if method == "POST" and program.get(path).status_code >= 500]
    assert (failures, lists) == ([], [])
