"""Real sweeps through a lab whose parts keep failing, each compared with an undisturbed local run."""

import json
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import psutil

from tests.support.lab import RunningLab, running_lab
from tests.support.servers import Minio, Nginx, PostgreSQL, Redis, free_port, running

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


@contextmanager
def stormy_lab(folder):
    """On PostgreSQL, Redis and S3, with a CPU worker that shares no folder with the server, and a device behind TLS."""
    with ExitStack() as stack:
        redis, postgresql, s3 = (stack.enter_context(running(kind)) for kind in (Redis, PostgreSQL, Minio))
        services = {"database_url": postgresql.new_database(), "broker_url": redis.url, "artifacts_url": "s3://lab"}
        lab = stack.enter_context(running_lab(folder, lease_seconds=LEASE_SECONDS, **services))
        lab.environment |= s3.variables
        storm = Storm(lab)
        location = f"location / {{ proxy_pass {lab.url}; client_max_body_size 0; }}"
        proxy = stack.enter_context(running(Nginx, location=location))
        stack.callback(proxy.stop, signal.SIGKILL)  # it may be suspended
        storm.add_services(redis, postgresql, s3)
        storm.add_route("the device's network", proxy)
        near = lab.environment | {"OPVERIFY_HOME": str(folder / "near")}
        storm.add_worker("the CPU worker on the database", "--name", "near", environment=near)
        board = lab.elsewhere("board", server_url=proxy.url) | {"SSL_CERT_FILE": str(proxy.ca)}
        storm.add_worker("the device", "--device", "stormy", "--target", "mnn", environment=board)
        yield lab, storm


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

    def add_route(self, name, proxy):
        """Nothing is refused while it is cut: whoever goes that way just hears no more."""
        self.faults[f"cut {name}"] = partial(self._suspend, psutil.Process(proxy.pid))

    def add_services(self, redis, postgresql, s3):
        self.faults["kill S3"] = lambda: (s3.stop(signal.SIGKILL), s3.start())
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
        self._frozen.pop(worker.process, None)
        worker.end(signal_number)
        self._workers[name] = (start(), start)

    def _freeze(self, name):
        self._suspend(self._workers[name][0].process)

    def _suspend(self, process):
        process.suspend()
        self._frozen[process] = time.monotonic() + LEASE_SECONDS + 2

    def _thaw(self):
        for process in [each for each, until in self._frozen.items() if until < time.monotonic()]:
            process.resume()
            del self._frozen[process]
