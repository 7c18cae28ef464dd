"""Time whole processes, and watch their memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.lab import OPVERIFY

CORES = sorted(os.sched_getaffinity(0))
_WATCH_SECONDS = 2  # reading every page table more often would slow the run


@dataclass
class Measured:
    seconds: float = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    # The peaks, in MB.
    command: float = 0
    largest_child: float = 0
    in_all: float = 0  # a page that several processes share counts once

    @property
    def ms_per_result(self) -> float:
        return 1000 * self.seconds / self.verdicts.total()


def baseline(name: str, runs: Sequence[Sequence[object]]) -> float:
    """The seconds for one process for each list of arguments, as many at a time as there are cores."""

    def run(arguments: Sequence[object]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            words = [sys.executable, "-P", Path(__file__).with_name(f"{name}.py"), *map(str, arguments)]
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-2000:]

    start = time.perf_counter()
    with ThreadPoolExecutor(len(CORES)) as pool:
        list(pool.map(run, runs))
    return time.perf_counter() - start


def opverify(
    *arguments: object,
    environment: Mapping[str, str] = {},
    cores: Sequence[int] = CORES,
    report: Path | None = None,
    all_pass: bool = True,
) -> Measured:
    """From an empty home, unless the environment names one."""
    measured = Measured()
    with tempfile.TemporaryDirectory() as folder:
        report = report or Path(folder, "report.json")
        words = ["taskset", "--cpu-list", ",".join(map(str, cores)), OPVERIFY, *map(str, arguments), "--json", report]
        variables = {**os.environ, "OPVERIFY_HOME": f"{folder}/home", **environment}
        start = time.perf_counter()
        with subprocess.Popen(words, env=variables, stdout=subprocess.DEVNULL) as process:
            while process.returncode is None:
                _watch(process.pid, measured)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_WATCH_SECONDS)
        measured.seconds = time.perf_counter() - start
        measured.verdicts = +Counter(json.loads(report.read_bytes())["counts"])
    compared = {"pass"} if all_pass else measured.verdicts.keys() - {"error", "invalid", "skipped"}
    assert measured.verdicts.keys() == compared, f"The time means nothing: {measured.verdicts}"
    return measured


def _watch(pid: int, peaks: Measured) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        command, *children = (each.memory_full_info() for each in (process, *process.children(recursive=True)))
        peaks.command = max(peaks.command, command.rss / 1e6)
        peaks.largest_child = max([peaks.largest_child, *(each.rss / 1e6 for each in children)])
        peaks.in_all = max(peaks.in_all, sum(each.pss for each in (command, *children)) / 1e6)
