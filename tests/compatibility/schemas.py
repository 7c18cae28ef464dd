"""A JSON Schema or an OpenAPI document as a list of small facts, so that two of them compare line by line."""

import json
import re

REQUIRES = " requires "
_LIMITS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
)


def facts_of_schema(name, schema, is_input):
    yield from _facts(name, schema, is_input)
    for definition, inner in schema.get("$defs", {}).items():
        yield from _facts(definition, inner, is_input)


def facts_of_openapi(document):
    definitions, sent = document["components"]["schemas"], []
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            yield f"{route} is {operation['operationId']}, for {json.dumps(operation['security'])}"
            for parameter in operation["parameters"]:
                yield from _facts(f"{route} {parameter['in']} {parameter['name']}", parameter["schema"], True)
                yield from [f"{route}{REQUIRES}{parameter['name']}"] * parameter.get("required", False)
            if body := operation.get("requestBody"):
                yield f"{route}{REQUIRES}a body"
                yield from _contents(f"{route} takes", body, True)
            for status, answer in operation["responses"].items():
                if status != "default":  # which is the one Failure everywhere
                    yield f"{route} answers {status}"
                    yield from _contents(f"{route} answers {status}", answer, False)
            sent += [operation["parameters"], body]
    inputs = _named_in(sent)
    while more := _named_in([definitions[name] for name in inputs]) - inputs:
        inputs |= more
    for name, schema in definitions.items():
        yield from _facts(name, schema, name in inputs)


def _contents(where, message, is_input):
    for media, content in message.get("content", {}).items():
        yield from _facts(f"{where} {media}", content["schema"], is_input)


def _named_in(value):
    return set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(value)))


def _facts(where, schema, is_input):
    if not isinstance(schema, dict):
        return
    yield where
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _facts(where, choice, is_input)
    if "$ref" in schema or "type" in schema:
        yield f"{where}: {schema.get('type') or schema['$ref'].rpartition('/')[2]}"
    for value in schema.get("enum", [schema["const"]] if "const" in schema else ()):
        yield f"{where} may be {json.dumps(value)}"
    for key, inner in schema.get("properties", {}).items():
        yield from _facts(f"{where}.{key}", inner, is_input)
    for inner in (schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())):
        yield from _facts(f"{where}[]", inner, is_input)
    if is_input:
        yield from (f"{where}{REQUIRES}{key}" for key in schema.get("required", ()))
        yield from (f"{where}{REQUIRES}{limit} {schema[limit]:g}" for limit in _LIMITS if limit in schema)
        if schema.get("default") not in (None, [], {}):
            yield f"{where} is {json.dumps(schema['default'])} by default"
