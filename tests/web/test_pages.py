import re
from html import unescape
from io import BytesIO

import pytest

from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.runs import record_results, start_run
from opverify.web.pages.runs import PAGE_SIZE
from tests.support.lab import TANH_GRAPH
from tests.support.stores import a_job, a_ledger, a_plan, results_of


def a_model():
    return BytesIO(TANH_GRAPH), "my net.pbtxt"


def test_the_form_becomes_one_case_as_it_was_typed(member, store):
    typed = {
        "input_shapes": "x:1,4\r\n\r\n y:[2] ",
        "values": "rate = .5\r\ntraining=False\r\nsize=[2, 3]",
        "outputs": "a:0, b",
        "seed": " 7",
        "more_targets": "litert:precision=float16\r\n",
    }
    assert member.send("/new", model=a_model(), runtime=["mnn", "xla"], **typed).location == "/runs/1"
    (job,) = a_ledger(store).claim("worker", None).jobs
    assert [target.text for target in job.targets] == ["mnn", "xla", "litert:precision=float16"]
    assert (job.name, job.seed, job.case.outputs) == ("my net.pbtxt", 7, ("a", "b"))
    assert job.case.input_shapes == {"x": (1, 4), "y": (2,)}
    assert job.case.values == {"rate": 0.5, "training": False, "size": [2, 3]}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"input_shapes": "x:1,many"}, '"many" is not a size'),
        ({"values": "rate"}, "NAME=VALUE"),
        ({"values": "rate=[1,"}, 'The value of "rate"'),
        ({"more_targets": "mmn"}, 'Did you mean "mnn"'),
        ({"seed": "-1"}, "seed"),
        ({"runtime": []}, "at least one target"),
        ({"inputs": (BytesIO(), "data.npz")}, '"data.npz" is empty'),
    ],
)
def test_an_error_names_its_cause_and_keeps_what_was_typed_and_uploaded(member, mistake, cause):
    response = member.send("/new", **{"model": a_model(), "runtime": "xla", "name": '"><b>', **mistake})
    assert response.status_code == 400
    assert cause in unescape(re.search('role="alert">(.*?)</p>', response.text, re.DOTALL)[1])
    assert 'value="&#34;&gt;&lt;b&gt;"' in response.text
    assert all(value in response.text for value in mistake.values() if isinstance(value, str))
    kept = re.search('name="kept_model" value="(.*?)"', response.text)[1]
    assert member.send("/new", kept_model=kept, runtime="xla").location == "/runs/1"


def test_the_form_cannot_name_a_file_on_the_server(member):
    assert "is not an upload" in member.send("/new", kept_model=__file__, runtime="xla").text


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
