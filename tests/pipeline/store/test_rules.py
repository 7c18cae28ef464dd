from concurrent.futures import ThreadPoolExecutor

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.rules import active_rules, add_rule, change_rule, retire_rule, rule_history

RULE = ToleranceRule(target="mnn", op="Conv2D", budget=8)


def doubled(rule):
    return rule.model_copy(update={"budget": rule.budget * 2})


def test_an_active_rule_names_its_number_revision_author_and_reason(store):
    add_rule(store, RULE, author="first", reason="Winograd")
    change_rule(store, 1, doubled, author="second", reason="larger tiles")
    (rule,) = active_rules(store)
    assert rule.describe() == "rule budget 16 (stored rule 1, revision 2, by second: larger tiles)"
    assert (rule.target, rule.op) == ("mnn", "Conv2D")


def test_the_history_keeps_every_revision_of_a_retired_rule(store):
    add_rule(store, RULE, author="a", reason="added")
    change_rule(store, 1, doubled, author="b", reason="changed")
    retire_rule(store, 1, author="c", reason="fixed")
    history = [(step.author, step.rule.reason, step.rule.budget, step.retired) for step in rule_history(store, 1)]
    assert history == [("a", "added", 8, False), ("b", "changed", 16, False), ("c", "fixed", 16, True)]
    assert active_rules(store) == []
    with pytest.raises(InvalidInput, match="retired by c"):
        change_rule(store, 1, doubled, author="d", reason="again")


def test_changes_at_the_same_time_all_count(store):
    add_rule(store, RULE, author="a", reason="added")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: change_rule(store, 1, doubled, author="a", reason="more"), range(8)))
    assert active_rules(store)[0].budget == 8 * 2**8


def test_the_newer_of_two_equally_specific_rules_wins(store):
    add_rule(store, RULE, author="a", reason="older")
    add_rule(store, RULE, author="a", reason="newer")
    assert active_rules(store)[0].reason == "newer"


def test_a_rule_needs_a_reason_and_a_change_needs_a_rule(store):
    with pytest.raises(InvalidInput, match="reason"):
        add_rule(store, RULE, author="a", reason=" ")
    for number in (1, 1 << 70):
        with pytest.raises(InvalidInput, match=f"no rule {number}"):
            rule_history(store, number)
