"""Store one of everything with this version, for later ones to open: python -m tests.compatibility.make_home.

Run it once for each release that stores something new. It writes homes/VERSION, which is never changed afterwards.
"""

import io
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tests.support.lab import TANH_GRAPH, op_suite, running_lab
from tests.support.servers import wait_until
from tests.support.web import PASSWORD

HOMES = Path(__file__).with_name("homes")
FAULT = {"targets": ["mnn"], "cases": [{"sweep": "Less/float32-ordinary-c6e32a12"}]}

_LISTS = ("runs", "regressions", "regressions/1", "rules", "rules/1/revisions", "baselines", "schedules", "users")
_MORE = ("digests/destinations", "matrix", "results/1", "results/1/history", "runs/2/standing")


def make(folder):
    with tempfile.TemporaryDirectory() as scratch, running_lab(Path(scratch)) as lab:
        lab.command("user", "add", "admin", "--role", "admin", typed=PASSWORD)
        lab.token = lab.command("token", "create", "reader", "--role", "admin").stdout.strip()
        server = lab.serve("--workers", "1")
        _regress(lab)
        lab.results(lab.submit(FAULT, diagnose="true"))
        _configure(lab)
        wait_until(lambda: lab.request("GET", "/api/v1/runs/4/standing")[1]["standing"], "the history")
        server.end(signal.SIGTERM)
        _bundle(lab, folder)
        lab.command("digest", "add", "chat", "jsons://chat.example.invalid/hook")
        lab.serve("--workers", "0")
        queued = lab.submit(op_suite(1, "mnn"))
        reports = [f"runs/{run}/report" for run in range(1, queued)]
        answers = {path: lab.request("GET", f"/api/v1/{path}") for path in (*_LISTS, *_MORE, *reports)}
        assert {status for status, _ in answers.values()} == {200}, answers
        known = {"token": lab.token, "queued": queued, "answers": {path: body for path, (_, body) in answers.items()}}
        (folder / "known.json").write_text(json.dumps(known, indent=1) + "\n")
        for kept in ("artifacts", "bundles"):
            shutil.copytree(lab.home / kept, folder / "home" / kept)
        with closing(sqlite3.connect(lab.home / "opverify.db")) as database:
            database.execute("VACUUM INTO ?", [str(folder / "home/opverify.db")])


def _regress(lab):
    """Two runs, and the one that confirms the second's regression."""
    x = np.linspace(-2, 2, 12, dtype=np.float32)
    case = {"name": "tanh", "model": lab.upload("tanh.pbtxt", TANH_GRAPH), "inputs": lab.upload("x.npz", _npz(x=x))}
    for y in (np.tanh(x), np.tanh(x) + (x > 1)):
        target = f"recorded:outputs={lab.upload('y.npz', _npz(y=y))}"
        lab.results(lab.submit({"name": "nightly", "targets": [target], "cases": [case]}))
    wait_until(lambda: lab.request("GET", "/api/v1/runs/2/standing")[1]["standing"], "the re-run")


def _configure(lab):
    author = ("--author", "admin")
    lab.command("regressions", "acknowledge", "1", "--reason", "It is reported.", *author)
    lab.command("rules", "add", "--op", "Exp", "--budget", "4", "--reason", "It is approximated.", *author)
    lab.command("baseline", "pin", "1", *author)
    lab.command("schedule", "add", "yearly", "smoke", "--cron", "@yearly", "--target", "mnn", *author)


def _bundle(lab, folder):
    """One that has come back from its board, and is still to be judged."""
    lab.command("bundle", "export", "Neg/float32-ordinary-b985f16e", "bundle.zip", "--target", "mnn", cwd=lab.home)
    subprocess.run([sys.executable, "bundle.zip", folder / "bundle-results.zip"], cwd=lab.home, check=True)


def _npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


if __name__ == "__main__":
    (folder := HOMES / version("opverify")).mkdir(parents=True)
    make(folder)
