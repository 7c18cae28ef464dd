"""A released case keeps its name, which rules, suites and its data go by, and its id, which its history goes by.

`python -m tests.compatibility.test_case_names` writes cases/VERSION.txt, which is never changed afterwards.
"""

from importlib.metadata import version
from pathlib import Path

import pytest

from opverify.pipeline.ops.catalogue import expand
from opverify.pipeline.ops.identity import case_id
from opverify.pipeline.spec.op_cases import Sweep

RELEASES = Path(__file__).with_name("cases")


def listed(cases=None):
    return [f"{case.name} {case_id(case, 0)[:8]}" for case in expand(Sweep(sweep="*", cases=cases))]


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda path: path.stem)
def released(request):
    return request.param.read_text().splitlines()


def test_every_released_case_keeps_its_name_and_its_id(released):
    assert not set(released) - set(listed())


def test_every_op_keeps_its_first_case_which_the_smoke_suite_runs(released):
    first = {line.partition("/")[0]: line for line in reversed(released)}
    assert not set(first.values()) - set(listed(cases=1))


if __name__ == "__main__":
    with (RELEASES / f"{version('opverify')}.txt").open("x") as file:
        file.writelines(f"{line}\n" for line in listed())
