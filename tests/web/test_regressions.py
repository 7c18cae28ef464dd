import pytest

from opverify.pipeline.history.changes import group_changes
from opverify.pipeline.store.rules import list_rules
from tests.support.history import Nights, a_result
from tests.support.web import ON_BOTH_DATABASES, link_to, refusal, words_of

LINK = "https://example.com/issues/1"


@pytest.fixture
def nights(store):
    """Regressions 1 to 3 have one cause, though on two hosts; 4 is on XLA, 5 has another cause and 6 lost support."""
    nights = Nights(store)
    nights.run(*(a_result("pass", case, "xla" if case == "d" else "mnn") for case in "abcdef"))
    nights.run(
        a_result("mismatch", "a", version="2.0"),
        a_result("mismatch", "b", version="2.0", host="two", op="Abs"),
        a_result("crash", "c", version="2.0", device=None),
        a_result("mismatch", "d", "xla", version="2.0"),
        a_result("mismatch", "e"),
        a_result("unsupported", "f", version="2.0"),
    )
    return nights


def numbers(api, query=""):
    return [each["id"] for each in api.get(f"/api/v1/regressions?{query}").json["items"]]


def standings(nights):
    return [each.standing for each in nights.regressions()]


@ON_BOTH_DATABASES
def test_regressions_are_grouped_as_on_the_command_line(api, nights):
    groups = api.get("/api/v1/regressions/groups").json["items"]
    printed = group_changes(nights.regressions())
    assert sorted((g["kind"], g["target"], g["cause"], g["cases"]) for g in groups) == sorted(
        (g.changes[0].kind, g.changes[0].after.target, g.changes[0].cause, len(g.changes)) for g in printed
    )
    assert [(g["regression_id"], g["subjects"]) for g in (groups[0], groups[-1])] == [(1, ["Neg", "Abs"]), (6, ["Neg"])]
    assert (numbers(api, "group=2"), api.get("/api/v1/regressions/3").json["group_size"]) == ([3, 2, 1], 3)


@ON_BOTH_DATABASES
def test_regressions_are_filtered_and_paged_with_the_newest_first(api, nights):
    api.post("/api/v1/regressions/acknowledge", json={"ids": [1, 2]})
    api.post("/api/v1/regressions/known", json={"ids": [2], "link": LINK})
    nights.run(a_result("pass", "e"))
    expected = {
        "": [6, 4, 3, 2, 1],
        "per_page=2&page=2": [3, 2],
        "state=fixed": [5],
        "state=all&run=2&kind=broke": [5, 4, 3, 2, 1],
        "run=4": [],
        "triage=none": [6, 4, 3],
        "triage=acknowledged": [1],
        "triage=known": [2],
        "target=xla": [4],
        "search=CRASH": [3],
    }
    assert {query: numbers(api, query) for query in expected} == expected


def test_the_page_says_what_changed_and_keeps_the_trail(member, nights):
    member.send("/regressions/triage", ids=1, action="acknowledge", reason="Bisecting")
    done = member.send("/regressions/triage", ids=1, action="known", link=LINK)
    nights.run(a_result("pass", "a", version="3.0"))
    page = member.get(done.location)
    said = words_of(page)
    assert "Likely cause: MNN 1.0 → 2.0" in said
    steps = ["Opened by run #2", "Acknowledged by member Bisecting", "Marked as a known issue by", "Fixed in run #4"]
    assert [said.index(step) for step in steps] == sorted(said.index(step) for step in steps)
    assert link_to(page, LINK) == LINK
    assert 'name="action"' not in page.text


def test_a_group_is_triaged_at_once_and_leaves_the_home_page(member, nights):
    assert "6 new regressions" in words_of(home := member.get("/"))
    assert "Triage 3 regressions" in words_of(member.get(link_to(home, "Triage")))
    member.send("/regressions/triage", ids=1, group="true", action="known", link=LINK)
    assert standings(nights) == ["known"] * 3 + ["open"] * 3
    assert "3 new regressions" in words_of(member.get("/"))


def test_accepting_with_limits_stores_a_rule_for_each_case(api, member, nights, store):
    member.send("/regressions/triage", ids=[1, 4], action="accept", reason="Worth it", budget=" 40 ", atol="")
    answer = api.post("/api/v1/regressions/accept", json={"ids": [5], "reason": "Fine", "rule": {"atol": 1}})
    assert answer.json == {"regression_ids": [5], "rule_ids": [3]}
    stored = [(each.rule.case, each.rule.target, each.rule.budget, each.author) for each in list_rules(store)]
    assert stored == [("a", "mnn", 40, "member"), ("d", "xla", 40, "member"), ("e", "mnn", None, "ci")]
    assert member.get(link_to(member.get("/regressions/4"), "Tolerance rule 2")).status_code == 200
    assert "is closed" in refusal(api.post("/api/v1/regressions/acknowledge", json={"ids": [1]}))[1]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"action": "known", "link": "javascript:alert(1)", "reason": "mine"}, "is not a web address"),
        ({"action": "accept", "budget": "8"}, "needs a reason"),
        ({"action": "accept", "reason": "mine", "budget": "lots"}, "Expected a number"),
        ({"action": "accept", "reason": "mine", "atol": "1", "ids": 3}, "No tolerance covers regression 3"),
    ],
)
def test_a_mistake_is_named_and_keeps_what_was_typed(member, nights, typed, cause):
    response = member.send("/regressions/triage", **{"ids": 1, **typed})
    assert (response.status_code, standings(nights)) == (400, ["open"] * 6)
    assert cause in words_of(response)
    assert f'value="{typed["action"]}" checked' in response.text
    assert all(f'value="{text}"' in response.text for text in typed.values())


def test_a_viewer_is_offered_no_triage(viewer, nights):
    for path in ("/", "/regressions", "/regressions/1"):
        assert "/regressions/triage?" not in (page := viewer.get(path).text)
        assert 'name="ids"' not in page
