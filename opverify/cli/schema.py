"""`opverify schema`."""

import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of suite files, for editors and linters."""
    from opverify.pipeline.spec.schema import suite_schema

    click.echo(json.dumps(suite_schema(), indent=2))
