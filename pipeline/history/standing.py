"""How a run stands against the history, for whoever started it."""

from collections.abc import Collection, Iterable
from functools import cached_property

from opverify.pipeline.history.changes import some_of
from opverify.pipeline.history.digest import change_lines, one_line
from opverify.pipeline.history.kinds import ChangeKind, RegressionState
from opverify.pipeline.report import junit
from opverify.pipeline.report.exit_status import ExitStatus, exit_status
from opverify.pipeline.spec.results import Record, Result
from opverify.pipeline.spec.rules import KnownIssue
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import ReviewRow
from opverify.pipeline.store.regressions import news_of, places_of_sightings, regressions_shown_by
from opverify.pipeline.store.series import count_first_findings

_OLD = KnownIssue(reason="It is no regression.")


class RegressionInRun(Record):
    """A regression, with the case and target under which this run shows it."""

    id: int
    kind: ChangeKind
    case: str
    target: str
    detail: str

    def __str__(self) -> str:
        return f"regression #{self.id}: {self.detail}"


class Standing(Record):
    news: tuple[str, ...] = ()
    """A line for each group of changes."""
    regressions: tuple[RegressionInRun, ...] = ()
    """The confirmed ones that the run shows, new or not, without those that are known issues."""
    suspects: tuple[RegressionInRun, ...] = ()
    """Those on which the re-run said nothing."""
    first_findings: int = 0
    """How many findings have no earlier result in their series, and so cannot be regressions."""

    @property
    def lines(self) -> list[str]:
        shown = (("Regressions in this run", self.regressions), ("Not confirmed by a re-run", self.suspects))
        listed = [f"{what}: {some_of(f'#{each.id}' for each in some)}" for what, some in shown if some]
        return [*self.news, *(f"{line}. See: opverify regressions show NUMBER" for line in listed)]

    def excuses(self, results: Iterable[Result]) -> list[str]:
        """Why findings do not fail a run that fails only on regressions. A history that was lost must show."""
        count = sum(each.fails_the_run and (each.case, each.target) not in self._outcomes for each in results)
        if not count:
            return []
        first = f" With no earlier result to compare with: {self.first_findings:,}." if self.first_findings else ""
        return [f"Findings that are no regression, and do not fail the run: {count:,}.{first}"]

    def outcome_of(self, result: Result) -> junit.Outcome | None:
        """The usual one in JUnit, with regressions in the place of findings."""
        if outcome := self._outcomes.get((result.case, result.target)):
            return outcome
        if result.fails_the_run:
            return junit.Outcome("skipped", f"no regression ({result.verdict}: {result.message})")
        return junit.outcome_of(result)

    @cached_property
    def _outcomes(self) -> dict[tuple[str, str], junit.Outcome]:
        suspected = ((each, junit.Outcome("error", f"suspected {each}", each.kind.value)) for each in self.suspects)
        confirmed = ((each, junit.Outcome("failure", str(each), each.kind.value)) for each in self.regressions)
        return {(each.case, each.target): outcome for each, outcome in (*suspected, *confirmed)}

    def exit_status(self, results: Iterable[Result], named_targets: Collection[str]) -> ExitStatus:
        """The usual one, with regressions in the place of findings."""
        if self.regressions:
            return ExitStatus.FINDING
        excused = (each.model_copy(update={"known_issue": _OLD}) if each.fails_the_run else each for each in results)
        return exit_status(excused, named_targets) or (ExitStatus.INCOMPLETE if self.suspects else ExitStatus.OK)


def is_concluded(store: Store, run_id: int) -> bool:
    """In a lab that comes a little after the run's end, or after its re-run."""
    with store.reading() as session:
        review = session.get(ReviewRow, run_id)
        return review is not None and review.settled


def standing_of(store: Store, run_id: int) -> Standing:
    with store.reading() as session:
        news, places = news_of(session, run_id), places_of_sightings(session, run_id)
        first_findings = count_first_findings(session, run_id)
    shown = [each for each in regressions_shown_by(store, run_id) if not each.is_marked_known]

    def in_state(*states: RegressionState) -> tuple[RegressionInRun, ...]:
        return tuple(
            RegressionInRun(id=each.id, kind=each.change.kind, case=case, target=target, detail=each.change.detail)
            for each in shown
            for case, target in places[each.id]
            if each.state in states and each.change.kind
        )

    return Standing(
        news=tuple(map(one_line, change_lines(news))),
        regressions=in_state(
            RegressionState.OPEN, RegressionState.FIXED
        ),  # one that another run has fixed meanwhile is still in this one
        suspects=in_state(RegressionState.SUSPECTED),
        first_findings=first_findings,
    )
