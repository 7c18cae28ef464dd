import html
import json
import math
import shutil

import jsonschema
import junitparser
import pytest
from playwright.sync_api import expect, sync_playwright

from opverify.pipeline.report import details
from opverify.pipeline.report.html import report_html
from opverify.pipeline.report.json_report import report_json, report_schema
from opverify.pipeline.report.junit import report_junit
from opverify.pipeline.report.terminal import new_console, print_results
from opverify.pipeline.spec.comparison import Comparison, Metrics, WrongElement, cause_among
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault, Layer, LayerError, Refusal
from opverify.pipeline.spec.fixes import Attempt, Change, Fix, FixSearch, Price
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.rules import KnownIssue
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict

MARKUP = '"><script>document.title="ran"</script><img src=x>]]>&'
UNPRINTABLE = "a\0b\x1b[31mred\x1b[0m\udcff\uffff"
KNOWN = KnownIssue(reason="rounds towards zero", link="https://example.com/issues/7")


def result(verdict, case="floordiv", target="mnn", **details):
    names = {"case": case, "case_id": case, "op": None, "target": target, "canonical_target": target}
    names["cause"] = cause_among(details.get("outputs", ()), Verdict(verdict))
    return Result(**{**names, "seed": 0, "verdict": verdict, "message": f"why {verdict}", **details})


def finding(**details):
    worst = (WrongElement((0, 2), "-4.0", "-3.0", 259.0),)
    metrics = Metrics(8, 4, 0, worst, units=259.0, max_absolute=1.0, cosine=math.nan, snr_db=math.inf)
    output = Comparison("out", Verdict.MISMATCH, "differs", "float32", (1, 8), "rule atol 0.1", metrics)
    environment = Environment(versions={"MNN": "3.6.1"})
    usual = {"outputs": (output,), "environment": environment, "again": "opverify check m.pb", "notes": ("a note",)}
    return result(Verdict.MISMATCH, **usual | details)


def strict_json(results):
    return json.loads("".join(report_json(results)).encode(), parse_constant=pytest.fail)


def junit(results, name="nightly"):
    return junitparser.JUnitXml.fromstring("".join(report_junit(results, name)).encode())


def test_json_has_the_documented_keys():
    report = strict_json([finding(culprits=("block3/lrn",)), result(Verdict.PASS)])
    wanted = {"case": "floordiv", "op": None, "target": "mnn", "verdict": "mismatch", "message": "why mismatch"}
    assert report["results"][0].items() >= (wanted | {"culprits": ["block3/lrn"], "reproducers": []}).items()
    assert (report["schema"], report["counts"]["pass"], report["counts"]["crash"]) == (1, 1, 0)
    assert strict_json([])["results"] == []


@pytest.mark.parametrize(("log", "wanted"), [("a\0b", "a\0b"), ("a\udcff", "a\\udcff")])
def test_json_stays_strict_with_nan_and_any_log(log, wanted):
    (read,) = strict_json([finding(log=log)])["results"]
    assert (read["log"], read["outputs"][0]["metrics"]["cosine"], read["verdict"]) == (wanted, None, "mismatch")


def test_json_keeps_to_its_schema():
    report = strict_json([finding(), result("pass")])
    assert report["groups"]
    jsonschema.validate(report, report_schema())


def test_json_is_streamed():
    results = iter([result(Verdict.PASS)] * 100)
    next(chunk for chunk in report_json(results) if "floordiv" in chunk)
    assert len(list(results)) == 99


