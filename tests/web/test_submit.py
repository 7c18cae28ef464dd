import json
import re
import subprocess
import sys
import zipfile
from html import unescape
from io import BytesIO

import numpy as np
import pytest
from click.testing import CliRunner
from werkzeug.datastructures import MultiDict

from opverify.cli import running
from opverify.cli.main import main
from opverify.pipeline.core.documents import to_document
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.identity import case_id
from opverify.pipeline.ops.index import OPS
from opverify.pipeline.run.inspection import Inspected, Inspection, TensorInfo
from opverify.pipeline.run.plan import beside, located, paths_of, plan_suite, read_target
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.store.references import Upload
from opverify.web.submitting.form import Form, checked
from opverify.web.submitting.op import OpSubmission, filled_in
from opverify.workers.queue.roster import set_drained
from opverify.workers.server.lab import Lab
from tests.support.lab import TANH_GRAPH
from tests.support.onnx_files import dense
from tests.support.stores import a_ledger, a_worker
from tests.support.web import refusal

ODD_NAME = "-my `né` $net's.pbtxt"


def a_model(name="net.pbtxt"):
    return BytesIO(TANH_GRAPH), name


def rows(*given):
    return {f"input-{number}-{key}": text for number, row in enumerate(given) for key, text in row.items()}


def carried(*pairs):
    ends = (zip(("output", "input"), pair, strict=True) for pair in pairs)
    return {f"carry-{number}-{end}": name for number, pair in enumerate(ends) for end, name in pair}


def queued_jobs(store):
    ledger = a_ledger(store)
    leases = iter(lambda: ledger.claim("worker", None), None)
    return [job for lease in leases if lease.run_id for job in lease.jobs]


def command_on(response):
    return unescape(re.search(r'<div class="command"><pre[^>]*>(.*?)</pre>', response.text, re.DOTALL)[1])


def error_beside(field, response):
    assert response.status_code == 400
    return unescape(re.search(f'id="{field}-error"[^>]*>(.*?)</p>', response.text, re.DOTALL)[1])


@pytest.fixture
def planned_by(tmp_path, monkeypatch):
    """A real shell splits the command, and the real command line reads it as far as its plan."""
    monkeypatch.chdir(tmp_path)
    stand_in = (
        f"opverify() {{ {sys.executable} -c 'import json, sys; print(json.dumps(sys.argv[1:]))' \"$@\"; cat; }}; "
    )

    def plan(command):
        shell = subprocess.run(["sh", "-c", stand_in + command], input="", capture_output=True, text=True, check=True)
        words, _, piped = shell.stdout.partition("\n")
        (tmp_path / "suite").write_text(piped)
        plans = []

        def verified(suite, folder, flags, adjust, cancels):
            suite = suite.model_copy(update={"seed": flags["seed"]} if flags["seed"] is not None else {})
            chosen = [read_target(text, beside(folder)) for text in flags["targets"]]
            plans.append(
                adjust(plan_suite(suite, locate=beside(folder), default_targets=["xla"], chosen_targets=chosen))
            )
            sys.exit(0)

        monkeypatch.setattr(running, "verified", verified)
        arguments = ["suite" if word == "-" else word for word in json.loads(words)]  # the runner has no /dev/stdin
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert plans, outcome.output
        return list(plans[0].jobs)

    return plan


def essence(job):
    def named(path):
        return type(path)(path.name)

    case = located(job.case, named).model_dump(exclude={"name"}, exclude_defaults=True)
    return json.dumps([job.name, job.case_id, case, job.seed, [each.text for each in job.targets]], default=str)


