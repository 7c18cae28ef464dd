import pytest

from opverify.pipeline.report.exit_status import exit_status
from opverify.pipeline.spec.results import Result


def result(text):
    target, verdict, *known = text.split()
    fields = {"case": "c", "case_id": "", "op": None, "seed": 0, "message": "", "canonical_target": target}
    return Result(target=target, verdict=verdict, known_issue={"reason": "known"} if known else None, **fields)


@pytest.mark.parametrize(
    ("results", "named", "status"),
    [
        (["a pass", "b unsupported"], [], 0),
        (["a pass", "a inconclusive"], ["a"], 0),
        (["a mismatch known"], ["a"], 0),
        (["a pass known"], ["a"], 0),
        *(
            ([f"a {finding}", "b invalid", "c error"], [], 1)
            for finding in ("imprecise", "mismatch", "crash", "timeout")
        ),
        (["a crash known", "b invalid", "c error"], [], 2),
        (["a pass", "b error"], [], 3),
        (["a pass", "b skipped"], [], 3),
        (["a unsupported", "b inconclusive"], [], 3),
        (["a pass", "b unsupported"], ["a", "b"], 3),
    ],
)
def test_the_first_status_that_applies_is_the_runs(results, named, status):
    assert exit_status([result(text) for text in results], named) == status
