import re

import pytest

from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.runs import record_results, start_run
from opverify.web.pages.runs import PAGE_SIZE
from tests.support.stores import a_job, a_plan, results_of


def test_names_and_logs_stay_text(member, store):
    odd = "<script>alert(1)</script> \0 \udc80"
    jobs = [a_job(odd)]
    record_results(store, start_run(store, a_plan(jobs, odd)), results_of(jobs, message=odd, log=odd, notes=(odd,)))
    for path in ("/", "/runs/1"):
        page = member.get(path).text
        assert r"&lt;script&gt;alert(1)&lt;/script&gt; \x00 \udc80" in page
        assert "<script>alert" not in page


def test_a_long_run_is_paged_with_findings_first_and_can_be_filtered(member, store):
    def shown(query):
        return re.findall(r'<summary>\s*<span class="verdict (\w+)', member.get(f"/runs/1?{query}").text)

    jobs = [a_job(str(number)) for number in range(PAGE_SIZE + 2)]
    record_results(store, start_run(store, a_plan(jobs)), results_of(jobs[1:]) + results_of(jobs[:1], Verdict.CRASH))
    assert shown("") == shown("page=-3&verdict=none") == ["crash"] + ["pass"] * (PAGE_SIZE - 1)
    assert shown("page=2") == shown(f"page={1 << 70}") == ["pass"] * 2
    assert shown("verdict=crash") == ["crash"]


@pytest.mark.parametrize("suffix", ["json", "xml", "html"])
def test_a_report_can_be_downloaded(member, store, suffix):
    jobs = [a_job("the-case")]
    record_results(store, start_run(store, a_plan(jobs)), results_of(jobs))
    response = member.get(f"/runs/1/report.{suffix}")
    assert response.headers["Content-Disposition"] == f"attachment; filename=run-1.{suffix}"
    assert "the-case" in response.text
