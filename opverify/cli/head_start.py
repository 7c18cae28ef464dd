"""Have the reference load on another core while a command imports the rest, and plans its suite."""

import hashlib
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from opverify.pipeline.sandbox.zygotes import Zygotes
    from opverify.pipeline.spec.suites import Suite

_CONVERTED_FILE = re.compile(r"(?<=model=)[^,']*")


def head_start(source: Path | str) -> "Zygotes | None":
    """`source` is a model, or a format. It gives the same each time; None for a command that leaves all to a lab."""
    from opverify.pipeline.core.source_formats import format_in
    from opverify.pipeline.run.preloading import preload_reference, preload_targets
    from opverify.pipeline.sandbox.zygotes import Zygotes

    context = click.get_current_context()
    if __name__ not in context.meta and context.params.get("server") is None:
        context.meta[__name__] = zygotes = context.with_resource(closing(Zygotes()))
        if _has_run_before(context, source):
            preload_targets(zygotes)
        else:
            preload_reference(zygotes, format_in(source.expanduser()) if isinstance(source, Path) else source)
    return context.meta.get(__name__)


def _has_run_before(context: click.Context, source: Path | str) -> bool:
    """Then the cache probably has its references. It is only a guess: one that is needed loads a little later."""
    from opverify.pipeline.core.home import cache_folder, home_folder

    def remember() -> None:
        with suppress(OSError):
            mark.touch()

    with suppress(OSError, ValueError):
        changed = source.expanduser().stat().st_mtime_ns if isinstance(source, Path) else None
        asked = {key: value for key, value in context.params.items() if not key.endswith("_file")}  # of reports
        facts = _CONVERTED_FILE.sub("", ascii((Path.cwd(), context.command_path, asked, source, changed)))
        mark = cache_folder(home_folder()) / f"asked-{hashlib.sha256(facts.encode()).hexdigest()}"
        context.call_on_close(remember)
        return mark.exists()
    return False


def head_start_for(suite: "Suite", folder: Path) -> "Zygotes | None":
    """By its first case."""
    model = getattr(first := suite.cases[0], "model", None)
    return head_start(folder / model.expanduser() if model else first.format)
