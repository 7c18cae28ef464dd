import subprocess
import threading

import psutil
import pytest

from opverify.pipeline.run.exclusion import MachineLock


@pytest.fixture(params=["alone", "beside a suspended timing"])
def home(request, tmp_path):
    if request.param == "alone":
        yield tmp_path
        return
    words = ["flock", "--no-fork", "turn.lock", "flock", "--no-fork", "machine.lock", "cat"]
    with psutil.Popen(words, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        holder.stdin.write(b"\n")
        holder.stdout.readline()
        holder.suspend()
        yield tmp_path
        holder.kill()


def test_a_timing_waits_for_other_work_to_end(home):
    working, timing, events = MachineLock(home), MachineLock(home), []

    def measure():
        with timing.shared(), timing.alone():
            events.append("timed")

    with working.shared():
        (thread := threading.Thread(target=measure)).start()
        thread.join(0.3)
        events.append("worked")
    thread.join()
    assert events == ["worked", "timed"]
