"""What a run's results mean to a script."""

from collections.abc import Collection, Sequence
from enum import IntEnum

from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict


class ExitStatus(IntEnum):
    OK = 0
    FINDING = 1
    INVALID = 2
    INCOMPLETE = 3


def uncompared_targets(results: Sequence[Result], named_targets: Collection[str]) -> list[str]:
    """Those that the user named and that gave only `unsupported` and `inconclusive` results."""
    telling = {result.target for result in results if not _says_nothing(result)}
    return sorted(set(named_targets) - telling)


def exit_status(results: Sequence[Result], named_targets: Collection[str]) -> ExitStatus:
    verdicts = {result.verdict for result in results}
    if any(result.fails_the_run for result in results):
        return ExitStatus.FINDING
    if Verdict.INVALID in verdicts:
        return ExitStatus.INVALID
    if verdicts & {Verdict.ERROR, Verdict.SKIPPED} or all(map(_says_nothing, results)):
        return ExitStatus.INCOMPLETE
    return ExitStatus.INCOMPLETE if uncompared_targets(results, named_targets) else ExitStatus.OK


def _says_nothing(result: Result) -> bool:
    return result.verdict in (Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE)
