"""How values read on a page."""

from datetime import timedelta

from flask import Flask
from markupsafe import Markup

from opverify.pipeline.report import details
from opverify.pipeline.spec.verdicts import Verdict

# Each has a sign and a word as well as a colour.
_SIGNS = {
    Verdict.PASS: "✓",
    Verdict.IMPRECISE: "≈",
    Verdict.MISMATCH: "≠",
    Verdict.CRASH: "✕",
    Verdict.TIMEOUT: "∞",
    Verdict.UNSUPPORTED: "∅",
    Verdict.INCONCLUSIVE: "?",
    Verdict.INVALID: "!",
    Verdict.ERROR: "!",
    Verdict.SKIPPED: "»",
}


def install(app: Flask) -> None:
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.finalize = _printable
    app.jinja_env.globals["details"] = details  # pages word a result as the reports do
    app.jinja_env.filters.update(sign=_SIGNS.get, thousands=_thousands, duration=_duration)


def _printable(value: object) -> object:
    return details.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _thousands(number: int) -> str:
    return f"{number:,}"


def _duration(span: timedelta | float) -> str:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds >= 3600:
        return f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min"
    if seconds >= 60:
        return f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
