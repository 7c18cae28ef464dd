from opverify.pipeline.history.triage import accept, chosen_regressions
from tests.support.history import Nights, a_result
from tests.support.web import ON_BOTH_DATABASES, link_to, words_of


def night(**verdicts):
    """By op, the verdicts of its cases on MNN and on XLA, with a slash between."""
    return [
        a_result(verdict, f"{op} {number}", target, op=op)
        for op, both in verdicts.items()
        for target, each in zip(("mnn", "xla"), both.split("/"), strict=True)
        for number, verdict in enumerate(each.split())
    ]


def subjects(api, query):
    return [row["subject"] for row in api.get(f"/api/v1/matrix?{query}").json["rows"]["items"]]


def changes(api, query):
    rows = api.get(f"/api/v1/matrix?only=changes&{query}").json["rows"]["items"]
    return {row["subject"]: [cell["changes"] for cell in row["cells"]] for row in rows}


@ON_BOTH_DATABASES
def test_rows_can_be_narrowed_to_findings_differences_or_a_name(api, store):
    ops = {
        "Abs": "pass pass/pass",
        "Cos": "crash/mismatch",
        "Exp": "pass/crash",
        "erf": "unsupported/pass",
        "Log": "/crash",
    }
    Nights(store).run(*night(**ops))
    for which in ("", "run=1"):
        assert subjects(api, which) == ["Abs", "Cos", "erf", "Exp", "Log"]
        assert subjects(api, f"{which}&only=findings") == ["Cos", "Exp", "Log"]
        assert subjects(api, f"{which}&only=differences") == ["erf", "Exp"]
        assert subjects(api, f"{which}&search=E&per_page=1&page=2") == ["Exp"]
    matrix = api.get("/api/v1/matrix?search=log").json
    assert [(each["target"], each["pass_rate"]) for each in matrix["columns"]] == [("mnn", 0.75), ("xla", 0.4)]
    assert [cell and cell["verdicts"] for cell in matrix["rows"]["items"][0]["cells"]] == [None, {"crash": 1}]


@ON_BOTH_DATABASES
def test_a_run_shows_its_news_and_the_latest_state_all_open_regressions(api, store):
    nights = Nights(store)
    nights.run(*night(Abs="pass pass/pass pass", Cos="crash/pass", Exp="pass/pass"))
    for _ in range(2):
        nights.run(*night(Abs="pass pass/crash crash", Cos="pass/pass", Exp="pass/pass"))
    assert changes(api, "run=2") == {"Abs": [{}, {"broke": 2}], "Cos": [{"fixed": 1}, {}]}
    assert changes(api, "run=3") == {}
    accept(store, chosen_regressions(store, [1]), None, author="me", reason="so be it")
    assert changes(api, "") == {"Abs": [{}, {"broke": 1}]}


def test_a_run_has_a_column_for_each_pin_and_the_latest_state_for_each_device(api, store):
    def columns(query):
        return [(c["target"], c["device"], c["versions"]) for c in api.get(f"/api/v1/matrix?{query}").json["columns"]]

    nights = Nights(store)
    nights.run(a_result("pass", target="mnn@3.2.0"), a_result("pass", target="mnn@3.4.0"))
    nights.run(a_result("unsupported", "abs", op="Abs", device=None, version="3.6.0"))
    assert columns("run=1") == [("mnn@3.2.0", "cpu", ["3.2.0"]), ("mnn@3.4.0", "cpu", ["3.4.0"])]
    assert columns("") == [("mnn", "cpu", ["3.6.0", "3.4.0"])]
    nights.run(a_result("pass", device="npu"))
    assert [device for _, device, _ in columns("")] == [None, "cpu", "npu"]


def test_a_cell_opens_its_cases_whatever_their_names(viewer, store):
    name, target = "a&b=c/d+e #1?.pb", "litert:precision=float16"
    Nights(store).run(a_result("crash", name, target, op=None), a_result("pass", "other", target))
    page = viewer.get("/matrix")
    assert "✓ 1 / 1" in words_of(page)
    assert f"1 result of {name} on {target}" in words_of(viewer.get(link_to(page, "✕ 0 / 1")))


def test_the_matrix_is_filtered_by_target(api, store):
    Nights(store).run(a_result("pass", "a", "mnn"), a_result("pass", "b", "xla"))
    for query, targets in (("", ["mnn", "xla"]), ("?target=MN", ["mnn"])):
        assert [each["target"] for each in api.get(f"/api/v1/matrix{query}").json["columns"]] == targets