def test_the_model_form_its_command_and_its_result_s_command_give_one_case(member, store, planned_by, tmp_path):
    typed = rows(
        {"name": "x:0", "shape": " [1, 2~8] ", "data": "uniform: -1, 1e-5"},
        {"name": "it's rate", "value": ".5", "constant": "true"},
        {"name": "training", "value": "False"},
        {"name": "word", "value": '"12"'},
        {"name": "size", "value": "[2, 3]", "shape": "2"},
        {"name": "odd", "shape": "[]", "data": "{constant: 1.0e-7, special: [.nan]}"},
        {"name": "left blank"},
    )
    typed |= {"outputs": "a:0, b", "seed": " 7", "draws": "2", "timeout": "5", "signature": "$(serve)"}
    typed |= {"target": ["mnn", "xla"], "option mnn precision": "float16", "more_targets": "litert\r\n\r\n"}
    typed |= {"diagnose": "true", "timing": "true", "steps": "12", "rows": "a,b:unordered\r\nc:1:mask=in/ids"}
    typed |= carried(("block/it's:1", "x:0"), ("", ""), ("b:0", "size"))
    files = {ODD_NAME: TANH_GRAPH, "in put.npz": b"inputs"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    sent = {"model": a_model(ODD_NAME), "inputs": (BytesIO(b"inputs"), "in put.npz")}
    page = member.send("/submit/model", update="", **sent, **typed)
    kept = {key: unescape(value) for key, value in re.findall('name="(kept_.*?)" value="(.*?)"', page.text)}
    assert member.send("/submit/model", **kept, **typed).location == "/runs/1"

    (job,) = queued_jobs(store)
    assert (job.name, job.seed, job.case.outputs, job.case.constants) == (ODD_NAME, 7, ("a", "b"), ("it's rate",))
    assert job.case.input_shapes == {"x": (1, (2, 8)), "size": (2,), "odd": ()}
    assert job.case.values == {"it's rate": 0.5, "training": False, "word": "12", "size": [2, 3]}
    assert (job.case.steps, job.case.carry) == (12, {"block/it's:1": "x", "b": "size"})
    assert [(each.outputs, each.mask) for each in job.case.rows] == [(("a", "b"), None), (("c:1",), "in/ids")]
    assert [target.text for target in job.targets] == ["mnn:precision=float16", "xla", "litert"]
    (by_command,) = planned_by(command_on(page))
    assert essence(by_command) == essence(job)
    assert (by_command.timing, by_command.diagnosis) == (True, job.diagnosis)
    (again,) = planned_by(f"{job.command} --target mnn:precision=float16 --target xla --target litert --seed 7")
    assert essence(again) == essence(job)


def test_the_form_asks_for_every_signature_and_never_for_code(member, store, planned_by, tmp_path):
    (tmp_path / "net.pbtxt").write_bytes(TANH_GRAPH)
    typed = {"target": "xla", "every_signature": "true", "trust_code": "true", "custom_layers": __file__}
    command = command_on(member.send("/submit/model", update="", model=a_model(), **typed))
    member.send("/submit/model", model=a_model(), **typed)
    (job,) = queued_jobs(store)
    assert (job.case.signature, job.case.trust_code, job.case.custom_layers) == ("*", False, ())
    assert list(map(essence, planned_by(command))) == [essence(job)]


def test_the_command_to_repeat_keeps_the_flags_that_run_code(planned_by, tmp_path):
    for name in ("net.keras", "my layers.py"):
        (tmp_path / name).touch()
    (job,) = planned_by("opverify check net.keras --trust-code --custom-layers 'my layers.py'")
    (again,) = planned_by(job.command)
    assert (again.case.trust_code, again.case.custom_layers) == (True, (tmp_path / "my layers.py",))


def test_a_zip_file_is_a_folder_of_data_whose_pictures_a_hint_can_name(member, store):
    typed = {"target": "xla", **rows({"name": "x", "data": "images:photos,scale=1/4"})}
    member.send("/submit/model", model=a_model(), inputs=(BytesIO(b"zip"), "photos.zip"), **typed)
    (job,) = queued_jobs(store)
    images = job.case.data["x"].images
    assert (Upload.parse(job.case.inputs).member, images.path, images.scale) == ("photos", job.case.inputs, 0.25)


def test_a_name_that_no_flag_can_hold_goes_into_a_suite_on_standard_input(member, store, planned_by, tmp_path):
    (tmp_path / "net.pbtxt").write_bytes(TANH_GRAPH)
    typed = {"target": "xla", **rows({"name": "a;b", "shape": "3"}, {"name": "c=d", "value": "1"})}
    command = command_on(member.send("/submit/model", update="", model=a_model(), **typed))
    member.send("/submit/model", model=a_model(), **typed)
    assert list(map(essence, planned_by(command))) == list(map(essence, queued_jobs(store)))


@pytest.mark.parametrize(
    ("mistake", "field", "cause"),
    [
        (rows({"name": "x", "shape": "1,many"}), "input-0-shape", '"many" is not a size'),
        (rows({"name": "x", "value": "[1,"}), "input-0-value", "This value"),
        (rows({"name": "x", "data": "unifrom:0,1"}), "input-0-data", 'Did you mean "uniform"'),
        (rows({"name": "x", "data": f"file:{__file__}"}), "input-0-data", "is not an upload"),
        (rows({"name": "", "shape": "3"}), "input-0-name", "Name the tensor"),
        (rows({"name": "x", "shape": "3"}, {"name": "x:0", "value": "1"}), "input-1-name", "two rows"),
        ({"steps": "many"}, "steps", "whole number"),
        (carried(("grown", "")), "carry-0-input", "Name the input"),
        (carried(("a", "x"), ("b", "x")), "carry-1-input", "carried twice"),
        ({"rows": "boxes:unorderd"}, "rows", "is none of unordered"),
        ({"signature": "decode", "every_signature": "true"}, "signature", "Keep one"),
        ({"more_targets": "mmn"}, "more_targets", 'Did you mean "mnn"'),
        ({"more_targets": "mnn:python=/bin/sh"}, "more_targets", "operator"),
        ({"more_targets": "mnn@0.0.1"}, "more_targets", "has not allowed"),
        ({"seed": "-1"}, "seed", "greater than or equal to 0"),
        ({"draws": "many"}, "draws", "a whole number"),
        ({"kept_inputs": __file__}, "inputs", "is not an upload"),
        ({"expected": (BytesIO(), "data.npz")}, "expected", '"data.npz" is empty'),
        ({"labels": (BytesIO(), "labels.csv")}, "labels", '"labels.csv" is empty'),
    ],
)
def test_an_error_stands_beside_its_field_and_all_is_kept(member, mistake, field, cause):
    response = member.send("/submit/model", **{"model": a_model(), "target": "xla", "name": '"><b>', **mistake})
    assert cause in error_beside(field, response)
    assert 'value="&#34;&gt;&lt;b&gt;"' in response.text
    assert all(value in response.text for value in mistake.values() if isinstance(value, str))
    kept = re.search('name="kept_model" value="(.*?)"', response.text)[1]
    assert member.send("/submit/model", kept_model=kept, target="xla").location == "/runs/1"


@pytest.mark.parametrize(
    ("data", "key", "message"),
    [
        ({"model": "net.pb", "draws": "x"}, "draws", 'Expected a whole number, not "x".'),
        ({"model": "net.pb", "draws": "x"}, "", 'draws: expected a whole number, not "x".'),
        ({}, "", 'The key "model" is missing.'),
        ({"draws": "2"}, "draws", 'The key "model" is missing.'),
    ],
)
def test_an_error_names_its_place_unless_it_stands_there(data, key, message):
    with pytest.raises(InvalidInput) as refusal:
        checked(ModelCase, data, key)
    assert str(refusal.value) == message


def test_a_form_without_a_model_or_a_target_is_refused(member):
    response = member.send("/submit/model")
    assert "Choose a model" in error_beside("model", response)
    assert "Pick at least one target" in response.text


@pytest.mark.parametrize("path", ["/submit/model", "/submit/op", "/submit/suite"])
@pytest.mark.parametrize("text", ["\0", "9" * 5000, "[" * 5000, "{a: &a [*a]}", "<script>", "{1: 2}", "~", "@:="])
def test_any_text_in_any_field_gets_the_form_back(member, path, text):
    keys = [
        "op",
        "name",
        "draws",
        "timeout",
        "seed",
        "outputs",
        "signature",
        "attrs",
        "dtype",
        "suite",
        "device",
        "label",
    ]
    keys += ["target", "more_targets", "option xla precision", "example", "gradient", "diagnose", "builtin"]
    keys += [f"input-0-{column}" for column in ("name", "shape", "value", "data", "dtype")]
    usual = {
        "op": "Neg",
        "target": "xla",
        "suite": "cases: [{sweep: Neg, cases: 1}]",
        **rows({"name": "x", "shape": "2"}),
    }
    token = member.csrf_token()
    for key in keys:
        response = member.post(path, data={**usual, "csrf_token": token, "model": a_model(), key: text})
        assert response.status_code in (303, 400), key
        assert "<script>" not in response.text


def test_only_targets_and_devices_that_are_ready_are_offered(member, api, store):
    assert "No worker is ready" in member.get("/submit/model").text
    board = a_worker("board", runs=["mnn:device=vulkan"], is_device=True, labels=["arm"])
    a_ledger(store, a_worker(runs=["xla"]), board, a_worker("resting", runs=["litert"]))
    set_drained(store, "resting", True)
    page = member.get("/submit/model").text
    assert re.findall('name="target" value="(.*?)"( checked)?', page) == [
        ("mnn:device=vulkan", ""),
        ("xla", " checked"),
    ]
    assert '<option value="board">' in page
    listed = {each["target"]: each for each in api.get("/api/v1/targets").json["items"]}
    assert (listed["mnn:device=vulkan"]["devices"], listed["xla"]["workers"]) == (["board"], ["worker"])
    assert "device" not in [option["name"] for option in listed["mnn:device=vulkan"]["options"]]

    typed = {"model": a_model(), "target": "mnn:device=vulkan", "device": "board", "label": "arm"}
    assert "--device board --label arm" in command_on(member.send("/submit/model", update="", **typed))


def test_every_case_of_the_catalogue_survives_the_op_form(store, store_settings):
    lab = Lab(store_settings, store, 0)
    for op in OPS.values():
        for case in cases_of(op)[:5]:
            form = Form(MultiDict([*filled_in(case).items(), ("target", "xla")]))
            assert OpSubmission(form, lab).command("URL").startswith(f"opverify sweep --op {case.name} "), case.name


def test_an_op_s_page_offers_its_arguments_and_an_example(member):
    page = member.get("/submit/op?op=tf.raw_ops.conv2d").text
    assert re.findall(r'value="(\w+)"[^>]* name="input-\d-name"', page) == ["input", "filter"]
    assert "padding=" in page
    assert "Did you mean &#34;Conv2D&#34;" in member.get("/submit/op?op=Cnv2D").text


def test_an_op_of_one_s_own_and_its_command_give_one_case(member, store, planned_by):
    typed = rows({"name": "input", "shape": "1,5,5,2"}, {"name": "filter", "shape": "3,3,2,1", "constant": "true"})
    typed |= {"op": "Conv2D", "dtype": "float16", "attrs": "strides = [1, 2, 2, 1]\r\npadding=SAME", "target": "mnn"}
    command = command_on(member.send("/submit/op", update="", **typed))
    assert member.send("/submit/op", **typed).location == "/runs/1"
    (job,) = queued_jobs(store)
    assert (job.case.attrs, job.case.dtype) == ({"strides": [1, 2, 2, 1], "padding": "SAME"}, "float16")
    assert [essence(*planned_by(each)) for each in (command, f"{job.command} --target mnn")] == [essence(job)] * 2
    assert "NAME=VALUE" in error_beside("attrs", member.send("/submit/op", **typed | {"attrs": "SAME"}))


SUITE = "\ufeffcases:\r\n  - model: models/my net.pbtxt  # it's ours\r\n    inputs: samples\r\n"
SUITE += "  - {sweep: Neg, cases: 1}\r\n"


def files_of_the_suite():
    with zipfile.ZipFile(folder := BytesIO(), "w") as archive:
        archive.writestr("samples/0.txt", "1 2")
    return [a_model("my net.pbtxt"), (BytesIO(folder.getvalue()), "samples.zip")]


@pytest.mark.parametrize("how", ["pasted", "uploaded"])
def test_a_suite_finds_its_files_by_their_names(member, store, planned_by, tmp_path, how):
    def suite():
        return {"suite": SUITE} if how == "pasted" else {"suite_file": (BytesIO(SUITE.encode()), "at night.yaml")}

    missing = member.send("/submit/suite", **suite(), files=files_of_the_suite()[:1])
    assert '"samples.zip"' in error_beside("files", missing)
    command = command_on(member.send("/submit/suite", update="", target="mnn", **suite(), files=files_of_the_suite()))
    assert member.send("/submit/suite", target="mnn", **suite(), files=files_of_the_suite()).location == "/runs/1"
    jobs = queued_jobs(store)
    assert sorted(Upload.parse(path).own_name for path in paths_of(jobs[0].case)) == ["my net.pbtxt", "samples"]

    for folder in ("models", "samples"):
        (tmp_path / folder).mkdir()
    (tmp_path / "models" / "my net.pbtxt").write_bytes(TANH_GRAPH)
    (tmp_path / "at night.yaml").write_bytes(SUITE.encode())
    assert list(map(essence, planned_by(command))) == list(map(essence, jobs))


@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        ("cases: [{model: /etc/passwd}]", 'Add the file "passwd"'),
        ("cases: [{model: a/net.pbtxt}, {model: b/net.pbtxt}]", "Rename one"),
        ("cases: [{model: net.pbtxt, op_libraries: net.pbtxt}]", "only in a local run"),
        ("cases: [{op: Neg, targets: 'mnn:python=net.pbtxt'}]", "operator"),
        ("cases:\n  - op: Neg\n    timeot: 3", "line 3"),
        ("", "Pick a suite"),
    ],
)
def test_a_suite_that_is_wrong_or_reaches_beyond_its_uploads_is_refused(member, store, suite, cause):
    response = member.send("/submit/suite", suite=suite, files=a_model())
    assert response.status_code == 400
    assert cause in unescape(response.text)
    assert queued_jobs(store) == []