def test_junit_maps_each_verdict_and_counts_them():
    known = [finding(case="known", known_issue=KNOWN), result(Verdict.PASS, "fixed", "xla", known_issue=KNOWN)]
    report = junit([*(result(verdict, verdict.value) for verdict in Verdict), *known])
    tests = {test.name: test for suite in report for test in suite}
    assert {name: "".join(type(outcome).__name__ for outcome in test.result) for name, test in tests.items()} == {
        **dict.fromkeys(("crash", "timeout", "mismatch", "imprecise"), "Failure"),
        **dict.fromkeys(("invalid", "error", "the run is complete"), "Error"),
        **dict.fromkeys(("unsupported", "inconclusive", "skipped", "known"), "Skipped"),
        **dict.fromkeys(("pass", "fixed"), ""),
    }
    assert [(s.name, s.tests, s.failures, s.errors, s.skipped) for s in report] == [
        ("mnn", 11, 4, 2, 4),
        ("xla", 1, 0, 0, 0),
        ("opverify", 1, 0, 1, 0),
    ]
    assert (report.tests, report.failures, report.errors) == (13, 4, 3)
    assert "rounds towards zero" in tests["known"].result[0].message
    assert tests["unsupported"].result[0].message == "unsupported: why unsupported"
    assert "now passes" in tests["fixed"].system_out


def test_junit_keeps_any_text_as_text():
    ((test,),) = junit([finding(case=MARKUP, target=UNPRINTABLE, log=UNPRINTABLE)], MARKUP + UNPRINTABLE)
    assert (test.name, test.system_err) == (MARKUP, "a\\x00bred\\udcff\\uffff")
    assert "at [0, 2] expected -4.0, got -3.0" in test.result[0].text
    assert "Again: opverify check m.pb" in test.result[0].text


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    def show(results, name="nightly"):
        (path := tmp_path / "report.html").write_text("".join(report_html(iter(results), name)), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    with browser.new_page() as page:
        yield show


def test_html_leads_with_the_finding_and_all_that_explains_it(show):
    page = show([result(Verdict.PASS, "add"), result(Verdict.PASS, target="xla"), finding(log="the log")])
    expect(page.locator(".headline")).to_have_text("✕ 1 finding")
    card = page.locator(".card").first
    for text in ("why mismatch", "4 of 8", "-3.0", "rule atol 0.1", "a note", "MNN 3.6.1", "opverify check m.pb"):
        expect(card.get_by_text(text)).to_be_visible()
    card.get_by_text("Log", exact=True).click()
    expect(card.get_by_text("the log")).to_be_visible()
    cells = [text.strip() for text in page.locator(".cases tbody :is(th, td)").all_inner_texts()]
    assert cells == ["floordiv", "≠ mismatch", "✓ pass", "add", "✓ pass", ""]


def test_html_opens_a_result_from_the_table(show):
    page = show([result(Verdict.PASS, f"case{n}", notes=(f"note {n}!",)) for n in range(30)])
    expect(page.get_by_text("note 7!")).to_be_hidden()
    page.get_by_role("row", name="case7").get_by_role("link").click()
    expect(page.get_by_text("note 7!")).to_be_visible()


def test_html_keeps_users_text_as_text_and_links_only_to_the_web(show):
    unsafe = KnownIssue(reason=MARKUP, link="javascript:alert(1)")
    page = show(
        [
            finding(case=MARKUP, target=MARKUP, message=MARKUP, log=UNPRINTABLE, known_issue=unsafe),
            result(Verdict.PASS, known_issue=KNOWN),
        ],
        MARKUP,
    )
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("script, img, link")).to_have_count(0)
    assert page.locator("a:not([href^='#'])").all_text_contents() == [KNOWN.link]
    expect(page.locator("#fixed")).to_contain_text("now passes")


@pytest.mark.parametrize(
    ("verdicts", "headline"),
    [
        ([], "Nothing was compared"),
        ([Verdict.UNSUPPORTED], "Nothing was compared"),
        ([Verdict.PASS, Verdict.ERROR], "1 result could not be checked"),
        ([Verdict.PASS, Verdict.SKIPPED], "The run is unfinished: it has 1 of 2 results"),
        ([Verdict.PASS], "No findings"),
    ],
)
def test_html_claims_success_only_for_what_was_compared(show, verdicts, headline):
    expect(show([result(verdict, verdict.value) for verdict in verdicts]).locator(".headline")).to_contain_text(
        headline
    )


