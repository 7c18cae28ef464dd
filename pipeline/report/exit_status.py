"""What a run's results mean to a script."""

from collections.abc import Collection, Iterable
from enum import IntEnum

from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_SAY_NOTHING = (Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE)


class ExitStatus(IntEnum):
    OK = 0
    FINDING = 1
    INVALID = 2
    INCOMPLETE = 3


def uncompared_targets(seen: Iterable[tuple[str, Verdict]], named_targets: Collection[str]) -> list[str]:
    """Those that the user named and that gave only `unsupported` and `inconclusive` results."""
    return sorted(set(named_targets) - {target for target, verdict in seen if verdict not in _SAY_NOTHING})


def exit_status(results: Iterable[Result], named_targets: Collection[str]) -> ExitStatus:
    seen: set[tuple[str, Verdict]] = set()
    for result in results:
        if result.fails_the_run:
            return ExitStatus.FINDING
        seen.add((result.target, result.verdict))
    verdicts = {verdict for _, verdict in seen}
    if Verdict.INVALID in verdicts:
        return ExitStatus.INVALID
    if verdicts & {Verdict.ERROR, Verdict.SKIPPED} or verdicts.issubset(_SAY_NOTHING):
        return ExitStatus.INCOMPLETE
    return ExitStatus.INCOMPLETE if uncompared_targets(seen, named_targets) else ExitStatus.OK
