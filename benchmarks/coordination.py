"""How many results a second can the lab's coordination carry?

    python -m benchmarks.coordination [--devices 50] [--results 20000] [--per-report 40 10]

The server, Redis and PostgreSQL are real. The workers are threads that speak the real protocol and compute nothing:
each batch is claimed, deposited and forwarded by a CPU worker, and then claimed, fetched and reported by a device.
"""

import argparse
import base64
import io
import json
import os
import secrets
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path

import psutil

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.results import Environment
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import open_store
from opverify.workers.agent.http_ledger import HttpLedger
from opverify.workers.protocol.broker import redis_key
from opverify.workers.protocol.ledger import heartbeat_seconds
from opverify.workers.protocol.routing import ANY_DEVICE, Placement, Priority, Step
from opverify.workers.queue.batches import submit_run
from tests.support.lab import running_lab
from tests.support.servers import PostgreSQL, Redis, running, wait_until
from tests.support.stores import a_job, a_plan, a_worker, results_of

CPU_WORKERS = 4
PARCEL_BYTES = 1 << 20
METRICS = Metrics(168, 0, 0, (), *[0.123456789012345] * 8)
DETAILS = {  # as much as a real pass has
    "outputs": [Comparison("y", Verdict.PASS, "168 values agree", "float32", (7, 2, 3, 4), "the budget", METRICS)],
    "environment": Environment(versions={"MNN": "3.6.1", "tensorflow": "2.22.0"}, device="Simulated", host="host"),
    "sizes": [{"x": (7, 2, 3, 4)}],
    "draws": {Verdict.PASS: 3},
}


class DurablePostgreSQL(PostgreSQL):
    def command(self):
        return [*super().command(), "--fsync=on"]


def simulate(lab, redis, profile, folder, per_report, over):
    with closing(HttpLedger(lab.url, lab.worker_token, folder, 0)) as ledger, redis.client() as broker:
        next_heartbeat, queues = 0, set()
        while not over.is_set():
            if time.monotonic() > next_heartbeat:
                orders = ledger.check_in(profile, None)
                queues |= {redis_key(queue, Priority.INTERACTIVE) for queue in orders.queues}
                next_heartbeat = time.monotonic() + heartbeat_seconds(orders.lease_seconds)
            if taken := broker.brpop([*queues, "nothing"], timeout=1):
                (batch_id,), *_ = json.loads(base64.b64decode(json.loads(taken[1])["body"]))
                if lease := ledger.claim(profile.id, batch_id):
                    carry_out(ledger, lease, folder / profile.id, per_report)
        ledger.check_out(profile.id)


def carry_out(ledger, lease, parcel, per_report):
    if lease.need.step is Step.CONVERT:
        parcel.write_bytes(secrets.token_bytes(PARCEL_BYTES))
        ledger.forward(lease.ticket, ledger.deposit(lease.ticket, parcel))
        return
    ledger.fetch(lease.ticket, lease.parcel, parcel)
    for start in range(0, len(lease.jobs), per_report):
        ledger.report(lease.ticket, results_of(lease.jobs[start : start + per_report], **DETAILS))


def cpu_seconds(processes):
    seconds = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # then it counts among its parent's children
            seconds += sum(process.cpu_times()[:4])
    return seconds


def measure(folder, devices, results, per_report):
    with running(Redis) as redis, running(DurablePostgreSQL) as postgresql:
        database_url = postgresql.new_database()
        with running_lab(folder, database_url=database_url, broker_url=redis.url) as lab:
            server, over = lab.serve(), threading.Event()
            assert lab.worker_token
            profiles = [a_worker(f"device-{number}", ["mnn"], is_device=True) for number in range(devices)]
            profiles += [a_worker(f"cpu-{number}", []) for number in range(CPU_WORKERS)]
            plan = a_plan(a_job(f"case-{number}", ["mnn"]) for number in range(results))
            database = psutil.Process(postgresql.pid)

            def used():
                parts = ([server.process], [database, *database.children()], [psutil.Process(redis.pid)])
                return [*map(cpu_seconds, parts), time.process_time()]

            with ThreadPoolExecutor(len(profiles)) as pool:
                workers = [pool.submit(simulate, lab, redis, each, folder, per_report, over) for each in profiles]
                try:
                    wait_until(lambda: len(lab.workers()) == len(profiles), "the workers")
                    with open_store(Settings(home=lab.home, database_url=database_url)) as store:
                        run_id = submit_run(store, plan, "benchmark", placement=Placement(device=ANY_DEVICE))
                    start, before = time.monotonic(), used()
                    while (progress := lab.progress(run_id))["state"] != "finished":
                        assert not any(worker.done() for worker in workers), [w.result() for w in workers if w.done()]
                        time.sleep(0.5)
                    seconds, after = time.monotonic() - start, used()
                finally:
                    over.set()
            assert progress["verdicts"] == {"pass": results}
    return results / seconds, [(b - a) * 1000 / results for a, b in zip(before, after, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=50)
    parser.add_argument("--results", type=int, default=20_000)
    parser.add_argument("--per-report", type=int, nargs="+", default=[40, 10], help="results in each report")
    options = parser.parse_args()
    for per_report in options.per_report:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            rate, cpu_ms = measure(Path(folder), options.devices, options.results, per_report)
        print(
            f"{options.devices} devices, {per_report} results a report: {rate:,.0f} results/s "
            f"(load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)\n"
            "  CPU ms a result: server {:.2f}, PostgreSQL {:.2f}, Redis {:.2f}, simulated workers {:.2f}".format(
                *cpu_ms
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
