from concurrent.futures import ThreadPoolExecutor

import pytest

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.history.triage import accept, acknowledge, chosen_regressions
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.baselines import list_baselines, pin_baseline
from opverify.pipeline.store.rules import list_rules
from tests.support.history import Nights

SIGNED = {"author": "ann", "reason": "It is close enough."}


def test_of_two_who_accept_one_regression_only_the_first_stores_a_rule(store):
    Nights(store).each("pass", "mismatch")
    chosen = chosen_regressions(store, [1])
    accept(store, chosen, ToleranceRule(atol=1), **SIGNED)
    with pytest.raises(InvalidInput, match="it was accepted"):
        accept(store, chosen, ToleranceRule(atol=2), **SIGNED)
    assert [each.rule.atol for each in list_rules(store)] == [1]


def test_a_regression_that_a_run_has_fixed_meanwhile_stays_fixed(store):
    (nights := Nights(store)).each("pass", "mismatch")
    chosen = chosen_regressions(store, [1])
    nights.run("pass")
    with pytest.raises(InvalidInput, match="it was fixed"):
        accept(store, chosen, ToleranceRule(atol=1), **SIGNED)
    with pytest.raises(InvalidInput, match="it was fixed"):
        acknowledge(store, chosen, **SIGNED)
    assert (nights.states(), list_rules(store)) == ([("broke", "fixed")], [])


def test_runs_of_one_name_that_are_pinned_at_once_leave_one_baseline(store):
    Nights(store).each("pass", "pass")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run_id: pin_baseline(store, run_id, "ann"), [1, 2] * 20))
    assert len(list_baselines(store)) == 1
