"""A long run of small cases has one more station than cores."""

import threading

import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.run import verify
from opverify.pipeline.run.verify import MANY_JOBS, Verifier
from tests.support.verifying import job_of

ABS = {"op": "Abs", "input_shapes": {"x": [3]}}


@pytest.fixture
def stations_of(tmp_path, monkeypatch):
    """How many stations shared the jobs, once each has come out exactly once."""
    monkeypatch.setattr(verify, "core_count", lambda: 2)

    def stations_of(job, count, expected, slots=None):
        used, all_are_busy = set(), threading.Barrier(expected)

        def verify_job(station, job):
            if id(station) not in used:
                used.add(id(station))
                all_are_busy.wait(60)
            yield job.name

        monkeypatch.setattr(verify, "verify_job", verify_job)
        names = [str(number) for number in range(count)]
        with Verifier(Settings(home=tmp_path / "home"), slots) as verifier:
            done = list(verifier.verify(job.model_copy(update={"name": name}) for name in names))
        assert sorted(done, key=int) == names
        return len(used)

    return stations_of


def test_it_joins_only_a_long_run_whose_slots_nobody_chose(stations_of):
    assert stations_of(job_of(ABS), MANY_JOBS, expected=3) == 3
    assert stations_of(job_of(ABS), MANY_JOBS - 1, expected=2) == 2
    assert stations_of(job_of(ABS), MANY_JOBS, expected=2, slots=2) == 2


def test_it_leaves_a_large_model_and_an_emulator_to_the_others(stations_of, tmp_path):
    (large := tmp_path / "large.pb").write_bytes(bytes(2 << 20))
    for job in (job_of({"model": large}), job_of(ABS, ["mnn:emulate=cortex-a76"])):
        assert stations_of(job, MANY_JOBS, expected=2) == 2
