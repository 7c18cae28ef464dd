"""One lab with a remote CPU worker, and device workers that have no TensorFlow, no database and no shared disk."""

import json
import signal
import zipfile
from io import BytesIO
from itertools import pairwise
from urllib.request import Request, urlopen

import psutil
import pytest

from tests.support.devices import Converter, Device, device_host
from tests.support.lab import TANH_GRAPH, op_suite, running_lab
from tests.support.servers import Redis, running, wait_until


@pytest.fixture(scope="module")
def lab(tmp_path_factory, postgresql):
    folder = tmp_path_factory.mktemp("lab")
    with running(Redis) as redis:
        services = {"database_url": postgresql.new_database(), "broker_url": redis.url}
        with running_lab(folder, lease_seconds=6, log_format="json", **services) as lab:
            lab.serve()
            lab.converter = Converter(folder / "converter")
            environment = lab.elsewhere("cpu") | lab.converter.environment
            lab.cpu = lab.worker("--name", "cpu", "--target", "xla", environment=environment)
            lab.device_host = device_host(folder / "device-host")
            yield lab


@pytest.fixture
def device(lab, tmp_path):
    """Start one; it is stopped at the end of the test."""
    started = []

    def start(name, *arguments):
        started.append(Device(lab, tmp_path / f"{name}-{len(started)}", name, *arguments, program=lab.device_host))
        return started[-1]

    yield start
    assert [each.worker.end(signal.SIGTERM) for each in started] == [0] * len(started)
    assert not any("Traceback" in each.worker.output for each in started)


def verdicts(results):
    return [result["verdict"] for result in results]


def test_a_run_waits_for_its_device_and_says_why_while_the_rest_goes_on(lab, device):
    model = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [2, 8]}}
    broken = {"model": lab.upload("notes.pb", b"not a model")}
    run_id = lab.submit({"targets": ["xla", "mnn"], "timing": True, "cases": [model, broken]})
    wait_until(lambda: lab.progress(run_id)["done"] == 2, "the CPU worker's share")
    (wait,) = lab.progress(run_id)["waiting"]
    assert (wait["results"], wait["reason"]) == (2, "No worker with TensorFlow serves mnn.")

    device("board", "--device-class", "Board 3")
    on_xla, on_mnn, *invalid = lab.results(run_id)
    assert verdicts([on_xla, on_mnn, *invalid]) == ["pass", "pass", "invalid", "invalid"]
    environment = on_mnn["environment"]
    assert (environment["device"], list(environment["files"])) == ("Board 3", ["tanh.pbtxt"])
    assert (environment["unit"], on_xla["environment"]["unit"]) == ("board", None)
    assert next(iter(environment["versions"])) == "MNN"
    assert environment["versions"]["tensorflow"] == on_xla["environment"]["versions"]["tensorflow"]
    assert on_mnn["timing"]["convert_ms"] > 0


def test_a_device_gives_the_results_of_a_local_run_and_so_does_the_command(lab, device, tmp_path):
    device("twin")
    sweep = ["sweep", "--cases", "3", "--target", "mnn", "--seed", "5"]
    sweep += [f"--op={op}" for op in ("Select*", "Cast", "FloorMod", "Cholesky", "ArgMax", "Log1p")]
    reports = []
    for where in ([], ["--server", lab.url, "--device", "twin"]):
        lab.command(*sweep, *where, "--json", tmp_path / "report.json", status=None, token=lab.token)
        results = json.loads((tmp_path / "report.json").read_text())["results"]
        keys = ("case", "case_id", "target", "verdict", "stage", "outputs", "draws", "sizes", "again", "repeated")
        reports.append([lab.last_status, *({key: result[key] for key in keys} for result in results)])
    assert reports[0] == reports[1]
    assert {"pass", "unsupported"} <= set(verdicts(reports[0][1:]))


def test_a_sick_device_is_quarantined_leaves_no_finding_and_comes_back(lab, device):
    sick = device("sick", "--label", "rack-1")
    sick.make("sickens")  # at its first case, after a good canary
    run_id = lab.submit(op_suite(5, "mnn"), label="rack-1")
    wait_until(lambda: "quarantined" in str(lab.progress(run_id)["waiting"]), "the quarantine")
    assert "canary on mnn gave mismatch" in lab.workers()["sick"]["sickness"]
    assert lab.progress(run_id)["done"] == 0

    device("spare", "--label", "rack-1")
    assert verdicts(lab.results(run_id)) == ["pass"] * 5

    run_id = lab.submit(op_suite(2, "mnn"), device="sick")
    sick.mend("sick")
    assert verdicts(lab.results(run_id)) == ["pass"] * 2


