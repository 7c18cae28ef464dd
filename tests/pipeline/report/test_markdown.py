from markdown_it import MarkdownIt

from opverify.pipeline.history.standing import Standing, standing_of
from opverify.pipeline.report.exit_status import ExitStatus
from opverify.pipeline.report.markdown import report_markdown
from opverify.pipeline.spec.extent import WHOLE
from tests.support.history import Nights, a_result


def summary(results, standing, is_a_gate):
    return "".join(report_markdown(results, "suite", WHOLE, standing, ExitStatus.FINDING, is_a_gate))


def test_a_gate_says_what_broke_and_what_was_mended_and_leaves_old_findings_out(store):
    nights = Nights(store)
    nights.run(a_result("pass", "breaks"), a_result("mismatch", "heals"), a_result("mismatch", "stays"))
    results = [a_result("crash", "breaks"), a_result("pass", "heals"), a_result("mismatch", "stays")]
    nights.run(*results, again=results[:1])
    text = summary(results, standing := standing_of(store, nights.last), is_a_gate=True)
    broke, mended = text.split("### ")[1:]
    assert "**1 broke** and **1 mended**" in text
    assert ("`breaks`" in broke, "`heals`" in mended, "stays" in text) == (True, True, False)
    assert "`stays`" in summary(results, standing, is_a_gate=False)


def test_names_stay_text_and_any_number_of_findings_fits_a_comment():
    hostile = "` | @team <img src=x> [link](http://example.com)\n# heading " + "x" * 400
    text = summary([a_result("crash", f"{hostile}{number}") for number in range(500)], Standing(), is_a_gate=False)
    html = MarkdownIt().enable("table").render(text)
    assert [each in html for each in ("<img", "<a ", "<h1", "And 475 more")] == [False, False, False, True]
    assert html.count("<td><code>' ¦ @team") == 25
    assert len(text) < 65_536 / 4
