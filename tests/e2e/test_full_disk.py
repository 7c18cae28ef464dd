"""A real server on a small disk of its own, which fills up."""

import os
import sqlite3
from contextlib import closing, suppress

import pytest

from opverify.pipeline.core.errors import Unavailable
from opverify.workers.protocol.connection import Connection
from tests.support.lab import op_suite, running_lab
from tests.support.namespaces import in_namespaces, system
from tests.support.servers import wait_until


def test_a_full_disk_is_named_corrupts_nothing_and_gives_no_result(tmp_path):
    in_namespaces(on_a_small_disk, tmp_path)


def on_a_small_disk(folder):
    (folder / "home").mkdir()
    system("ip link set lo up")
    system("mount -t tmpfs -o size=128m small", folder / "home")
    os.environ["TMPDIR"] = str(folder / "home")
    with running_lab(folder, lease_seconds=8) as lab:
        server = lab.serve("--workers", "1")
        ballast = lab.home / "ballast"
        ballast.write_bytes(bytes(100 << 20))
        run_id = lab.submit(op_suite(2, "mnn"))
        wait_until(lambda: "disk is full" in str(lab.progress(run_id)["waiting"]), "the worker to stand back")

        with suppress(OSError), ballast.open("ab") as file:
            file.write(bytes(30 << 20))
        (large := folder / "large.pb").write_bytes(bytes(2 << 20))
        with closing(Connection(lab.url, lab.token)) as connection:
            for request in (
                lambda: connection.send_file("POST", "uploads", large, name="large.pb"),
                lambda: connection.ask("POST", "uploads?name=small.pb", content=bytes(10_000)),
                lambda: connection.ask("POST", "runs", json=op_suite(3000)),
            ):
                with pytest.raises(Unavailable, match="disk is full"):
                    request()
        assert [path for path in (lab.home / "artifacts").rglob("*") if path.is_file()] == []

        ballast.unlink()
        assert [result["verdict"] for result in lab.results(run_id)] == ["pass"] * 2
        assert lab.submit(op_suite(1, "mnn")) == run_id + 1
        assert "Traceback" not in server.output
        with closing(sqlite3.connect(lab.home / "opverify.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
