"""Have TensorFlow load on another core while a command imports the rest, and reads its suite."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from opverify.pipeline.sandbox.zygotes import Zygotes


def head_start() -> "Zygotes | None":
    """The same each time. None for a command that leaves its work to a lab."""
    from opverify.pipeline.run.preloading import preload_reference
    from opverify.pipeline.sandbox.zygotes import Zygotes

    context = click.get_current_context()
    if __name__ not in context.meta and context.params.get("server") is None:
        context.meta[__name__] = preload_reference(context.with_resource(closing(Zygotes())))
    return context.meta.get(__name__)
