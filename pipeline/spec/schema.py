"""The JSON Schema of suite files."""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import BeforeValidatorFunctionSchema

from opverify.pipeline.spec.base import OneOrMany
from opverify.pipeline.spec.reading import IGNORED_KEYS
from opverify.pipeline.spec.suites import Suite


class SpecSchemas(GenerateJsonSchema):
    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        generated = super().function_before_schema(schema)
        if schema["function"]["function"] is OneOrMany.func:
            return {"anyOf": [generated, generated["items"]]}
        return generated


def suite_schema() -> JsonSchemaValue:
    return {
        "$schema": SpecSchemas.schema_dialect,
        **Suite.model_json_schema(schema_generator=SpecSchemas),
        "patternProperties": {IGNORED_KEYS.pattern: {}},
    }
