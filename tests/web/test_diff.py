from tests.support.history import Nights, a_result
from tests.support.web import refusal, words_of


def test_changes_are_counted_by_kind_filtered_and_paged(api, viewer, store):
    nights, places = Nights(store), [("a", "mnn"), ("b", "mnn"), ("c", "mnn"), ("a", "xla"), ("b", "xla")]
    for version, verdicts in (("1", "crash pass pass pass pass"), ("2", "pass crash crash crash pass")):
        nights.run(*(a_result(v, *place, version=version) for v, place in zip(verdicts.split(), places, strict=True)))

    def changed(query):
        diff = api.get(f"/api/v1/diff?after=2&{query}").json
        return diff["kinds"], [(each["case"], each["target"], each["cause"]) for each in diff["changes"]["items"]]

    assert changed("per_page=3&page=2") == ({"broke": 3, "fixed": 1}, [("a", "mnn", "MNN 1 → 2")])
    assert changed("target=xla") == ({"broke": 1}, [("a", "xla", "MNN 1 → 2")])
    assert changed("kind=fixed")[1] == changed("per_page=3&page=2")[1]
    assert "1 broke ▲ 3 fixed" in words_of(viewer.get("/diff?before=2&after=1"))
    assert "The two runs agree" in words_of(viewer.get("/diff?before=2&after=2"))
    assert "first of its name" in refusal(api.get("/api/v1/diff?after=1"))[1]
    assert refusal(api.get("/api/v1/diff?after=1&before=9")) == (404, "There is no run 9. See: opverify runs")


def test_an_op_case_that_was_edited_under_its_name_is_the_likely_cause(api, store):
    for verdict, case_id in (("pass", "1" * 32), ("mismatch", "2" * 32)):
        Nights(store).run(a_result(verdict).model_copy(update={"op": "Neg", "case_id": case_id}))
    (change,) = api.get("/api/v1/diff?after=2").json["changes"]["items"]
    assert change["cause"] == "the case's definition 11111111 → 22222222"
