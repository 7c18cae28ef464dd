"""Real sweeps through a lab whose parts keep failing, each compared with an undisturbed local run."""

import json
import os
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import psutil

from tests.support.lab import RunningLab, running_lab
from tests.support.servers import Minio, Nginx, PostgreSQL, Redis, free_port, running, wait_until

LEASE_SECONDS = 5
DISKS = {"home": 512, "home-of-board": 512, "database": 1024}  # in MiB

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


class SmallPostgreSQL(PostgreSQL):
    def command(self):
        return [*super().command(), "--max_wal_size=64MB", "--min_wal_size=32MB"]


@contextmanager
def stormy_lab(folder):
    """On PostgreSQL, Redis and S3, with a CPU worker that shares no folder with the server, and a device behind TLS.

    The folder holds the DISKS.
    """
    assert all((folder / name).is_mount() for name in DISKS), "Only disks of its own may be filled."
    with ExitStack() as stack:
        redis, s3 = (stack.enter_context(running(kind)) for kind in (Redis, Minio))
        postgresql = stack.enter_context(running(SmallPostgreSQL, under=folder / "database"))
        services = {"database_url": postgresql.new_database(), "broker_url": redis.url, "artifacts_url": "s3://lab"}
        lab = stack.enter_context(running_lab(folder, lease_seconds=LEASE_SECONDS, **services))
        lab.environment |= s3.variables
        lab.add_admin()
        storm = Storm(lab, "--processes", "2")
        location = f"location / {{ proxy_pass {lab.url}; client_max_body_size 0; }}"
        proxy = stack.enter_context(running(Nginx, location=location))
        stack.callback(proxy.stop, signal.SIGKILL)  # it may be suspended
        storm.add_services(redis, postgresql, s3)
        storm.add_route("the device's network", proxy)
        storm.add_disk("the server's", lab.home)
        storm.add_disk("the device's", disk := folder / "home-of-board")
        storm.add_disk("PostgreSQL's", folder / "database", postgresql)
        near = lab.environment | {"OPVERIFY_HOME": str(folder / "near")}
        storm.add_worker("the CPU worker on the database", "--name", "near", environment=near)
        board = lab.elsewhere("board", server_url=proxy.url) | {"SSL_CERT_FILE": str(proxy.ca), "TMPDIR": str(disk)}
        storm.add_worker("the device", "--device", "stormy", "--target", "mnn", environment=board)
        yield lab, storm


class Storm:
    """It keeps runs in the lab's queue for as long as it has faults to cause, so that each one hits work."""

    def __init__(self, lab, *serving):
        self._lab, self._serving = lab, ("--port", str(free_port()), *serving)
        self._server = lab.serve(*self._serving)
        self._workers, self._mends = {}, {}
        self.faults = {"kill the server and its coordinator": self._kill_server}

    def add_worker(self, name, *arguments, **how):
        start = partial(self._lab.start, "worker", "--slots", "1", *arguments, **how)
        self._workers[name] = (start(), start)
        self.faults[f"kill {name}"] = partial(self._restart, name, signal.SIGKILL)
        self.faults[f"freeze {name}"] = partial(self._freeze, name)

    def add_route(self, name, proxy):
        """Nothing is refused while it is cut: whoever goes that way just hears no more."""
        self.faults[f"cut {name}"] = partial(self._suspend, psutil.Process(proxy.pid))

    def add_disk(self, whose, disk, server=None):
        def fill():
            with (disk / "ballast").open("ab") as ballast, suppress(OSError):
                while free := shutil.disk_usage(disk).free:
                    os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, max(free // 2, 4096))
            self._for_a_while(disk, make_room)

        def make_room():
            (disk / "ballast").unlink()
            if server:  # PostgreSQL stops if it cannot write its log
                wait_until(lambda: server.revive() or server.answers(), "the database")

        self.faults[f"fill {whose} disk"] = fill

    def add_services(self, redis, postgresql, s3):
        def crash_postgresql():
            self._with_a_database()
            postgresql.stop(signal.SIGQUIT)
            postgresql.start()

        self.faults["kill S3"] = lambda: (s3.stop(signal.SIGKILL), s3.start())
        self.faults["flush Redis"] = lambda: redis.client().flushall()
        self.faults["kill Redis"] = lambda: (redis.stop(signal.SIGKILL), redis.start())
        self.faults["crash PostgreSQL"] = crash_postgresql

    def rage(self, faults, suite, undisturbed, placements, results):
        """Cause the named faults in turn, one for each so many results."""
        tally, going, submitted, last_result = Tally(), {}, 0, time.monotonic()
        faults, due = list(faults), results
        while going or faults:
            assert time.monotonic() - last_result < _LONGEST_STALL_SECONDS, f"The lab has stalled at {going}."
            self._mend(lambda _, until: until < time.monotonic())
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
            if faults and going and tally.verdicts.total() + sum(going.values()) >= due:
                due += results
                tally.faults[fault := faults.pop(0)] += 1
                print(time.strftime("%X"), fault, flush=True)
                self.faults[fault]()
            time.sleep(1)
        self._mend(lambda *_: True)
        return tally

    def _submit(self, suite, number, placement):
        key = {"Idempotency-Key": str(number)}
        return self._answer(202, self._lab.request("POST", f"/api/v1/runs?{placement}", json.dumps(suite), key))["id"]

    def _get(self, path):
        return self._answer(200, self._lab.request("GET", f"/api/v1/{path}"))

    @staticmethod
    def _answer(expected, response):
        status, answer = response
        if status in (503, 507):
            raise ConnectionError
        assert status == expected, answer
        return answer

    def _kill_server(self):
        self._with_a_database()
        self._server.end(signal.SIGKILL)
        self._server = self._lab.serve(*self._serving)

    def _restart(self, name, signal_number):
        worker, start = self._workers[name]
        self._mends.pop(worker.process, None)
        self._with_a_database()
        worker.end(signal_number)
        self._workers[name] = (start(), start)

    def _freeze(self, name):
        self._suspend(self._workers[name][0].process)

    def _suspend(self, process):
        process.suspend()
        self._for_a_while(process, process.resume)

    def _for_a_while(self, what, mend):
        self._mends[what] = (time.monotonic() + LEASE_SECONDS + 2, mend)

    def _mend(self, is_due):
        for what in [what for what, (until, _) in self._mends.items() if is_due(what, until)]:
            self._mends.pop(what)[1]()

    def _with_a_database(self):
        """Neither it nor a program that opens it can start while its disk is full."""
        self._mend(lambda what, _: getattr(what, "name", None) == "database")
