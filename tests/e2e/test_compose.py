"""docker-compose.yml without a Docker engine: Compose reads it, and its commands run as plain processes."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.devices import device_host
from tests.support.lab import OPVERIFY, op_suite, running_lab
from tests.support.servers import HOST, free_port, wait_until

ROOT = Path(__file__).parents[2]


def configuration(**variables):
    program = shutil.which("docker-compose", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    words = [*([program] if program else ["docker", "compose"]), "--env-file", os.devnull, "--profile", "device"]
    assert shutil.which(words[0]), "The tests need Docker Compose 2; `make test` installs it."
    environment = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ} | variables
    return subprocess.run(
        [*words, "config", "--format=json"], cwd=ROOT, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(("given", "missing"), [("REDIS", "POSTGRES"), ("POSTGRES", "REDIS")])
def test_it_has_no_password_of_its_own(given, missing):
    refused = configuration(**{f"{given}_PASSWORD": "secret"})
    assert refused.returncode
    assert f"{missing}_PASSWORD" in refused.stderr


def test_its_commands_and_health_checks_make_a_lab_that_works(tmp_path, postgresql, redis_server):
    password, port = secrets.token_hex(8), free_port()
    redis_server.client().config_set("requirepass", password)
    database_url = postgresql.new_database()
    places = {
        "redis:6379": f"{HOST}:{redis_server.port}",
        "postgres:5432/opverify": database_url.partition("@")[2],
        "0.0.0.0": HOST,
        "web:8000": f"{HOST}:{port}",
        ":8000/": f":{port}/",
        '"8000"': f'"{port}"',
        "$$": "$",
    }
    with running_lab(tmp_path, database_url=database_url) as lab:
        passwords = {"REDIS_PASSWORD": password, "POSTGRES_PASSWORD": postgresql.password}
        read = configuration(**passwords, DEVICE_TOKEN=lab.worker_token, WORKER_SLOTS="1")
        assert read.returncode == 0, read.stderr
        text = read.stdout
        for theirs, ours in places.items():
            text = text.replace(theirs, ours)
        services = json.loads(text)["services"]
        assert postgresql.password not in str(services["device"])

        def environment(name):
            home = tmp_path / services[name]["volumes"][0]["source"]
            path = f"{OPVERIFY.parent}:{os.environ['PATH']}"
            ours = {"PATH": path, "OPVERIFY_HOME": str(home), "OPVERIFY_LOG_FORMAT": "json"}
            return (
                ours
                | {key: os.environ[key] for key in ["PYTHONPATH"] if key in os.environ}
                | services[name]["environment"]
            )

        def start(name, program=(OPVERIFY,)):
            return lab.start(*services[name]["command"], program=program, environment=environment(name))

        def is_healthy(name):
            kind, *words = services[name]["healthcheck"]["test"]
            return not subprocess.run(
                words, shell=kind == "CMD-SHELL", env=environment(name), capture_output=True
            ).returncode

        assert start("migrate").process.wait(60) == 0
        assert not any(map(is_healthy, ("web", "worker", "device")))
        lab.url = f"http://{HOST}:{port}"
        start("device", device_host(tmp_path / "device-host"))  # it waits for the server
        start("web").wait_for("Serving")
        start("worker")
        wait_until(lambda: all(map(is_healthy, ("web", "worker", "device"))), "the health checks")
        assert [result["verdict"] for result in lab.results(lab.submit(op_suite(1, "mnn"), device="device"))] == [
            "pass"
        ]