def test_html_of_a_large_run_keeps_every_verdict_and_details_the_worst(show):
    page = show([*(result(Verdict.IMPRECISE, f"case{n}") for n in range(1000)), result(Verdict.CRASH, "last")])
    expect(page.locator(".cases td")).to_have_count(1001)
    expect(page.locator(".card")).to_have_count(300)
    expect(page.locator(".card").first).to_contain_text("why crash")


def swept():
    special = [finding(case=f"Exp/special-{n}", op="Exp", profile="special") for n in range(400)]
    return [
        *special,
        finding(case="Pow/big", op="Pow", profile="boundary"),
        finding(case="Pow/plain", op="Pow", profile="ordinary"),
    ]


def test_json_groups_findings_with_ordinary_data_first():
    groups = strict_json([*swept(), finding(op="Abs", known_issue=KNOWN), result(Verdict.PASS)])["groups"]
    assert [(each["subject"], each["cause"], each["example"], len(each["cases"])) for each in groups] == [
        ("Pow", "wrong values", "Pow/plain", 2),
        ("Exp", "wrong values", "Exp/special-0", 400),
    ]


def test_html_groups_findings_and_links_each_to_an_example(show):
    page = show(swept())
    expect(page.locator("#problems tbody th")).to_have_text(["Pow", "Exp"])
    page.locator("#problems a", has_text="Pow/plain").click()
    expect(page.locator(".card:has(:target)")).to_contain_text("Pow/plain")


def test_html_shows_timings(show):
    page = show([result(Verdict.PASS, timing=Timing(1234, 56, 7.89, 0.12, 100, {"conv9": 4.0}))])
    expect(page.locator("#timing td")).to_have_text(["mnn", "1,234", "56", "7.89", "0.12", "conv9"])


def test_html_shows_a_diagnosis_as_text_and_charts_the_layers(show):
    wrong, right = LayerError(verdict="mismatch", units=5e4, limit=32), LayerError(verdict="pass", units=1, limit=32)
    fault = Fault(nodes=[MARKUP], ops=["LRN"], verdict="mismatch", message="off", reproducer="/r", holds_weights=True)
    layers = (
        Layer(node="conv", op="Conv2D", alone=right, accumulated=right, ms=2),
        Layer(node=MARKUP, op="LRN", alone=wrong, accumulated=wrong, ms=1),
        Layer(node="late", op="Relu"),
    )
    diagnosis = Diagnosis(faults=[fault], declined=[Refusal(nodes=["erf"], ops=["Erf"], message="no", alike=3)])
    page = show([finding(diagnosis=diagnosis, layers=layers)])
    for text in (f"Culprit: {MARKUP} (LRN)", "holds weights", "erf (Erf), and 3 more like it"):
        expect(page.locator(".card")).to_contain_text(text)
    bars = {tone: page.locator(f".layer-chart rect.{tone}").bounding_box() for tone in ("pass", "mismatch")}
    assert bars["mismatch"]["y"] < page.locator(".layer-chart .limit").bounding_box()["y"] < bars["pass"]["y"]
    assert page.locator("script, img").count() == 0


def test_what_was_wrong_once_is_not_lost_among_passes_and_declined_cases():
    once = finding(log="its last words").model_copy(update={"verdict": Verdict.INCONCLUSIVE, "repeated": False})
    others = [result(verdict, f"{verdict} {n}") for verdict in (Verdict.PASS, Verdict.UNSUPPORTED) for n in range(400)]
    page = "".join(report_html([*others, once], "nightly"))
    assert [each in page for each in ("1 result went wrong once", "its last words", "No findings")] == [
        True,
        True,
        False,
    ]
    assert f"INCONCLUSIVE  floordiv on mnn\n  {once.message}" in at_a_terminal([*others, once])


@pytest.mark.parametrize("report", [report_html, report_junit])
def test_an_output_that_was_judged_as_a_whole_gives_its_cause_and_no_count_of_wrong_elements(report):
    output = Comparison("scores", Verdict.MISMATCH, "channel 5 is dead", "float32", (8,), "int8 rule", Metrics(8, 0, 0))
    text = "".join(report([finding(outputs=(output,))], "nightly"))
    assert ("channel 5 is dead" in text, "Wrong elements" in text) == (True, False)


