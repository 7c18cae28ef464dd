"""A known regression excuses the finding that was triaged, and nothing worse."""

import re
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.history.flips import is_worse
from opverify.pipeline.history.peers import chunks, point_columns
from opverify.pipeline.history.series import Point
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import KnownIssue
from opverify.pipeline.store.history_tables import RegressionRow
from opverify.pipeline.store.series_columns import largest_error, most_units
from opverify.pipeline.store.tables import ResultRow

_REASON = re.compile(r"regression (\d{1,18}), by ")


def regression_behind(issue: KnownIssue | None) -> int | None:
    """None for a suite's own known issue."""
    return int(named[1]) if issue and (named := _REASON.match(issue.reason)) else None


def expected_regression(result: Result) -> int | None:
    return regression_behind(result.known_issue) if result.verdict.is_finding else None


def without_outgrown_issues(session: Session, results: Sequence[Result]) -> list[Result]:
    query = select(RegressionRow.id, *point_columns(ResultRow))
    query = query.join(ResultRow, ResultRow.id == RegressionRow.first_bad_id)
    triaged = {
        number: Point(*columns)
        for numbers in chunks(sorted(filter(None, set(map(expected_regression, results)))))
        for number, *columns in session.execute(query.where(RegressionRow.id.in_(numbers)))
    }

    def checked(result: Result) -> Result:
        if (number := expected_regression(result)) is None or (then := triaged.get(number)) is None:
            return result
        now = then._replace(verdict=result.verdict, units=most_units(result), largest_error=largest_error(result))
        if not is_worse(now, then):
            return result
        return result.model_copy(update={"known_issue": None}).noted(f"It is worse than the known regression {number}.")

    return list(map(checked, results))
