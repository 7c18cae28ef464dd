"""Made-up results for the history, a runtime that can be rebuilt, and a webhook on loopback."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.history.conclusion import conclude_here
from opverify.pipeline.history.known import without_outgrown_issues
from opverify.pipeline.history.regressions import list_regressions, news_of
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault, Identity
from opverify.pipeline.spec.op_cases import RANDOM_GRAPH
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.kinds import RegressionState
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from tests.support.stores import a_job, a_plan

_COMPARED = (Verdict.PASS, Verdict.IMPRECISE, Verdict.MISMATCH)


def a_result(verdict, case="case", target="mnn", *, version="1.0", units=None, rule=None, ms=None, **more):
    verdict, job = Verdict(verdict), a_job(case, [target])
    units = units or (0.5 if verdict is Verdict.PASS else 1000)
    metrics = Metrics(4, int(verdict.is_finding), 0, units=units, limit=32, max_absolute=units * 1e-7)
    judged_by = f"rule {rule} (the suite)" if rule else "float32 error budget"
    output = Comparison("y", verdict, "", "float32", (4,), judged_by, metrics, rule=rule and f"rule {rule}")
    place = {"device": "cpu", "unit": None, "host": "one", "files": {}}
    place |= {key: more.pop(key) for key in place if key in more}
    details = {
        "outputs": [output] * (verdict in _COMPARED),
        "cause": output.cause if verdict in _COMPARED else None,
        "environment": Environment(versions={"MNN": job.targets[0].version or version}, **place),
        "repeated": verdict.is_finding or None,
        "timing": ms and Timing(1, 1, ms, ms / 100, 100, {}),
    }
    return Result.of(job, job.targets[0], verdict, f"it is {verdict}", **(details | more))


class Nights:
    """Local runs with given results. A re-run gives the same ones, unless it is told otherwise."""

    def __init__(self, store):
        self.store, self.reruns = store, 0

    def start(self, *results, name="suite", needs_history=False):
        results = [a_result(each) if isinstance(each, str) else each for each in results]
        jobs = [a_job(each.case, [each.target]) for each in results]
        run_id = start_run(self.store, a_plan(jobs, name), needs_history=needs_history)
        with self.store.reading() as session:
            results = without_outgrown_issues(session, results)
        record_results(self.store, run_id, results)
        return run_id, jobs, results

    def finish(self, started, again=None, cancelled=False):
        """The kinds of its news."""
        self.last, jobs, results = started

        def verify(jobs):
            self.reruns += 1
            return [each for each in again or results if each.case in {job.name for job in jobs}]

        finish_run(self.store, self.last, cancelled)
        conclude_here(self.store, self.last, jobs, verify)
        return [change.kind for change in self.news()]

    def run(self, *results, again=None, cancelled=False, name="suite"):
        return self.finish(self.start(*results, name=name), again, cancelled)

    def each(self, *results):
        """One run for each. All their news, with the number of the night."""
        return [(night, kind) for night, result in enumerate(results, start=1) for kind in self.run(result)]

    def news(self):
        with self.store.reading() as session:
            return news_of(session, self.last)

    def regressions(self, *states):
        return list_regressions(self.store, states or list(RegressionState))

    def states(self):
        return [(each.kind, each.state) for each in self.regressions()]


# A runtime that negates, as its `build` file says: rightly, wrongly, or not at all. A file `hold` makes it wait.
NEGATOR = """
import pathlib, sys, time
import numpy as np
while pathlib.Path(__file__).with_name("hold").exists():
    time.sleep(0.1)
build = pathlib.Path(__file__).with_name("build").read_text()
if build == "declines":
    sys.exit("no such op")
np.savez(sys.argv[2], y=-np.load(sys.argv[1])["x"] + (build == "wrong"))
"""


def negator(folder):
    """Its targets file."""
    (folder / "negator.py").write_text(NEGATOR)
    (folder / "build").write_text("right")
    run = json.dumps([sys.executable, str(folder / "negator.py"), "{inputs}", "{outputs}"])
    (folder / "targets.toml").write_text(f'[targets.negator]\nrun = {run}\nunsupported = ["no such op"]\n')
    return folder / "targets.toml"


@contextmanager
def webhook(tls=None):
    """It keeps what it accepts in `received`, and answers with `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.received.append(body)
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(b"ok")  # as Slack answers

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.received = 200, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'jsons' if tls else 'json'}://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def a_finding(*ops, case="graph", conditions=(), elements=100, op=RANDOM_GRAPH, reproducer="/somewhere", **more):
    """It has been reduced to these ops."""
    identity = Identity(format="tensorflow", ops=ops, tensors=conditions, stage="judge", cause=Cause.WRONG_VALUES)
    facts = {"identity": identity, "elements": elements, "reproducer": reproducer}
    fault = Fault(nodes=ops, ops=ops, verdict=Verdict.MISMATCH, message=f"wrong in {elements} elements", **facts)
    return a_result("mismatch", case, diagnosis=Diagnosis(faults=(fault,)), **more).model_copy(update={"op": op})
