"""How many results a second can a lab carry, and does that grow with its workers and with its server's processes?

    python -m benchmarks.coordination [--devices 1000] [--results 20000] [--processes 1 2] [--workers 1 2]

The server, Redis and PostgreSQL are real. First come real Celery workers, which verify and judge small cases. The
devices are then threads that speak the real protocol and compute nothing: each batch is claimed, deposited and
forwarded by a CPU worker, and then claimed, fetched and reported by a device.
"""

import argparse
import base64
import io
import json
import os
import random
import resource
import secrets
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, redirect_stdout, suppress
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
from tests.support.lab import op_suite, running_lab
from tests.support.servers import PostgreSQL, Redis, running, wait_until
from tests.support.stores import a_job, a_plan, a_worker, results_of

CPU_WORKERS = 8
PER_REPORT = 50
STARTING_SECONDS = 15  # hosts do not keep their heartbeats in step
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


def simulate(ledger, redis, profile, folder, over):
    """Returns how many batches it took."""
    with closing(ledger), redis.client() as broker:
        over.wait(random.Random(profile.id).uniform(0, STARTING_SECONDS))
        next_heartbeat, queues, batches = 0, set(), 0
        while not over.is_set():
            if time.monotonic() > next_heartbeat:
                orders = ledger.check_in(profile, None)
                queues |= {redis_key(queue, Priority.INTERACTIVE) for queue in orders.queues}
                next_heartbeat = time.monotonic() + heartbeat_seconds(orders.lease_seconds, orders.workers)
            if taken := broker.brpop([*queues, "nothing"], timeout=min(max(next_heartbeat - time.monotonic(), 0.1), 4)):
                (batch_id,), *_ = json.loads(base64.b64decode(json.loads(taken[1])["body"]))
                if lease := ledger.claim(profile.id, batch_id):
                    carry_out(ledger, lease, folder / profile.id)
                    batches += 1
    return batches


def carry_out(ledger, lease, parcel):
    if lease.need.step is Step.CONVERT:
        parcel.write_bytes(secrets.token_bytes(PARCEL_BYTES))
        ledger.forward(lease.ticket, ledger.deposit(lease.ticket, parcel))
        return
    ledger.fetch(lease.ticket, lease.parcel, parcel)
    parcel.unlink()
    for start in range(0, len(lease.jobs), PER_REPORT):
        ledger.report(lease.ticket, results_of(lease.jobs[start : start + PER_REPORT], **DETAILS))


def cpu_seconds(process):
    seconds = 0
    for each in (process, *process.children()):
        with suppress(psutil.NoSuchProcess):  # then it counts among its parent's children
            seconds += sum(each.cpu_times()[:4])
    return seconds


@contextmanager
def a_lab(*serving):
    with tempfile.TemporaryDirectory() as folder, running(Redis) as redis, running(DurablePostgreSQL) as postgresql:
        services = {"database_url": postgresql.new_database(), "broker_url": redis.url}
        with redirect_stdout(io.StringIO()), running_lab(Path(folder), **services) as lab:
            lab.add_admin()
            server = lab.serve(*serving)
            assert lab.worker_token
            yield lab, redis, [server.process, *map(psutil.Process, (postgresql.pid, redis.pid))]


def finished(lab, run_id, check=lambda: None):
    while (progress := lab.progress(run_id))["state"] != "finished":
        check()
        time.sleep(0.5)
    return progress["verdicts"]


def with_real_workers(count, cases):
    with a_lab() as (lab, _, _):
        for number in range(count):
            lab.worker("--name", f"cpu-{number}", environment=lab.elsewhere(f"cpu-{number}"))
        finished(lab, lab.submit(op_suite(100 * count, "mnn") | {"seed": 1}))
        run_id, start = lab.submit(op_suite(cases, "mnn")), time.monotonic()
        assert finished(lab, run_id) == {"pass": cases}
        return f"{count} Celery workers of one slot: {cases / (time.monotonic() - start):,.0f} results/s"


def with_simulated_devices(devices, results, processes):
    profiles = [a_worker(f"device-{number}", ["mnn"], is_device=True) for number in range(devices)]
    profiles += [a_worker(f"cpu-{number}", []) for number in range(CPU_WORKERS)]
    with a_lab("--processes", str(processes)) as (lab, redis, servers), ThreadPoolExecutor(len(profiles)) as pool:
        over, settings = threading.Event(), Settings(home=lab.home, database_url=lab.database_url)
        ledgers = [HttpLedger(lab.url, lab.worker_token, lab.home.parent, 0) for _ in profiles]
        workers = [
            pool.submit(simulate, ledger, redis, profile, lab.home.parent, over)
            for ledger, profile in zip(ledgers, profiles, strict=True)
        ]

        def none_has_failed():
            assert not any(worker.done() for worker in workers), [w.result() for w in workers if w.done()]

        def submitted(count):
            with open_store(settings) as store:
                plan = a_plan(a_job(f"case-{number}", ["mnn"]) for number in range(count))
                return submit_run(store, plan, "benchmark", Priority.INTERACTIVE, Placement(device=ANY_DEVICE))

        def used():
            return [*map(cpu_seconds, servers), time.process_time()]

        try:
            wait_until(lambda: none_has_failed() or len(lab.workers()) == len(profiles), "the workers")
            run_id = submitted(results)
            wait_until(lambda: lab.progress(run_id)["done"] > results / 10, "all to have heard of the work", 600)
            start, before, done = time.monotonic(), used(), lab.progress(run_id)["done"]
            assert finished(lab, run_id, none_has_failed) == {"pass": results}
            seconds, after = time.monotonic() - start, used()
            assert {each["state"] for each in lab.workers().values()} == {"ready"}
        finally:
            over.set()
    busy = sum(bool(each.result()) for each in workers[:devices])
    cpu_ms = [(b - a) * 1000 / (results - done) for a, b in zip(before, after, strict=True)]
    return (
        f"{devices:,} devices, of which {busy:,} got a batch, and {processes} processes: "
        f"{(results - done) / seconds:,.0f} results/s\n"
        "  CPU ms a result: server {:.2f}, PostgreSQL {:.2f}, Redis {:.2f}, simulated workers {:.2f}".format(*cpu_ms)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--results", type=int, default=20_000)
    parser.add_argument("--processes", type=int, nargs="*", default=[1, 2], help="of the server")
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2], help="real ones")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for count in options.workers:
        print(with_real_workers(count, 1500), flush=True)
    for processes in options.processes:
        print(with_simulated_devices(options.devices, options.results, processes), flush=True)
    print(f"On {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
