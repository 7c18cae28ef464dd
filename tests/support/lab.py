"""A lab as its operator runs it: the real commands, in processes of their own."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil

from tests.support.servers import is_alive, wait_until

OPVERIFY = Path(sys.executable).with_name("opverify")

# y = tanh(x), with the size of x left open.
TANH_GRAPH = b"""
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Tanh" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
versions { producer: 1000 }
"""


def op_suite(cases, target="xla"):
    listed = [{"name": f"neg-{size}", "op": "Neg", "input_shapes": {"x": [size + 2]}} for size in range(cases)]
    return {"targets": [target], "cases": listed}


class Command:
    def __init__(self, words, environment, log):
        self._log = log
        with log.open("wb") as output:
            self.process = psutil.Popen(words, env=environment, stdout=output, stderr=output)

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        wait_until(lambda: self.process.poll() is not None or re.search(pattern, self.output), pattern)
        match = re.search(pattern, self.output)
        assert match, self.output
        return match

    def end(self, signal_number):
        """Its exit status, once it and all that it started are gone."""
        family = self.process.children(recursive=True)
        self.process.send_signal(signal_number)
        status = self.process.wait(60)
        wait_until(lambda: not any(is_alive(each.pid) for each in family), "its children to end", seconds=30)
        return status


class RunningLab:
    def __init__(self, folder, settings):
        self._folder, self._commands = folder, []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPVERIFY_")}
        self.environment = inherited | _variables({"home": folder / "home"} | settings)
        self.home = Path(self.environment["OPVERIFY_HOME"])
        self.database_url = settings.get("database_url")
        self.token = self.command("token", "create", "ci").stdout.removesuffix("\n")

    def command(self, *arguments, status=0, cwd=None, typed=None, **settings):
        """Run one to its end, as the operator would on the server."""
        environment = self.environment | _variables(settings)
        done = subprocess.run(
            [OPVERIFY, *arguments], input=typed, env=environment, cwd=cwd, capture_output=True, text=True
        )
        self.last_status = done.returncode
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def start(self, *arguments, program=(OPVERIFY,), environment=None):
        log = self._folder / f"{len(self._commands)}.log"
        self._commands.append(Command([*program, *arguments], environment or self.environment, log))
        return self._commands[-1]

    def serve(self, *arguments):
        server = self.start("serve", "--port", "0", *arguments)
        self.sign_in_link = server.wait_for(r"Sign in: (\S+)\n")[1]
        self.url = self.sign_in_link.partition("/sign-in")[0]
        return server

    def worker(self, *arguments, **how):
        worker = self.start("worker", "--slots", "1", *arguments, **how)
        worker.wait_for("Ready for batches")
        return worker

    @cached_property
    def worker_token(self):
        return self.command("token", "create", "workers", "--worker").stdout.strip()

    def elsewhere(self, name, **settings):
        """The environment of another host: a home of its own, and of the lab only the broker, the URL and a token."""
        theirs = {"home": self._folder / f"home-of-{name}", "server_url": self.url, "token": self.worker_token}
        servers_own = ("OPVERIFY_DATABASE_URL", "OPVERIFY_ARTIFACTS_URL", "AWS_")
        inherited = {key: value for key, value in self.environment.items() if not key.startswith(servers_own)}
        return inherited | _variables(theirs | settings)

    def workers(self):
        found, page = {}, {"next": "/api/v1/workers?per_page=500"}
        while page["next"]:
            page = self.request("GET", page["next"])[1]
            found |= {worker["name"]: worker for worker in page["items"]}
        return found

    def add_admin(self, name="ada", password="a long enough password"):
        self.command("user", "add", name, "--role", "admin", typed=f"{password}\n")

    def request(self, method, path, body=None, headers=()):
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}", **dict(headers)})
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def upload(self, name, content):
        return self.request("POST", f"/api/v1/uploads?name={name}", content)[1]["path"]

    def submit(self, suite, **query):
        status, answer = self.request("POST", f"/api/v1/runs?{urlencode(query)}", json.dumps(suite))
        assert status == 202, answer
        return answer["id"]

    def progress(self, run_id):
        return self.request("GET", f"/api/v1/runs/{run_id}")[1]

    def results(self, run_id):
        wait_until(lambda: self.progress(run_id)["state"] == "finished", "the run to finish", seconds=300)
        return self.request("GET", f"/api/v1/runs/{run_id}/report")[1]["results"]

    def close(self):
        for command in self._commands:
            if command.process.poll() is None:
                command.end(signal.SIGKILL)
            print(command.output)  # pytest shows it when the test has failed


@contextmanager
def running_lab(folder, **settings):
    lab = RunningLab(folder, settings)
    try:
        yield lab
    finally:
        lab.close()


def _variables(settings):
    return {f"OPVERIFY_{name.upper()}": str(value) for name, value in settings.items()}
