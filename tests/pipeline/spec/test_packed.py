import json
import tracemalloc
from pathlib import Path

import pytest

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.run.plan import plan_suite
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.reading import parse_suite
from opverify.pipeline.spec.suites import Suite

KINDS = [
    {"model": "net.pb", "input_shapes": {"x": "1~4,8"}, "targets": ["litert"], "tolerances": [{"atol": 0.5}]},
    {"op": "Pow", "dtype": ["float32", "int32"], "values": {"y": [1, 2]}},
    {"function": "layers.py:gelu", "input_shapes": {"x": [-1, 4]}},
    {"sweep": "Relu", "cases": 1},
    {"model": "other.pb", "values": {"x": [float("inf"), 2**70]}},
]


def suite_of(cases):
    return parse_suite(json.dumps({"targets": ["mnn"], "seed": 7, "cases": cases}), "suite.json")


def plan_of(suite):
    return plan_suite(suite, locate=Path)


def test_a_long_suite_reads_and_is_written_as_a_short_one():
    short, long = suite_of(KINDS), suite_of(KINDS * 100)
    assert tuple(long.cases) == short.cases * 100
    assert from_document(Suite, to_document(long)) == short.model_copy(update={"cases": short.cases * 100})


def test_a_problem_far_down_a_long_suite_is_named_by_its_place():
    with pytest.raises(InvalidInput, match=r'cases\[500\].timeot: unknown key "timeot"'):
        suite_of([*KINDS * 100, {"model": "net.pb", "timeot": 3}])


def test_a_plan_is_written_with_every_job_as_it_was_changed():
    plan = plan_of(suite_of(KINDS)).with_each(lambda job: job.model_copy(update={"command": job.name}))
    jobs = from_document(Plan, to_document(plan)).jobs
    assert jobs == tuple(plan.jobs)
    assert [(job.command, job.targets) for job in jobs] == [(each.name, each.targets) for each in plan.outline]
    assert [job.targets[0].name for job in jobs] == ["litert", *["mnn"] * 5]


def test_a_suite_and_its_plan_hold_less_than_a_kilobyte_a_case():
    cases = [{"model": f"net{number}.pb"} for number in range(1000)]
    plan_of(suite_of(cases[:300]))
    tracemalloc.start()
    plan = plan_of(suite_of(cases))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1000 * plan.total
