"""What a run has found: by target, by cause, and result by result."""

from dataclasses import dataclass

from opverify.pipeline.history.baselines import is_in_history, list_baselines
from opverify.pipeline.history.causes import ChangeGroup, RegressionFilter, fix_groups, regression_groups
from opverify.pipeline.history.gaps import gaps_of
from opverify.pipeline.history.scores import TargetScore, previous_run, target_scores
from opverify.pipeline.history.standing import is_concluded
from opverify.pipeline.store.browsing import FindingGroup, ResultFilter, ResultSummary, browse_results, finding_groups
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tables import RunState
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, run_or_404

routes = ApiRoutes("outcomes")


class ResultsQuery(Paging, ResultFilter):
    pass


@dataclass(frozen=True)
class RunSummary:
    previous_run_id: int | None  # of the same name
    targets: list[TargetScore]
    is_concluded: bool  # the history has reviewed it, so its news is complete
    news: list[ChangeGroup]
    is_baseline: bool
    can_be_baseline: bool  # it is a part of the history
    gaps: list[str]  # what it did not compare


@routes.operation("GET", "/runs/<int:run_id>/summary", "get_run_summary", Role.VIEWER)
def summary(run_id: int) -> RunSummary:
    """How each target did beside the run before, and what the run broke and fixed."""
    store, run = current_lab().store, run_or_404(run_id)
    concluded = is_concluded(store, run.id)  # first, so that the news which is read after it is complete
    is_baseline = any(each.run_id == run.id for each in list_baselines(store))
    with store.reading() as session:
        before = previous_run(session, run)
        # Half a run would seem to have fixed half of the findings.
        targets = target_scores(session, run.id, before if run.state is RunState.FINISHED else None)
        news = regression_groups(session, RegressionFilter(state="all", run=run.id)) + fix_groups(session, run.id)
        counts, gaps = is_in_history(session, run.id), gaps_of(session, run.id)
        return RunSummary(before, targets, concluded, news, is_baseline, counts, gaps)


@routes.operation("GET", "/runs/<int:run_id>/findings", "list_run_findings", Role.VIEWER)
def findings(run_id: int, query: ResultsQuery) -> Page[FindingGroup]:
    """A run's findings grouped by op, target and likely cause. What fails on ordinary data comes first."""
    run = run_or_404(run_id)
    with current_lab().store.reading() as session:
        return query.answer(*finding_groups(session, run.id, query, skip=query.skip, limit=query.per_page))


@routes.operation("GET", "/runs/<int:run_id>/results", "list_run_results", Role.VIEWER)
def results(run_id: int, query: ResultsQuery) -> Page[ResultSummary]:
    """A run's results in brief, with findings first and passes last."""
    run = run_or_404(run_id)
    with current_lab().store.reading() as session:
        return query.answer(*browse_results(session, run, query, skip=query.skip, limit=query.per_page))
