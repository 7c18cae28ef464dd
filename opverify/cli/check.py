"""`opverify check`."""

from pathlib import Path
from typing import Any

import click

from opverify.cli.options import PATH, model_options, run_options


@click.command()
@click.argument("model", type=PATH)
@model_options
@run_options
def check(model: Path, **flags: Any) -> None:
    """Verify one model.

    MODEL is a GraphDef, a SavedModel, a Keras file, a checkpoint, or an archive of one of them.
    """
    from opverify.cli.flags import model_case, spelled_flags
    from opverify.cli.running import command, verify_suite
    from opverify.pipeline.spec.suites import Suite

    case = model_case(model, flags)
    of_the_case = {
        parameter.name: parameter.opts[0]
        for parameter in check.params
        if parameter.name in flags and parameter.name in type(case).model_fields and parameter.name != "targets"
    }
    again = f"{command('check', model)} {spelled_flags(flags, of_the_case)}".strip()
    verify_suite(Suite(name="check", cases=(case,)), Path(), flags, lambda _: again)
