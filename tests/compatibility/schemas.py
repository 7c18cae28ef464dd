"""A JSON Schema or an OpenAPI document as facts about the JSON itself. The names of its models are in none of them."""

import re

NEEDS = "needs "
_LIMITS = re.compile(r"(exclusiveM|m)(in|ax)(imum|Length|Items)")


def facts_of_schema(subject, schema, is_input):
    return _facts(subject, "", schema, schema, is_input)


def facts_of_openapi(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            roles = [role for each in operation["security"] for role in each["token"]]
            yield route, f"for {roles[0] if roles else 'anyone'}"
            for each in operation["parameters"]:
                if each["in"] != "path":
                    yield from _facts(route, each["name"], each["schema"], document, True)
                    yield from [(route, NEEDS + each["name"])] * each.get("required", False)
            messages = {"takes": operation.get("requestBody", {})}
            messages |= {f"answers {status}": answer for status, answer in operation["responses"].items()}
            for verb, message in messages.items():
                yield from [(route, verb)] * bool(message)
                for media, content in message.get("content", {}).items():
                    yield route, f"{verb} {media}"
                    yield from _facts(f"{route} {verb}", "", content["schema"], document, verb == "takes")


def _facts(subject, key, schema, root, is_input, within=()):
    """An object is a subject, and its keys are facts of it. With no key, the schema is the subject's own."""
    if not isinstance(schema, dict) or schema.get("$ref") in within:
        return
    if reference := schema.get("$ref"):
        within = (*within, reference)
    schema = _resolved(schema, root)
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    kinds = [_resolved(choice, root).get("required", [""])[0] for choice in choices]
    for choice, kind in zip(choices, kinds, strict=True):  # several objects are told apart by the key that each needs
        name = f"{key}({kind})" if kind and len(set(kinds) - {""}) > 1 else key
        yield from _facts(subject, name, choice, root, is_input, within)
    for inner in (schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())):
        yield from _facts(subject, f"{key}[]", inner, root, is_input, within)
    inside = f"{subject}.{key}" if key else subject
    for name, inner in schema.get("properties", {}).items():
        yield from _facts(inside, name, inner, root, is_input, within)
        yield from [(inside, NEEDS + name)] * (is_input and name in schema.get("required", ()))
    if key:
        yield from ((subject, fact) for fact in _about_a_value(key, schema, is_input))


def _about_a_value(key, schema, is_input):
    yield key
    if "type" in schema:
        yield f"{key} {schema['type']}"
    yield from (f"{key}={value}" for value in schema.get("enum", [schema["const"]] if "const" in schema else ()))
    if is_input:
        yield from (f"{NEEDS}{key} {limit} {schema[limit]:g}" for limit in schema if _LIMITS.fullmatch(limit))
        if isinstance(schema.get("default"), str | int | float):
            yield f"{key} defaults to {schema['default']}"


def _resolved(schema, root):
    if "$ref" not in schema:
        return schema
    for step in schema["$ref"].split("/")[1:]:
        root = root[step]
    return root | schema
