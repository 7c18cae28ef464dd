"""Real sweeps through a lab whose parts keep failing, each compared with an undisturbed local run."""

import json
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tests.support.lab import RunningLab
from tests.support.servers import free_port

LEASE_SECONDS = 5

_COMPARED = ("verdict", "outputs", "draws")
_LONGEST_STALL_SECONDS = 300


@dataclass
class Tally:
    faults: Counter = field(default_factory=Counter)
    verdicts: Counter = field(default_factory=Counter)
    lost: list = field(default_factory=list)
    doubled: list = field(default_factory=list)
    differing: list = field(default_factory=list)

    def add(self, results, undisturbed):
        counts = Counter(result["case"] for result in results)
        self.verdicts.update(result["verdict"] for result in results)
        self.lost += [case for case in undisturbed if not counts[case]]
        self.doubled += [case for case, count in counts.items() if count > 1]
        self.differing += [
            (each["case"], each["verdict"], each["message"])
            for each in results
            if any(each[key] != undisturbed[each["case"]][key] for key in _COMPARED)
        ]


def undisturbed_results(folder, suite):
    folder.mkdir()
    (folder / "suite.json").write_text(json.dumps(suite))
    RunningLab(folder, {}).command("run", "suite.json", "--json", "report.json", cwd=folder, status=None)
    return {result["case"]: result for result in json.loads((folder / "report.json").read_text())["results"]}


class Storm:
    """It keeps runs in the lab's queue for as long as it has faults to cause, so that each one hits work."""

    def __init__(self, lab, *serving):
        self._lab, self._serving = lab, ("--port", str(free_port()), *serving)
        self._server = lab.serve(*self._serving)
        self._workers, self._frozen = {}, {}
        self.faults = {"kill the server and its coordinator": self._kill_server}

    def add_worker(self, name, *arguments, **how):
        start = partial(self._lab.start, "worker", "--slots", "1", *arguments, **how)
        self._workers[name] = (start(), start)
        self.faults[f"kill {name}"] = partial(self._restart, name, signal.SIGKILL)
        self.faults[f"freeze {name}"] = partial(self._freeze, name)

    def add_services(self, redis, postgresql):
        self.faults["flush Redis"] = lambda: redis.client().flushall()
        self.faults["kill Redis"] = lambda: (redis.stop(signal.SIGKILL), redis.start())
        self.faults["crash PostgreSQL"] = lambda: (postgresql.stop(signal.SIGQUIT), postgresql.start())

    def rage(self, faults, suite, undisturbed, placements, results):
        """Cause the named faults in turn, spread evenly over that many results."""
        tally, going, submitted, last_result = Tally(), {}, 0, time.monotonic()
        faults = [(number * results / len(faults), fault) for number, fault in enumerate(faults, start=1)]
        while going or faults:
            assert time.monotonic() - last_result < _LONGEST_STALL_SECONDS, f"The lab has stalled at {going}."
            self._thaw()
            with suppress(ConnectionError):
                for run_id in list(going):
                    progress = self._get(f"runs/{run_id}")
                    if progress["done"] > going[run_id]:
                        going[run_id], last_result = progress["done"], time.monotonic()
                    if progress["state"] == "finished":
                        tally.add(self._get(f"runs/{run_id}/report")["results"], undisturbed)
                        assert progress["done"] == progress["total"] == len(undisturbed)
                        del going[run_id]
                while faults and len(going) < len(placements):
                    going[self._submit(suite, submitted, placements[submitted % len(placements)])] = 0
                    submitted += 1
            if faults and going and tally.verdicts.total() + sum(going.values()) >= faults[0][0]:
                _, fault = faults.pop(0)
                tally.faults[fault] += 1
                self.faults[fault]()
            time.sleep(1)
        return tally

    def _submit(self, suite, number, placement):
        key = {"Idempotency-Key": str(number)}
        return self._answer(202, self._lab.request("POST", f"/api/v1/runs?{placement}", json.dumps(suite), key))["id"]

    def _get(self, path):
        return self._answer(200, self._lab.request("GET", f"/api/v1/{path}"))

    @staticmethod
    def _answer(expected, response):
        status, answer = response
        if status == 503:
            raise ConnectionError
        assert status == expected, answer
        return answer

    def _kill_server(self):
        self._server.end(signal.SIGKILL)
        self._server = self._lab.serve(*self._serving)

    def _restart(self, name, signal_number):
        worker, start = self._workers[name]
        self._frozen.pop(worker, None)
        worker.end(signal_number)
        self._workers[name] = (start(), start)

    def _freeze(self, name):
        worker, _ = self._workers[name]
        worker.process.suspend()
        self._frozen[worker] = time.monotonic() + LEASE_SECONDS + 2

    def _thaw(self):
        for worker in [worker for worker, until in self._frozen.items() if until < time.monotonic()]:
            worker.process.resume()
            del self._frozen[worker]