def test_a_finding_of_a_healthy_device_stands_and_is_diagnosed_on_its_class(lab, device):
    wrong, other = device("wrong", "--device-class", "A"), device("other", "--device-class", "B")
    wrong.make("wrong")
    model = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [2]}}
    run_id = lab.submit({"targets": ["mnn"], "cases": [model]}, device="wrong", diagnose="true")
    (result,) = lab.results(run_id)
    assert (result["verdict"], result["culprits"], other.runs) == ("mismatch", ["y"], []), result["notes"]
    with urlopen(Request(lab.url + result["reproducers"][0], headers={"Authorization": f"Bearer {lab.token}"})) as file:
        assert {"model.pb", "reproduce.py"} <= set(zipfile.ZipFile(BytesIO(file.read())).namelist())
    logged, *_ = [line for line in map(json.loads, wrong.worker.output.splitlines()) if "case_id" in line]
    assert (logged["run"], logged["case_id"]) == (run_id, result["case_id"])


def test_a_fix_is_sought_and_proved_on_the_device(lab, device, tmp_path):
    import tensorflow as tf

    from tests.pipeline.diagnose.test_supplied import write_graph

    mended = device("mended")
    model = write_graph(tmp_path / "lrn.pb", lambda x: tf.nn.lrn(x, name="norm"), x=(1, 3, 3, 16))
    flags = ["--target", "mnn", "--draws", "1", "--server", lab.url, "--device", "mended", "--json", "-"]
    done = lab.command("check", model, *flags, "--fix", tmp_path / "fixes", status=1, token=lab.token)
    (result,) = json.loads(done.stdout)["results"]
    assert result["fix"], (result["fix_search"], result["notes"])
    assert result["fix"]["after"]["ms"] > 0
    lab.command("check", model, "--target", result["fix"]["target"], "--seed", "3", home=tmp_path / "home")

    # The CPU worker's own MNN computes this rightly, whatever is changed.
    mended.make("wrong")
    case = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [2]}, "draws": 1}
    search = {"device": "mended", "fix": "true", "fix_seconds": 15}  # to try every rewrite would take minutes
    (result,) = lab.results(lab.submit({"targets": ["mnn"], "cases": [case]}, **search))
    assert (result["verdict"], result["fix"], lab.workers()["mended"]["sickness"]) == ("mismatch", None, None)
    assert "passed when it was tried again" not in result["fix_search"]["message"]


@pytest.mark.parametrize(("is_stale", "held"), [(True, "model.mnn"), (False, "model.pb")])
def test_a_supplied_file_is_diagnosed_on_its_device(lab, device, tmp_path, is_stale, held):
    from tests.pipeline.diagnose.test_supplied import SHAPE, layer, lrn, network, to_mnn, write_graph

    device(f"board-{is_stale}")
    old, source = (network([3]), network()) if is_stale else (network(squash=lrn),) * 2
    to_mnn(write_graph(tmp_path / "old.pb", old, x=SHAPE), str(tmp_path / "m.mnn"), "--fp16")
    model = lab.upload("new.pb", write_graph(tmp_path / "new.pb", source, x=SHAPE).read_bytes())
    target = f"mnn:model={lab.upload('m.mnn', (tmp_path / 'm.mnn').read_bytes())}"
    suite = {"targets": [target], "cases": [{"model": model, "draws": 1}]}
    (result,) = lab.results(lab.submit(suite, device=f"board-{is_stale}", diagnose="true"))
    assert set(result["culprits"]) == (layer(3) if is_stale else {"l2/squash"}), result["notes"]
    with urlopen(Request(lab.url + result["reproducers"][0], headers={"Authorization": f"Bearer {lab.token}"})) as file:
        assert held in zipfile.ZipFile(BytesIO(file.read())).namelist()


def test_a_file_s_stream_is_replayed_on_its_device_for_a_diagnosis(lab, device, tmp_path):
    import tensorflow as tf

    from tests.pipeline.diagnose.test_supplied import to_mnn, write_graph

    def step(limit):
        return lambda x: tf.minimum(x + 1, limit, "limit")

    device("streaming")
    to_mnn(write_graph(tmp_path / "old.pb", step(4.0), x=(2, 3)), str(tmp_path / "m.mnn"))
    model = lab.upload("count.pb", write_graph(tmp_path / "new.pb", step(40.0), x=(2, 3)).read_bytes())
    case = {"model": model, "draws": 1, "carry": {"y": "x"}, "data": {"x": {"uniform": [0.1, 0.9]}}}
    suite = {"targets": [f"mnn:model={lab.upload('m.mnn', (tmp_path / 'm.mnn').read_bytes())}"], "cases": [case]}
    (result,) = lab.results(lab.submit(suite, device="streaming", diagnose="true"))
    assert ("limit" in result["culprits"], result["diagnosis"]["faults"][0]["step"]) == (True, 4), result["notes"]
    with urlopen(Request(lab.url + result["reproducers"][0], headers={"Authorization": f"Bearer {lab.token}"})) as file:
        assert "call-3.npz" in zipfile.ZipFile(BytesIO(file.read())).namelist()


