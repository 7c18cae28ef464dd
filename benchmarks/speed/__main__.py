import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click
import onnx

from benchmarks.speed.growing import GROWING
from benchmarks.speed.measuring import CORES, Measured, baseline, opverify
from benchmarks.speed.models import write_models, write_suite
from opverify.pipeline.core.host import processor
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.registry import RUNTIMES
from tests.support.lab import OPVERIFY, running_lab
from tests.support.servers import PostgreSQL, Redis, running

_SOME = 500
_SETTLE_SECONDS = 6  # a lab is up before its runs come, and its worker has loaded TensorFlow
_ONE_AT_A_TIME = 4 * len(CORES)


def script(folder: Path) -> None:
    models = write_models(folder, 2000)
    each = baseline("bare_loop", [("mnn", model) for model in models[:_ONE_AT_A_TIME]]) / _ONE_AT_A_TIME
    ours = opverify("run", write_suite(models, ["mnn"])).ms_per_result
    _say(f"{1000 * each / ours:.0f} times a script for each model", "at least 300", f"{each:.2f} s, {ours:.1f} ms")


def bare(folder: Path) -> None:
    models = write_models(folder, _SOME)
    loop = baseline("bare_loop", [(",".join(RUNTIMES), *models)])
    _compare("of the bare loop's time", "at most 0.6", opverify("run", write_suite(models, RUNTIMES)).seconds, loop)


def polygraphy(folder: Path) -> None:
    models = write_models(folder, _SOME)
    each = baseline("polygraphy_loop", [(model,) for model in models[:_ONE_AT_A_TIME]]) / _ONE_AT_A_TIME
    loop = baseline("polygraphy_loop", [models])
    ours = opverify("run", write_suite(models, ["onnxruntime"])).seconds
    _say(f"{each * _SOME / ours:.0f} times Polygraphy in a process for each model", "none", f"{each:.2f} s a model")
    _compare("of the time of Polygraphy in one warm loop", "none", ours, loop)


def repeat(folder: Path) -> None:
    suite = write_suite(write_models(folder, _SOME), ["litert", "onnxruntime"])
    first, second = (opverify("run", suite, environment={"OPVERIFY_HOME": f"{folder}/home"}) for _ in range(2))
    _compare("of the first sweep's time", "at most 0.35", second.seconds, first.seconds)


def lab(folder: Path) -> None:
    suite = write_suite(write_models(folder, _SOME), RUNTIMES)
    for what, arguments in (("ops", ("sweep", "--cases", 2)), ("uploaded models", ("run", suite))):
        local = opverify(*arguments, all_pass=False)
        (home := folder / what).mkdir()
        through = _through_a_lab(home, arguments)
        # A kernel that reads stray memory crashes in one run, and gives wrong values in the next.
        assert through.verdicts.total() == local.verdicts.total()
        assert not any(through.verdicts[each] != local.verdicts[each] for each in Verdict if not each.is_finding)
        _compare(f"of the local time for {what} in a lab", "at most 1.25", through.seconds, local.seconds)


def _through_a_lab(folder: Path, arguments: Sequence[object]) -> Measured:
    with (
        running(Redis) as redis,
        running(PostgreSQL) as database,
        running_lab(folder, broker_url=redis.url, database_url=database.new_database()) as started,
    ):
        started.serve("--workers", "0")
        started.worker("--slots", str(len(CORES)))
        time.sleep(_SETTLE_SECONDS)
        token = {"OPVERIFY_TOKEN": started.token}
        return opverify(*arguments, "--server", started.url, environment=token, all_pass=False)


def cores(folder: Path) -> None:
    suite = write_suite(write_models(folder, _SOME), RUNTIMES)
    one, two = (opverify("run", suite, cores=CORES[:count]).seconds for count in (1, 2))
    _compare("times the rate of one core on two", "at least 1.7", one, two)


def single(folder: Path) -> None:
    [model] = write_models(folder, 1)
    for runtime in RUNTIMES:
        pairs = [
            (opverify("check", model, "--target", runtime).seconds, baseline("bare_loop", [(runtime, model)]))
            for _ in range(3)
        ]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        _compare(f"of the script's time for one model on {runtime}", "at most 0.8", ours, theirs)


def again(folder: Path) -> None:
    """As after a change to a conversion: only the converted file is new."""
    [model], home = write_models(folder, 1), {"OPVERIFY_HOME": f"{folder}/home"}
    subprocess.run(
        [OPVERIFY, "export", model, folder / "out", "--target", "onnxruntime"], check=True, capture_output=True
    )
    [file], pairs = folder.glob("out/**/*.onnx"), []
    for number in range(4):
        file.write_bytes(file.read_bytes() + onnx.ModelProto(model_version=number).SerializeToString())
        ours = opverify("check", model, "--target", f"onnxruntime:model={file}", environment=home)
        pairs.append((ours.seconds, baseline("bare_loop", [("onnxruntime", model)])))
    _compare("of the script's time for a new file", "under 0.25", *map(statistics.median, zip(*pairs[1:], strict=True)))


def growth(folder: Path) -> None:
    for what, (count, arguments) in GROWING.items():
        few, many = (opverify("check", *arguments(folder, count * times)).seconds for times in (1, 10))
        _compare(f"times the time for {count * 10:,} {what} as for {count:,}", "at most 11", many, few)


def scale(folder: Path) -> None:
    """On MNN, where our own costs weigh the most. A model's repeats get other names, and so other data."""
    models = write_models(folder, 5000)
    few, many = (opverify("run", write_suite(models * times, ["mnn"])) for times in (1, 10))
    times = f"{many.ms_per_result:.1f} ms, {few.ms_per_result:.1f} ms"
    _say(
        f"{many.ms_per_result / few.ms_per_result:.2f} of the time a result at ten times the cases",
        "at most 1.2",
        times,
    )
    for measured in (few, many):
        _say_memory(measured)


def catalogue(folder: Path) -> None:
    """It keeps its report, from which benchmarks.op_table makes its page."""
    Path("build").mkdir(exist_ok=True)
    measured = opverify("sweep", report=Path("build/sweep.json"), all_pass=False)
    _say(f"{measured.seconds / 60:.1f} minutes for the catalogue", "none", f"{measured.ms_per_result:.1f} ms a result")
    _say_memory(measured)


_PARTS = {
    part.__name__: part
    for part in (script, bare, polygraphy, repeat, lab, cores, single, again, growth, scale, catalogue)
}


def _say(figure: str, aim: str, detail: str) -> None:
    print(f"{figure} ({detail}; aim: {aim})", flush=True)


def _compare(what: str, aim: str, seconds: float, other: float) -> None:
    _say(f"{seconds / other:.2f} {what}", aim, f"{seconds:.1f} s, {other:.1f} s")


def _say_memory(peaks: Measured) -> None:
    detail = f"the command {peaks.command:.0f} MB, the largest child {peaks.largest_child:.0f} MB"
    _say(f"{peaks.in_all / 1000:.1f} GB in all for {peaks.verdicts.total():,} results", "under 6", detail)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: Sequence[str]) -> None:
    print(f"{len(CORES)} cores of {processor()}")
    for name in parts or _PARTS:
        with tempfile.TemporaryDirectory() as folder:
            _PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
