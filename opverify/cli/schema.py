"""`opverify schema`."""

import json

import click


@click.command()
@click.argument("of", type=click.Choice(["suite", "report"]), default="suite")
def schema(of: str) -> None:
    """Print the JSON Schema of suite files or of the JSON report."""
    from opverify.pipeline.report.json_report import report_schema
    from opverify.pipeline.spec.schema import suite_schema

    click.echo(json.dumps(suite_schema() if of == "suite" else report_schema(), indent=2))
