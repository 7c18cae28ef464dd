"""How a run stands against the history, for whoever started it."""

from collections.abc import Collection, Iterable

from opverify.pipeline.history.changes import some_of
from opverify.pipeline.history.digest import change_lines, one_line
from opverify.pipeline.history.kinds import State
from opverify.pipeline.report.exit_status import ExitStatus, exit_status
from opverify.pipeline.spec.results import Record, Result
from opverify.pipeline.spec.rules import KnownIssue
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import ReviewRow
from opverify.pipeline.store.regressions import news_of, regressions_shown_by

_OLD = KnownIssue(reason="It is no regression.")


class Standing(Record):
    news: tuple[str, ...]
    """A line for each group of changes."""
    regressions: tuple[int, ...]
    """The confirmed ones that the run shows, new or not, without those that are known issues."""
    suspects: tuple[int, ...]
    """Those on which the re-run said nothing."""

    @property
    def lines(self) -> list[str]:
        shown = (("Regressions in this run", self.regressions), ("Not confirmed by a re-run", self.suspects))
        listed = [f"{what}: {some_of(f'#{number}' for number in numbers)}" for what, numbers in shown if numbers]
        return [*self.news, *(f"{line}. See: opverify regressions show NUMBER" for line in listed)]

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
        news = news_of(session, run_id)
    shown = [each for each in regressions_shown_by(store, run_id) if not each.is_known]
    return Standing(
        news=tuple(map(one_line, change_lines(news))),
        # One that another run has fixed meanwhile is still in this one.
        regressions=tuple(each.id for each in shown if each.state in (State.OPEN, State.FIXED)),
        suspects=tuple(each.id for each in shown if each.state is State.SUSPECTED),
    )
