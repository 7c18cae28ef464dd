import pytest

from opverify.pipeline.store.rules import active_rules
from tests.support.web import ON_BOTH_DATABASES, refusal


@ON_BOTH_DATABASES
def test_a_rule_is_added_revised_and_retired_and_its_revisions_stay(api, store):
    added = api.post("/api/v1/rules", json={"op": "Conv*", "target": "mnn", "atol": 0.01, "reason": "Winograd"})
    assert (added.status_code, api.get(added.location).json) == (201, added.json)
    api.put("/api/v1/rules/1", json={"op": "Conv2D", "budget": 4, "reason": "narrower"})
    (rule,) = active_rules(store)
    assert (rule.op, rule.target, rule.atol, rule.budget) == ("Conv2D", None, None, 4)
    assert rule.origin == "stored rule 1, revision 2, by ci"
    assert api.post("/api/v1/rules/1/retire", json={"reason": "fixed"}).json["retired"]
    assert (active_rules(store), api.get("/api/v1/rules").json["total"]) == ([], 0)
    assert api.get("/api/v1/rules?all=true").json["total"] == 1
    revisions = api.get("/api/v1/rules/1/revisions").json["items"]
    assert [(each["revision"], each["reason"]) for each in revisions] == [
        (3, "fixed"),
        (2, "narrower"),
        (1, "Winograd"),
    ]
    assert "was retired by ci" in refusal(api.put("/api/v1/rules/1", json={"atol": 1, "reason": "again"}))[1]
    assert refusal(api.get("/api/v1/rules/2"))[0] == 404


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"reason": "why"}, "at least one of"),
        ({"atol": 1}, '"reason" is missing'),
        ({"atol": 1, "reason": " "}, "a reason"),
        ({"atol": -1, "reason": "why"}, "atol"),
        ({"atol": float("nan"), "reason": "why"}, "finite"),
        ({"atoll": 1, "reason": "why"}, 'Did you mean "atol"'),
        ({"atol": 1, "reason": "why", "origin": "the command line"}, "origin"),
        ({"atol": 1, "reason": "why", "author": "someone else"}, "author"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(api, store, body, cause):
    status, message = refusal(api.post("/api/v1/rules", json=body))
    assert (status, cause in message, active_rules(store)) == (400, True, []), message


def test_the_form_keeps_what_was_typed_and_shows_it_as_text(member, store):
    typed = {"op": " <b>Conv ", "case": "", "atol": "0,01", "rtol": "", "reason": "<i>why"}
    refused = member.send("/rules/new", **typed)
    assert (refused.status_code, "Expected a number" in refused.text) == (400, True)
    assert all(f'value="{text}"' in refused.text for text in (" &lt;b&gt;Conv ", "0,01", "&lt;i&gt;why"))
    assert member.send("/rules/new", **typed | {"atol": "1e-2"}).location == "/rules/1"
    assert [(rule.op, rule.case, rule.atol) for rule in active_rules(store)] == [("<b>Conv", None, 0.01)]
    for page in (member.get("/rules").text, member.get("/rules/1").text):
        assert ("&lt;i&gt;why" in page, "<i>" in page, "<b>" in page) == (True, False, False)


def test_a_rule_is_changed_and_retired_on_its_page_but_not_by_a_viewer(member, viewer, store):
    member.send("/rules/new", atol="0", reason="exact")
    assert ['value="0.0"' in each.get("/rules/1").text for each in (member, viewer)] == [True, False]
    assert 'value="2"' in member.send("/rules/1", cosine="2", reason="loose").text
    member.send("/rules/1", cosine="0.99", reason="loose")
    assert [(rule.atol, rule.cosine) for rule in active_rules(store)] == [(None, 0.99)]
    assert member.send("/rules/1/retire", reason="").status_code == 400
    member.send("/rules/1/retire", reason="fixed")
    assert (active_rules(store), member.send("/rules/2", atol="1", reason="x").status_code) == ([], 404)


def test_a_list_is_paged_and_its_links_keep_the_filters(api):
    for number in range(5):
        api.post("/api/v1/rules", json={"atol": number, "reason": "why"})
    pages, address = [], "/api/v1/rules?all=true&per_page=2"
    while address:
        page = api.get(address).json
        assert (page["total"], page["pages"], "all=true" in address) == (5, 3, True)
        pages.append([rule["id"] for rule in page["items"]])
        address = page["next"]
    assert pages == [[1, 2], [3, 4], [5]]
    assert api.get("/api/v1/rules?page=9").json["items"] == []
    for query in ("page=0", "per_page=501", f"page={10**30}", "page=1&page=2", "pgae=1"):
        assert refusal(api.get(f"/api/v1/rules?{query}"))[0] == 400


def test_a_rule_for_a_target_that_the_lab_lacks_is_refused_beside_that_field(member):
    rule = {"atol": "0.1", "reason": "as the vendor says"}
    assert "Did you mean &#34;mnn&#34;" in member.send("/rules/new", target="mmn", **rule).text
    assert [member.send("/rules/new", target=each, **rule).status_code for each in ("MNN@3.*", "o*:opset=9")] == [
        303
    ] * 2
