"""`opverify explore`."""

from typing import Any

import click

from opverify.cli.head_start import head_start
from opverify.cli.options import draws_option, verifying_options
from opverify.cli.sections import SectionedCommand
from opverify.pipeline.ops.graphs.rounds import TIMEOUT

_GRAPHS = 200


@click.command(cls=SectionedCommand)
@click.option(
    "--graphs", type=click.IntRange(min=1), metavar="N", help=f"Stop after so many; {_GRAPHS} without --seconds."
)
@click.option(
    "--seconds", type=click.FloatRange(0, 1e7, min_open=True), metavar="S", help="Stop after about this time."
)
@verifying_options
@draws_option
@click.option(
    "--timeout",
    type=float,
    default=TIMEOUT,
    metavar="SECONDS",
    help="For a conversion, for loading, and for each call.",
    show_default=True,
)
def explore(graphs: int | None, seconds: float | None, **flags: Any) -> None:
    """Verify random graphs, and list the distinct faults that they find.

    Each finding is reduced to the fewest ops and smallest shapes, and gets a reproducer.
    """
    head_start("tensorflow")
    from opverify.cli.exploring import explore_and_exit

    explore_and_exit(graphs or (None if seconds else _GRAPHS), seconds, flags | {"diagnose": True})
