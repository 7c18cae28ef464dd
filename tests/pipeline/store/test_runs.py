import math
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import NotFound
from opverify.pipeline.spec.comparison import Comparison, Metrics, WrongElement
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Environment
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.runs import find_run, finish_run, list_runs, record_results, start_run
from opverify.pipeline.store.tables import ResultRow, RunState
from tests.support.fidelity import fidelity_of
from tests.support.stores import a_job, a_plan, results_of


def recorded(store, jobs, results, name="suite"):
    run_id = start_run(store, a_plan(jobs, name))
    record_results(store, run_id, results)
    return run_id


def test_results_come_back_whole_with_their_columns_beside_them(store):
    jobs = [a_job(targets=["mnn@3.4.0:threads=2"])]
    metrics = Metrics(8, 1, 0, worst=(WrongElement((2,), "-4", "-3", None),), units=259.0)
    details = {
        "outputs": (Comparison("y", Verdict.MISMATCH, "differs", "float32", (8,), "budget", metrics),),
        "environment": Environment(versions={"MNN": "3.4.0", "tensorflow": "2.22"}, device="a CPU"),
        "draws": {Verdict.MISMATCH: 2, Verdict.PASS: 1},
    }
    results = results_of(jobs, Verdict.MISMATCH, **details)
    assert list(read_results(store, recorded(store, jobs, results))) == results
    with store.reading() as session:
        row = session.scalars(select(ResultRow)).one()
        assert (row.op, row.canonical_target, row.runtime_version) == ("Neg", "mnn:threads=2", "3.4.0")
        assert (row.verdict, row.device, row.units) == (Verdict.MISMATCH, "a CPU", 259)


def test_a_case_and_target_is_recorded_once(store):
    jobs = [a_job(targets=["mnn", "mnn@3.4.0"])]
    run_id = recorded(store, jobs, results_of(jobs)[:1] * 2)
    record_results(store, run_id, results_of(jobs, Verdict.CRASH))
    assert [result.verdict for result in read_results(store, run_id)] == [Verdict.PASS, Verdict.CRASH]
    assert find_run(store, run_id).done == 2


def test_nul_surrogates_nan_and_long_names_are_kept(store):
    odd = "nul \0 and lone \udc80 " + "".join(map(chr, range(0x4E00, 0x5E00)))
    jobs = [a_job(odd).model_copy(update={"seed": (1 << 64) + 1})]
    run_id = recorded(store, jobs, results_of(jobs, message=odd, log=odd, seconds=math.nan), name=odd)
    (result,) = read_results(store, run_id)
    assert (result.case, result.message, result.log, result.seed) == (odd, odd, odd, (1 << 64) + 1)
    assert math.isnan(result.seconds)
    assert find_run(store, run_id).name.startswith(r"nul \x00 and lone \udc80")


def test_a_job_survives_as_a_document():
    data = {"x": {"uniform": [0, 1], "special": [math.inf, -0.0]}}
    job = a_job(input_shapes={"x": ["1~4"]}, data=data, values={"y": 1 << 63}, inputs="a.npz")
    again = from_document(Job, to_document(job))
    assert again == job
    assert math.copysign(1, again.case.data["x"].special[1]) == -1


def test_many_results_keep_their_order(store):
    jobs = [a_job(f"case {number}") for number in range(1100, 0, -1)]
    results = results_of(jobs)
    assert list(read_results(store, recorded(store, jobs, results))) == results


def test_runs_are_listed_newest_first_with_their_state_and_times_in_utc(store):
    jobs = [a_job(targets=["mnn", "xla"])]
    first, second = recorded(store, jobs, results_of(jobs)), recorded(store, jobs, [])
    finish_run(store, first)
    finish_run(store, second, cancelled=True)
    finish_run(store, second)
    newer, older = list_runs(store, 10)
    assert (newer.id, newer.state, newer.done, newer.total) == (second, RunState.CANCELLED, 0, 2)
    assert (older.state, older.verdicts) == (RunState.FINISHED, {Verdict.PASS: 2})
    assert older.finished_at.tzinfo is UTC
    assert abs(older.finished_at - datetime.now(UTC)) < timedelta(minutes=10)


def test_a_run_that_is_not_there_is_none_whatever_its_number(store):
    for number in (0, 7, 1 << 40, 1 << 70):
        with pytest.raises(NotFound):
            find_run(store, number)


def test_results_can_be_read_without_their_layers(store):
    jobs = [a_job()]
    run_id = recorded(store, jobs, results_of(jobs, fidelity=fidelity_of(3)))
    (whole,), (light,) = (read_results(store, run_id, with_layers=each) for each in (True, False))
    assert (len(whole.fidelity.layers), light) == (3, whole.model_copy(update={"fidelity": None}))


def test_a_device_whose_name_would_not_fit_an_index_is_recorded_whole(store):
    name = "".join(chr(0x10000 + number * 7919 % 0xFFFFF) for number in range(2000))
    results = results_of(jobs := [a_job()], environment=Environment(device=name))
    assert list(read_results(store, recorded(store, jobs, results))) == results
