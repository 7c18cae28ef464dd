"""What is shipped works outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import tensorflow as tf

from tests.support.verifying import write_graph

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if name and os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        call("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_checks_a_model_outside_the_checkout(repository, tmp_path, route):
    source = f"git+file://{repository}"
    if route == "wheel":  # by way of the sdist
        call(sys.executable, "-m", "build", "--installer", "uv", "--outdir", tmp_path, repository)
        (source,) = tmp_path.glob("*.whl")
        assert {name.partition("/")[0].partition("-")[0] for name in zipfile.ZipFile(source).namelist()} == {"opverify"}
    venv.create(environment := tmp_path / "environment")
    call(sys.executable, "-m", "uv", "pip", "install", "--python", environment / "bin/python", "--no-deps", source)
    # It borrows our dependencies. A path added so has its .pth files ignored, which keeps the checkout out of reach.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    (work := tmp_path / "work").mkdir()
    write_graph(work / "net.pb", lambda x: tf.tanh(x), x=(5,))
    options = {"cwd": work, "env": {"PATH": os.defpath, "OPVERIFY_HOME": str(tmp_path / "home")}}
    origin = call(environment / "bin/python", "-c", "import opverify.pipeline as p; print(p.__file__)", **options)
    report = call(
        environment / "bin/opverify", "check", "net.pb", "--target=xla", "--html=r.html", "--json=-", **options
    )
    assert origin.startswith(str(packages))
    assert json.loads(report)["results"][0]["verdict"] == "pass"
