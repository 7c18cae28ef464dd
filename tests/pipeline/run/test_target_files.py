"""Each file that decides a target's results is named as the likely cause when it changes."""

import hashlib
import os
import time
import zipfile
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from opverify.pipeline.core.sources import hash_file
from opverify.pipeline.history.differences import NOTHING_DIFFERS, differences, likely_cause
from opverify.pipeline.run import target_files as module
from opverify.pipeline.run.target_files import target_files
from opverify.pipeline.spec.targets import parse_target
from opverify.workers.protocol.sending import uploaded
from tests.support.history import a_result

RECORD = "env/lib/python3.12/site-packages/mnn-3.4.0.dist-info/RECORD"
FILES = ("net.xml", "net.bin", "net.mnn", "net.mnn.weight", "bin/npu-compile", "run.py", "npu.cfg", "x.so", RECORD)
TARGETS = """
[targets.npu]
summary = "An NPU"
convert = ["npu-compile", "--config={here}/npu.cfg", "-I", "{here}", "{model}", "{artifact}"]
run = ["sh", "-c", "{python} '{here}/run.py' -O2 $0 $1 > /dev/null", "{inputs}", "{outputs}"]
environment = { PATH = "{here}/bin", LD_PRELOAD = "{here}/none.so:{here}/x.so" }

[targets.board]
extends = "npu"
board = { ssh = "one", files = ["net.mnn"] }

[targets.also-npu]
target = "npu"

[targets.shipped]
target = "openvino:model=net.xml,threads=1"

[targets.nightly]
target = "mnn"
python = "env/bin/python"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "my tools"
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("one")
    (folder / "bin/npu-compile").chmod(0o755)
    (folder / "targets.toml").write_text(TARGETS)
    monkeypatch.setenv("OPVERIFY_TARGETS_FILE", str(folder / "targets.toml"))
    monkeypatch.chdir(folder)
    return folder


def changed(before, after):
    return [each.name for each in differences(a_result("pass", files=before), a_result("mismatch", files=after))]


@pytest.mark.parametrize(
    ("target", "named"),
    [
        ("openvino:model=net.xml", {"net.xml", "net.bin"}),
        ("mnn:model=net.mnn", {"net.mnn", "net.mnn.weight"}),
        ("shipped", {"net.xml", "net.bin"}),
        ("npu", {"npu-compile", "npu.cfg", "run.py", "x.so"}),
        ("also-npu", {"npu-compile", "npu.cfg", "run.py", "x.so"}),
        ("board", {"npu-compile", "npu.cfg", "x.so", "net.mnn"}),
        ("nightly", {"the build of mnn"}),
        ("mnn", set()),
    ],
)
def test_the_files_of_a_target_are_named_and_no_others(folder, target, named):
    before = target_files(parse_target(target))
    for name in FILES:
        (folder / name).write_text("two")
    assert set(changed(before, target_files(parse_target(target)))) == named


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("-O2", "-O3", ["npu", "board", "also-npu"]),
        ("threads=1", "threads=2", ["shipped"]),
        ('ssh = "one"', 'ssh = "two"', []),
        ("An NPU", "The NPU", []),
    ],
)
def test_a_definition_is_named_if_what_it_does_has_changed(folder, old, new, named):
    def recorded():
        specs = map(parse_target, ("npu", "board", "also-npu", "shipped"))
        return {name: digest for spec in specs for name, digest in target_files(spec).items()}

    before = recorded()
    (folder / "targets.toml").write_text(TARGETS.replace(old, new))
    assert changed(before, recorded()) == [f"the definition of {name}" for name in named]


def test_a_host_that_lacks_the_converter_still_names_what_it_has(folder):
    before = target_files(parse_target("npu"))
    for name in ("bin/npu-compile", "npu.cfg"):
        (folder / name).unlink()
    (folder / "run.py").write_text("two")
    assert changed(before, target_files(parse_target("npu"))) == ["run.py"]
    assert target_files(parse_target("not-here")) == {}


def test_any_file_of_a_plugins_package_counts(folder, monkeypatch):
    (package := folder / "hashed_plugin").mkdir()
    (package / "__init__.py").touch()
    source = "from opverify.pipeline.targets.xla import Xla\nclass Mine(Xla):\n    name = 'mine'\n"
    (package / "target.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    plugins = {"mine": EntryPoint("mine", "hashed_plugin.target:Mine", "opverify.targets")}
    monkeypatch.setattr("opverify.pipeline.targets.registry._plugins", lambda: plugins)
    before = target_files(parse_target("mine"))
    (package / "kernels.so").write_text("new")
    module._code_of.cache_clear()  # as in the next command
    assert changed(before, target_files(parse_target("mine"))) == ["the plugin mine"]


def test_a_file_that_was_merely_not_recorded_has_not_changed():
    then, now = {"/a/net.pb": "1", "/a/net.xml": "2"}, {"/b/net.pb": "1", "/b/net.xml": "2", "/b/net.bin": "3"}
    assert likely_cause(differences(a_result("pass", files=then), a_result("crash", files=now))) == NOTHING_DIFFERS
    assert changed(now, {}) == []
    assert changed({"old.pb": "1"}, {"new.pb": "2"}) == ["new.pb", "old.pb"]


def test_a_large_program_is_read_once_and_again_when_it_is_replaced(folder, monkeypatch):
    program, reads, digest, now = folder / "bin/npu-compile", [], hashlib.file_digest, time.time()
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: reads.append(file.name) or digest(file, kind))
    monkeypatch.setattr(time, "time", lambda: now + 60)
    assert (len({hash_file(program) for _ in range(3)}), len(reads)) == (1, 1)
    status = program.stat()
    while program.stat().st_ctime_ns == status.st_ctime_ns:  # with the same size and time, as `cp -p` may leave it
        program.write_text("two")
        os.utime(program, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hash_file(program) == hashlib.sha256(b"two").hexdigest()


@pytest.mark.parametrize("files", [["net.bin", "net.xml"], ["net.mnn.weight", "net.mnn"]])
def test_a_converted_file_goes_to_a_lab_with_its_weights(folder, files):
    def upload(file, name):
        assert sorted(zipfile.ZipFile(file).namelist()) == sorted(files)
        return name

    assert uploaded(folder / files[1], upload) == Path("files.zip", files[1])