FIX = Fix(
    changes=[MARKUP, "The fusion is off."],
    details=[Change(kind="rewrite", what=MARKUP, why="It truncates."), Change(kind="option", what="Off.", why="Bad.")],
    file="/my fixes/a/model.mnn",
    target="mnn:model=/my fixes/a/model.mnn",
    folder="/my fixes/a",
    source="/my fixes/a/model.pb",
    settings=["numThread = 1"],
    proof="It passes on 8 unseen draws.",
    before=Price(bytes=2000, ms=2),
    after=Price(bytes=3000, ms=1.999),
)
IN_VAIN = FixSearch(message="Nothing helps.", tried=[Attempt(change=f"Way {n}.", outcome="wrong") for n in range(7)])


def at_a_terminal(results, _=None):
    with (console := new_console()).capture() as printed:
        print_results(console, results, ())
    return printed.get()


@pytest.mark.parametrize("report", [at_a_terminal, report_junit, report_html])
@pytest.mark.parametrize(
    "subject",
    [finding(), finding(known_issue=KNOWN), result(Verdict.UNSUPPORTED, op="Erf")],
    ids=["new", "known", "op"],
)
def test_every_report_shows_a_fix_or_what_was_tried(report, subject):
    def text(**outcome):
        return html.unescape("".join(report([subject.model_copy(update=outcome)], "nightly")))

    fixed, unfixed = text(fix=FIX, fix_search=FixSearch()), text(fix_search=IN_VAIN)
    told = (
        MARKUP,
        "numThread = 1",
        "2,000 bytes → 3,000 bytes (+50%)",
        "2.00 ms → 2.00 ms (+0%)",
        FIX.proof,
        f"--target '{FIX.target}'",
    )
    assert [each for each in told if each not in fixed] == []
    assert [each for each in ("Nothing helps.", "Way 4") if each not in unfixed] == []
    assert "no fix" in unfixed.lower()
    assert "no fix" not in (fixed + text()).lower()


def test_the_terminal_names_every_fix_of_a_large_sweep():
    def mended(verdict, op, case):
        fix = FIX.model_copy(update={"file": f"{FIX.folder}/{verdict}-{op}-{case}/model.mnn"})
        return result(verdict, f"{verdict}-{op}-{case}", op=f"Op{op}", fix=fix, fix_search=FixSearch())

    results = [mended(verdict, op, 0) for verdict in (Verdict.MISMATCH, Verdict.UNSUPPORTED) for op in range(30)]
    results.append(mended(Verdict.MISMATCH, 0, 1))
    text = at_a_terminal([*results, finding(fix_search=IN_VAIN)])
    assert [each.case for each in results if each.fix.file not in text] == []
    assert "A fix was found for 61 of the 62" in text


def test_json_has_a_fix_or_null():
    report = strict_json([finding(fix=FIX, fix_search=FixSearch()), finding(fix_search=IN_VAIN), finding()])
    assert [each["fix"] and each["fix"]["target"] for each in report["results"]] == [FIX.target, None, None]
    jsonschema.validate(report, report_schema())


def test_html_shows_a_fix_with_its_reasons_as_text(show):
    page = show([finding(fix=FIX, fix_search=IN_VAIN)])
    expect(page.locator(".fix ol li")).to_have_text(
        [f"{MARKUP} Without that: It truncates.", "Off. Without that: Bad."]
    )
    expect(page.get_by_text("Way 6")).to_be_hidden()
    assert page.locator("script, img").count() == 0


def test_the_smallest_passing_tolerance_is_short_and_never_rounded_down():
    metrics = Metrics(4, 0, 0, passing_atol=9.5312e-07, passing_rtol=0.1)
    shown = dict(details.figures(Comparison("y", Verdict.PASS, "", "float32", (4,), "the budget", metrics)))
    assert (shown["Smallest passing atol"], shown["Smallest passing rtol"]) == ("9.54e-07", "0.1")
