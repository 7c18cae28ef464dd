import pytest

from opverify.pipeline.history.diff import changes_of, diff_runs
from tests.support.history import Nights, a_result


def diff(store, before, after):
    nights = Nights(store)
    found = diff_runs(store, nights.start(*before)[0], nights.start(*after)[0])
    changes = [(each.kind, each.after.case_name, each.before.target) for each in changes_of(store, found.moves)]
    return changes, (found.unchanged, found.only_before, found.only_after)


@pytest.mark.parametrize("target", ["mnn", "mnn@3.4.0"])
def test_each_kind_of_change_is_found_and_the_gravest_comes_first(store, target):
    sides = {
        "other": ({"verdict": "crash"}, {"verdict": "timeout"}),
        "fixed": ({"verdict": "mismatch"}, {}),
        "slowed": ({"ms": 1.0}, {"ms": 2.0}),
        "drifted": ({"units": 1}, {"units": 9}),
        "lost_support": ({}, {"verdict": "unsupported"}),
        "broke": ({}, {"verdict": "crash"}),
        "same": ({}, {}),
        "a little worse": ({"units": 2, "ms": 1.0}, {"units": 3, "ms": 1.1}),
        "slow elsewhere": ({"ms": 1.0}, {"ms": 2.0, "host": "two"}),
    }
    before = [a_result(**{"verdict": "pass", **old}, case=case) for case, (old, _) in sides.items()]
    after = [a_result(**{"verdict": "pass", **new}, case=case, target=target) for case, (_, new) in sides.items()]
    kinds = ["broke", "lost_support", "drifted", "slowed", "fixed", "other"]
    assert diff(store, before, after) == ([(kind, kind, "mnn") for kind in kinds], (3, 0, 0))


@pytest.mark.parametrize("extra", [1, 3])
def test_a_result_finds_its_counterpart_under_another_seed_pin_or_name(store, extra):
    before = [a_result("pass", case, "mnn@3.2.0") for case in ("plain", "reseeded", "old name", "gone", "gone too")]
    after = [
        a_result("pass", "plain"),
        a_result("crash", "reseeded", case_id="another"),
        a_result("crash", "new name", case_id="id of old name"),
        *(a_result("crash", f"added {number}") for number in range(extra)),
    ]
    broken = [("broke", "reseeded", "mnn@3.2.0"), ("broke", "new name", "mnn@3.2.0")]
    assert diff(store, before, after) == (broken, (1, 2, extra))


def test_a_target_goes_with_its_namesake_before_any_other_pin(store):
    before = [a_result("crash", target="mnn@3.2.0"), a_result("pass"), a_result("pass", target="xla")]
    after = [a_result("pass"), a_result("pass", target="mnn@3.4.0"), a_result("pass", target="litert")]
    assert diff(store, before, after) == ([("fixed", "case", "mnn@3.2.0")], (1, 1, 1))
