"""How a run is reported that fails only on regressions."""

from collections.abc import Collection, Iterable

from opverify.pipeline.history.standing import Standing
from opverify.pipeline.report import junit
from opverify.pipeline.report.exit_status import ExitStatus, exit_status
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import KnownIssue

_OLD = KnownIssue(reason="It is no regression.")


class Gate:
    def __init__(self, standing: Standing) -> None:
        self.standing = standing
        suspected = ((each, junit.Outcome("error", f"suspected {each}", each.kind.value)) for each in standing.suspects)
        confirmed = ((each, junit.Outcome("failure", str(each), each.kind.value)) for each in standing.regressions)
        self._outcomes = {(each.case, each.target): outcome for each, outcome in (*suspected, *confirmed)}

    def excuses(self, results: Iterable[Result]) -> list[str]:
        """Why findings do not fail a run that fails only on regressions."""
        count = sum(each.fails_the_run and (each.case, each.target) not in self._outcomes for each in results)
        if not count or self.standing.doubts:
            return []
        new = self.standing.first_findings
        first = f" With no earlier result to compare with: {new:,}." if new else ""
        return [f"Findings that are no regression, and do not fail the run: {count:,}.{first}"]

    def outcome_of(self, result: Result) -> junit.Outcome | None:
        """The usual one in JUnit, with regressions in the place of findings."""
        if outcome := self._outcomes.get((result.case, result.target)):
            return outcome
        if result.fails_the_run:
            return junit.Outcome("skipped", f"no regression ({result.verdict}: {result.message})")
        return junit.outcome_of(result)

    def exit_status(self, results: Iterable[Result], named_targets: Collection[str]) -> ExitStatus:
        """The usual one, with regressions in the place of findings."""
        if self.standing.regressions:
            return ExitStatus.FINDING
        excused = (each.model_copy(update={"known_issue": _OLD}) if each.fails_the_run else each for each in results)
        is_unsure = self.standing.suspects or self.standing.doubts
        return exit_status(excused, named_targets) or (ExitStatus.INCOMPLETE if is_unsure else ExitStatus.OK)