def test_a_built_in_suite_runs_on_the_picked_targets(member, store):
    assert member.send("/submit/suite", builtin="smoke", target="xla").location == "/runs/1"
    jobs = queued_jobs(store)
    assert {target.text for job in jobs for target in job.targets} == {"xla"}
    assert jobs[0].command == f"opverify sweep --op {jobs[0].name}"


def test_the_api_runs_a_built_in_suite_by_its_name(api, store):
    assert api.post("/api/v1/suites/smoke/runs", json={"targets": "mnn", "seed": 3}).json == {"id": 1}
    assert {(job.seed, job.targets[0].text) for job in queued_jobs(store)} == {(3, "mnn")}
    assert refusal(api.post("/api/v1/suites/smok/runs"))[0] == 404


def test_an_inspection_reaches_the_api_and_fills_the_form(api, member, store, tmp_path):
    path = api.post("/api/v1/uploads?name=net.pbtxt", data=TANH_GRAPH).json["path"]
    asked = api.post("/api/v1/inspections", json={"model": path})
    assert (asked.status_code, asked.json["state"]) == (202, "waiting")
    lease = (ledger := a_ledger(store)).claim("worker", None)
    inputs = (TensorInfo("<x>", "float32", None, "shape"), TensorInfo("text", "string", (), "value"))
    found = Inspection(inputs, (TensorInfo("y", "float32", (2,)),), {"Tanh": 1}, ("a shape", "a value"), ())
    (answer := tmp_path / "answer").write_text(to_document(Inspected(model=found)))
    ledger.forward(lease.ticket, ledger.deposit(lease.ticket, answer))
    assert [each["lacks"] for each in api.get(asked.location).json["model"]["inputs"]] == ["shape", "value"]

    refused = member.send("/submit/model", model=a_model(), target="xla")
    assert 'Give "<x>" a shape' in error_beside("input-0-shape", refused)
    assert 'Give "text" a value' in error_beside("input-1-value", refused)
    assert "<x>" not in refused.text
    with_bytes = member.send("/submit/model", model=a_model(), inputs=(BytesIO(b"1234"), "x.bin"), target="xla")
    assert 'Give "<x>" a shape' in error_beside("input-0-shape", with_bytes)
    misspelt = member.send("/submit/model", model=a_model(), target="xla", **carried(("y", "txet")))
    assert 'Did you mean "text"' in error_beside("carry-0-input", misspelt)
    assert ledger.claim("worker", None) is None
    with_data = {"inputs": a_model("data.npz"), **carried(("y*", "te*"))}
    assert member.send("/submit/model", model=a_model(), target="xla", **with_data).status_code == 303


