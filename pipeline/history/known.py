"""A known regression excuses the finding that was triaged, and nothing worse."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.history.flips import is_worse
from opverify.pipeline.history.peers import chunks, point_columns
from opverify.pipeline.history.series import Point
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import KnownRegression
from opverify.pipeline.spec.verdicts import FINDINGS
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import RegressionRow, TriageRow
from opverify.pipeline.store.kinds import LIVE, TriageAction
from opverify.pipeline.store.series_columns import largest_error, most_units
from opverify.pipeline.store.tables import ResultRow


def with_known_issues(store: Store, plan: Plan) -> Plan:
    """Until a known regression is fixed, runs expect its finding as if their suite listed it."""
    query = (
        select(ResultRow.case_id, ResultRow.canonical_target, ResultRow.verdict, TriageRow)
        .join_from(TriageRow, RegressionRow)
        .join(ResultRow, ResultRow.id == RegressionRow.first_bad_id)
        .where(TriageRow.action == TriageAction.KNOWN, RegressionRow.state.in_(LIVE), ResultRow.verdict.in_(FINDINGS))
        .order_by(RegressionRow.id.desc(), TriageRow.id.desc())  # a later regression of a series is a worse one
    )
    known: dict[str, tuple[KnownRegression, ...]] = defaultdict(tuple)
    with store.reading() as session:
        for case_id, target, verdict, step in session.execute(query):
            number = step.regression_id
            reason = f"regression {number}, by {step.author}: {step.reason or step.link}"
            issue = KnownRegression(regression=number, target=target, verdict=verdict, reason=reason, link=step.link)
            known[case_id] += (issue,)

    def expecting(job: Job) -> Job:
        today = known.get(job.case_id, ())
        return job if job.known_regressions == today else job.model_copy(update={"known_regressions": today})

    return plan.with_each(expecting)


def expected_regression(result: Result) -> int | None:
    issue = result.known_issue
    return issue.regression if isinstance(issue, KnownRegression) and result.verdict.is_finding else None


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
