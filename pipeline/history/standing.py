"""How a run stands against the history, for whoever started it."""

from collections.abc import Sequence

from opverify.pipeline.core.errors import some_of
from opverify.pipeline.history.changes import Regression
from opverify.pipeline.history.digest import change_lines, one_line
from opverify.pipeline.history.gap_counts import count_findings_without_history, targets_without_history
from opverify.pipeline.history.gaps import no_longer_compared
from opverify.pipeline.history.peers import count_first_findings
from opverify.pipeline.history.regressions import is_marked_known, news_of, places_of_sightings, regressions_shown_by
from opverify.pipeline.history.series import Point
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import ReviewRow
from opverify.pipeline.store.kinds import ChangeKind, RegressionState
from opverify.pipeline.store.tables import RunRow

_START = "To take what this run finds as the starting point, run the same command once with --start-history."


class RegressionInRun(Record):
    """A regression, with the case and target under which this run shows it."""

    id: int
    kind: ChangeKind
    case: str
    target: str
    detail: str

    def __str__(self) -> str:
        return f"regression #{self.id}: {self.detail}"


class MendedInRun(Record):
    case: str
    target: str
    detail: str


class Standing(Record):
    news: tuple[str, ...] = ()
    """A line for each group of changes."""
    regressions: tuple[RegressionInRun, ...] = ()
    """The confirmed and flaky ones that the run shows, new or not, without those that are known issues."""
    suspects: tuple[RegressionInRun, ...] = ()
    """Those on which the re-run said nothing."""
    mended: tuple[MendedInRun, ...] = ()
    """What passes in this run, and did not before."""
    first_findings: int = 0
    """How many findings have no earlier result in their series, and so cannot be regressions."""
    is_in_history: bool = False
    """False for a cancelled run, which is compared with nothing."""
    no_longer_compared: int = 0
    """How many results say nothing on their target, though their case was compared before."""
    targets_without_history: tuple[str, ...] = ()
    """Of a run that was submitted with `needs_history`: the targets on which no case has an earlier result."""
    findings_without_history: int = 0
    """Of such a run: how many findings have none."""

    @property
    def doubts(self) -> list[str]:
        """Why a run that shows no regression may still have one."""
        if not self.is_in_history:
            return ["The run did not finish, so it was not compared with the history."]
        found = [no_longer_compared(self.no_longer_compared)] if self.no_longer_compared else []
        if self.targets_without_history:
            lacking = f"There is no history to compare with for these cases on {some_of(self.targets_without_history)}."
            found.append(f"{lacking} If there was one, restore it, or see if the seed or the device changed. {_START}")
        elif self.findings_without_history:
            lacking = f"Findings with no earlier result, which may be regressions: {self.findings_without_history:,}."
            found.append(f"{lacking} Mend them, or list them under known_issues. {_START}")
        return found

    @property
    def lines(self) -> list[str]:
        shown = (("Regressions in this run", self.regressions), ("Not confirmed by a re-run", self.suspects))
        listed = [f"{what}: {some_of(f'#{each.id}' for each in some)}" for what, some in shown if some]
        return [*self.news, *(f"{line}. See: opverify regressions show NUMBER" for line in listed)]


def together(standings: Sequence[Standing]) -> Standing:
    """Of several runs that are reported as one."""
    return Standing(
        news=tuple(line for each in standings for line in each.news),
        regressions=tuple(shown for each in standings for shown in each.regressions),
        suspects=tuple(shown for each in standings for shown in each.suspects),
        mended=tuple(shown for each in standings for shown in each.mended),
        first_findings=sum(each.first_findings for each in standings),
        is_in_history=all(each.is_in_history for each in standings),
        no_longer_compared=sum(each.no_longer_compared for each in standings),
        targets_without_history=tuple(sorted({name for each in standings for name in each.targets_without_history})),
        findings_without_history=sum(each.findings_without_history for each in standings),
    )


def is_concluded(store: Store, run_id: int) -> bool:
    """In a lab that comes a little after the run's end, or after its re-run."""
    with store.reading() as session:
        review = session.get(ReviewRow, run_id)
        return review is not None and review.settled


def standing_of(store: Store, run_id: int) -> Standing:
    with store.reading() as session:
        news, places = news_of(session, run_id), places_of_sightings(session, run_id)
        first_findings, review = count_first_findings(session, run_id), session.get(ReviewRow, run_id)
        is_refused = review and review.counts and session.get_one(RunRow, run_id).needs_history
        new_targets = targets_without_history(session, run_id) if is_refused else []
        new_findings = count_findings_without_history(session, run_id) if is_refused else 0
    shown = [each for each in regressions_shown_by(store, run_id) if not is_marked_known(each.triage)]

    def in_state(*states: RegressionState) -> tuple[RegressionInRun, ...]:
        return tuple(
            RegressionInRun(id=each.id, kind=ChangeKind(each.kind), case=case, target=point.target, detail=each.detail)
            for each in shown
            for case, point in places[each.id]
            if each.state in states and not _is_excused(each, point)
        )

    return Standing(
        news=tuple(map(one_line, change_lines(news))),
        # One that another run has fixed meanwhile is still in this one.
        regressions=in_state(RegressionState.OPEN, RegressionState.FIXED, RegressionState.FLAKY),
        suspects=in_state(RegressionState.SUSPECTED),
        mended=tuple(
            MendedInRun(case=each.case, target=each.target, detail=each.detail)
            for each in news
            if each.kind is ChangeKind.FIXED
        ),
        first_findings=first_findings,
        is_in_history=bool(review and review.counts),
        no_longer_compared=(review and review.no_longer_compared) or 0,
        targets_without_history=tuple(new_targets),
        findings_without_history=new_findings,
    )


def _is_excused(regression: Regression, point: Point) -> bool:
    """A busy machine times out or declines now and then, but it does not crash or miscalculate."""
    if regression.state is not RegressionState.FLAKY:
        return False
    if point.verdict not in (Verdict.TIMEOUT, Verdict.UNSUPPORTED):
        return point.passes
    was_cleared_by_the_rerun = point.id == regression.after.result_id
    return point.repeated is False or was_cleared_by_the_rerun