def test_the_api_lists_ops_and_cases_that_can_be_submitted(api, store):
    assert [op["name"] for op in api.get("/api/v1/ops?op=Floor*&per_page=2").json["items"]] == ["Floor", "FloorDiv"]
    assert api.get("/api/v1/ops/conv2d").json["arguments"] == ["input", "filter"]
    assert refusal(api.get("/api/v1/ops/Cnv2D"))[0] == 404
    entries = [case["entry"] for case in api.get("/api/v1/ops/Conv2D/cases?per_page=500").json["items"]]
    assert api.post("/api/v1/runs", data=f'{{"targets": ["xla"], "cases": [{",".join(entries)}]}}').status_code == 202
    assert [job.case_id for job in queued_jobs(store)] == [case_id(case, 0) for case in cases_of(OPS["Conv2D"])]
    assert "smoke" in [suite["name"] for suite in api.get("/api/v1/suites").json["items"]]


@pytest.mark.parametrize("name", ["net.onnx", "net.zip"])
def test_an_onnx_upload_goes_only_to_targets_that_take_it(member, api, store, name):
    content = dense().SerializeToString()
    if name.endswith(".zip"):
        with zipfile.ZipFile(packed := BytesIO(), "w") as archive:
            archive.writestr("export/model.onnx", content)
        content = packed.getvalue()
    a_ledger(store, a_worker(runs=["mnn", "xla"]))
    assert 'value="xla"' in member.get("/submit/model").text
    shown = member.send("/submit/model", model=(BytesIO(content), name), target=["xla", "mnn"], update="")
    assert ('value="xla"' in shown.text, 'value="mnn"' in shown.text, "xla" in command_on(shown)) == (
        False,
        True,
        False,
    )

    path = api.post(f"/api/v1/uploads?name={name}", data=content).json["path"]
    api.post("/api/v1/runs", json={"cases": [{"model": path}, {"op": "Neg"}]})
    planned = {job.format: [each.text for each in job.targets] for job in queued_jobs(store)}
    assert planned == {"onnx": ["mnn"], "tensorflow": ["mnn", "xla"]}


