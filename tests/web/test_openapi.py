import schemathesis


def test_the_document_is_valid_openapi_and_has_every_route_of_the_api(app, api):
    document = api.get("/api/v1/openapi.json").json
    schemathesis.openapi.from_dict(document).validate()
    described = {entry["operationId"] for path in document["paths"].values() for entry in path.values()}
    routes = {rule.endpoint for rule in app.url_map.iter_rules() if rule.rule.startswith("/api/")}
    wanted = {name.removeprefix("api_").replace(".", "_").rstrip("_") for name in routes if "worker_api" not in name}
    assert described == wanted | {"health_health", "health_metrics"}
