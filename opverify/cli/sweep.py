"""`opverify sweep`."""

from pathlib import Path
from typing import Any

import click

from opverify.cli.options import run_options


@click.command()
@click.option("--op", "ops", multiple=True, metavar="GLOB", help="Catalogue ops, or one case by its name or id.")
@click.option("--cases", type=click.IntRange(min=1), metavar="N", help="At most this many cases of each op.")
@run_options
def sweep(ops: tuple[str, ...], cases: int | None, **flags: Any) -> None:
    """Verify catalogue ops; by default every case of every op."""
    from opverify.cli.running import command, verify_suite
    from opverify.pipeline.spec.op_cases import Sweep
    from opverify.pipeline.spec.suites import Suite

    suite = Suite(name="sweep", cases=tuple(Sweep(sweep=glob, cases=cases) for glob in ops or ["*"]))
    verify_suite(suite, Path(), flags, lambda job: command("sweep", "--op", job.name))