def test_several_files_are_one_model_only_if_one_is_an_onnx_file(member):
    refused = member.send("/submit/model", model=[a_model(), a_model("other.pbtxt")], target="mnn")
    assert "one .onnx file and its data" in error_beside("model", refused)


def test_a_value_of_an_op_is_fed_unless_it_is_ticked_as_a_constant(member, store):
    typed = rows({"name": "x", "value": "[-7, 7]"}, {"name": "y", "value": "2", "constant": "true"})
    member.send("/submit/op", op="FloorDiv", dtype="int32", target="xla", **typed)
    (job,) = queued_jobs(store)
    assert (job.case.data["x"].constant, job.case.values, job.case.constants) == ([-7, 7], {"y": 2}, ())


def test_a_file_for_an_argument_that_has_generated_data_is_refused_beside_that(member):
    np.savez(file := BytesIO(), x=np.ones(3))
    typed = rows(*({"name": name, "shape": "3", "data": "uniform:1,2"} for name in "xy"))
    refused = member.send("/submit/op", op="Pow", target="xla", inputs=(BytesIO(file.getvalue()), "real.npz"), **typed)
    assert 'The file gives "x"' in error_beside("input-0-data", refused)
    assert "input-1-data-error" not in refused.text


def test_a_device_is_not_given_targets_that_it_lacks(member, store):
    a_ledger(store, a_worker(), a_worker("phone", runs=("mnn",), is_device=True))
    asked = {"op": "Abs", "device": "phone", **rows({"name": "x", "shape": "3"})}
    refused = member.send("/submit/op", target=["mnn", "xla"], **asked)
    assert '"phone" does not serve xla' in error_beside("device", refused)
    assert member.send("/submit/op", target="mnn", **asked).location == "/runs/1"


def test_a_shape_of_another_rank_is_refused_and_another_models_rows_are_dropped(api, member, store, tmp_path):
    member.send("/submit/model", model=a_model(), update="")
    lease = (ledger := a_ledger(store)).claim("worker", None)
    found = Inspection((TensorInfo("x", "float32", (-1, 8)),), (), {"Tanh": 1}, (), ())
    (answer := tmp_path / "answer").write_text(to_document(Inspected(model=found)))
    ledger.forward(lease.ticket, ledger.deposit(lease.ticket, answer))
    refused = member.send("/submit/model", model=a_model(), target="xla", **rows({"name": "x", "shape": "8"}))
    assert "has 2 axes in the model" in error_beside("input-0-shape", refused)
    assert 'name="input-0-of" value="net.pbtxt"' in refused.text

    member.send("/submit/model", model=a_model(), target="xla", **rows({"name": "old", "shape": "3", "of": "old.pb"}))
    assert [job.case.input_shapes for job in queued_jobs(store)] == [{}]
