"""The verdict that each kind of failure stands for."""

from collections.abc import Mapping

from opverify.pipeline.core.errors import InvalidInput, OpverifyError, TargetFailure, Unsupported
from opverify.pipeline.sandbox.sandbox import ChildDied, DeadlinePassed
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import BadOutputs, Unproven, WrongInputs

_VERDICTS: Mapping[type[OpverifyError], Verdict] = {
    InvalidInput: Verdict.INVALID,
    Unsupported: Verdict.UNSUPPORTED,
    BadOutputs: Verdict.MISMATCH,
    WrongInputs: Verdict.MISMATCH,
    Unproven: Verdict.INCONCLUSIVE,
    TargetFailure: Verdict.CRASH,
    ChildDied: Verdict.CRASH,
    DeadlinePassed: Verdict.TIMEOUT,
}


def verdict_for(error: OpverifyError) -> Verdict:
    return next((verdict for kind, verdict in _VERDICTS.items() if isinstance(error, kind)), Verdict.ERROR)
