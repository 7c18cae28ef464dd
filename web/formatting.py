"""How values read on a page."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

from flask import Flask, request, url_for
from markupsafe import Markup

from opverify.pipeline.core.printable import printable
from opverify.pipeline.report import details
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.columns import storable
from opverify.pipeline.store.references import without_hashes
from opverify.pipeline.store.tallies import findings_in

_THINNEST_SHARE = 0.01  # one failure among thousands still shows in a bar


def install(app: Flask) -> None:
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.finalize = _printable
    app.jinja_env.globals.update(
        details=details, url_with=url_with, result_url=result_url, without_hashes=without_hashes
    )
    app.url_defaults(_spell_out_surrogates)
    app.jinja_env.filters.update(
        sign=details.SIGNS.get,
        thousands=_thousands,
        counted=counted,
        figure=figure,
        percent=percent,
        duration=_duration,
        ago=_ago,
        shares=_shares,
        findings=findings_in,
        attributes=_attributes,
    )


def url_with(**changes: object) -> str:
    """This page with some values of its query replaced, or dropped by None. Any other change starts at page 1."""
    kept = [(key, value) for key, value in request.args.items(multi=True) if key not in ("page", *changes)]
    query = urlencode(kept + [(key, value) for key, value in changes.items() if value is not None])
    return quote(request.script_root + request.path) + (f"?{query}" if query else "")


def result_url(result_id: int) -> str:
    return url_for("results.show", result_id=result_id)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def figure(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e6 else f"{number:.3g}"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return ""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def _printable(value: object) -> object:
    if isinstance(value, str) and not value.isprintable() and not isinstance(value, Markup):
        return printable(value)
    return value


def _spell_out_surrogates(_endpoint: str, values: dict[str, object]) -> None:
    """A file name that was not UTF-8 has them, and no URL can."""
    values.update({key: storable(value) for key, value in values.items() if isinstance(value, str)})


def _thousands(number: int) -> str:
    return f"{number:,}"


def _duration(span: timedelta | float) -> str:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds >= 3600:
        return f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min"
    if seconds >= 60:
        return f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    minutes = int(abs(seconds) // 60)
    if not minutes:
        return "just now" if seconds > -5 else "in under a minute"
    span = f"{minutes} min" if minutes < 60 else f"{minutes // 60} h" if minutes < 2880 else f"{minutes // 1440} days"
    return f"{span} ago" if seconds > 0 else f"in {span}"


def _shares(counts: Mapping[Verdict, int]) -> Iterator[tuple[Verdict, float, float]]:
    """Where each verdict starts in a bar of 100, and its width. Passes come first."""
    least = _THINNEST_SHARE * sum(counts.values())
    widths = {verdict: max(count, least) for verdict, count in counts.items() if count}
    start, whole = 0.0, sum(widths.values())
    for verdict in sorted(widths, key=lambda each: (each is not Verdict.PASS, each.precedence)):
        yield verdict, round(start, 2), round(width := 100 * widths[verdict] / whole, 2)
        start += width


def _attributes(values: Mapping[str, object]) -> Markup:
    """True stands for an attribute without a value, and False or None for none at all."""
    return Markup().join(
        Markup(" {}").format(name) if value is True else Markup(' {}="{}"').format(name, _printable(value))
        for name, value in values.items()
        if value is not None and value is not False
    )