@pytest.mark.parametrize(("turns", "repeated"), [("x", False), ("xx", True)])
def test_a_devices_finding_is_converted_again_and_returns_to_that_device(lab, device, turns, repeated):
    first, second = device(f"first-{turns}"), device(f"second-{turns}")
    lab.converter.spoil(turns)
    model = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [len(turns) + 40]}}
    (result,) = lab.results(lab.submit({"targets": ["mnn"], "cases": [model]}, device="any"))
    assert (result["verdict"], result["repeated"], lab.converter.turns_left) == ("mismatch", repeated, "")
    assert bool(first.runs) != bool(second.runs)


def test_a_stream_whose_open_sizes_a_device_declines_is_converted_again_at_fixed_ones(lab, device):
    device("rigid").make("needs-fixed-sizes")
    model = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [-1, 3]}, "carry": {"y": "x"}}
    (result,) = lab.results(lab.submit({"targets": ["mnn"], "cases": [model]}, device="rigid"))
    assert (result["verdict"], result["stream"]["steps"], len(result["sizes"])) == ("pass", 8, 2), result["message"]
    assert result["notes"][-1].endswith("This device takes no open sizes.")


def test_a_data_set_reaches_a_device_in_shelves(lab, device):
    device("large")
    model = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [4096, 8]}, "draws": 20}
    (result,) = lab.results(lab.submit({"targets": ["mnn"], "cases": [model]}, device="large"))
    assert result["draws"] == {"pass": 20}, result["message"]


def test_labels_measure_what_a_device_gives(lab, device):
    device("labelled")
    model = {"model": lab.upload("tanh.pbtxt", TANH_GRAPH), "input_shapes": {"x": [2, 8]}}
    model["inputs"] = lab.upload("x.txt", b"0 1 0 0 0 0 0 0\n0 0 0 2 0 0 0 0\n")
    model["labels"] = lab.upload("labels.csv", b"label\r\n1\r\n4\r\n")
    (result,) = lab.results(lab.submit({"targets": ["mnn"], "cases": [model]}, device="labelled"))
    assert [cost["quality"]["target"]["value"] for cost in result["costs"]] == [0.5], result["message"]


def test_two_workers_of_one_device_never_run_at_the_same_time(lab, device):
    first, second = device("shared"), device("shared")
    first.make("slow")
    second.make("slow")
    runs = [lab.submit(op_suite(15, "mnn"), device="shared") for _ in range(4)]
    assert {verdict for run_id in runs for verdict in verdicts(lab.results(run_id))} == {"pass"}
    assert first.runs
    assert second.runs
    assert all(ended <= began for (_, ended), (began, _) in pairwise(sorted(first.runs + second.runs)))


def test_cancelling_ends_the_running_case_and_the_device_goes_on(lab, device):
    stuck = device("stuck")
    stuck.make("hangs")
    run_id = lab.submit(op_suite(3, "mnn"), device="stuck")
    hanging = stuck.folder / "hanging"
    child = int(wait_until(lambda: hanging.exists() and hanging.read_text(), "the case to hang"))
    stuck.mend("hangs")
    lab.command("cancel", str(run_id), "--server", lab.url, token=lab.token)
    assert (lab.progress(run_id)["state"], lab.progress(run_id)["verdicts"]) == ("cancelled", {"skipped": 3})
    wait_until(lambda: not psutil.pid_exists(child), "the case to be ended", seconds=30)
    assert verdicts(lab.results(lab.submit(op_suite(1, "mnn"), device="stuck"))) == ["pass"]


def test_a_drained_device_is_given_nothing_until_it_is_resumed(lab, device):
    device("resting")
    lab.command("workers", "drain", "resting", "--wait")
    run_id = lab.submit(op_suite(1, "mnn"), device="resting")
    (wait,) = wait_until(lambda: lab.progress(run_id)["waiting"], "the reason")
    assert wait["reason"] == 'No worker serves mnn on the device "resting". "resting" is drained.'
    lab.command("workers", "resume", "resting")
    assert verdicts(lab.results(run_id)) == ["pass"]


def test_a_worker_that_does_not_fit_refuses_to_start_and_says_why(lab):
    def refusal(*arguments, program=lab.device_host, **settings):
        worker = lab.start("worker", *arguments, program=program, environment=lab.elsewhere("misfit", **settings))
        assert worker.process.wait(60) in (2, 3)
        assert "Traceback" not in worker.output
        return worker.output

    *python, main = lab.device_host
    newer = [*python, f"from opverify.workers.protocol import ledger; ledger.PROTOCOL += 1; {main}"]
    assert "Upgrade the server first" in refusal("--device", "new", program=newer)
    assert "token create NAME --worker" in refusal("--device", "d", token=lab.token)
    assert "needs TensorFlow" in refusal()
    assert "tensorflow is not installed" in refusal("--device", "d", "--target", "xla")
