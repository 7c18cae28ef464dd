import shutil
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.source_formats import format_in
from opverify.pipeline.core.sources import files_of, hash_sources
from opverify.pipeline.frontends.onnx.loading import load_model
from tests.support.onnx_files import WEIGHTS, dense, point_to, write_pointing, write_with_data

WHOLE = dense().SerializeToString()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 48\n"


@pytest.fixture(autouse=True)
def as_a_child(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("child"))


def refusal(path):
    assert format_in(path) == "onnx"
    with pytest.raises(InvalidInput) as refused:
        load_model(path)
    return str(refused.value)


@pytest.mark.parametrize("name", ["net.onnx", "NET.ONNX", "net.pb", "net"])
@pytest.mark.parametrize("location", ["net.data", "./weights/w", "weights\\w", "onnx::Gewicht ü" + "w" * 150])
def test_a_file_is_read_and_hashed_with_its_data(tmp_path, name, location):
    path = write_with_data(tmp_path / name, location)
    assert (format_in(path), load_model(path)) == ("onnx", dense())
    before, (_, data) = hash_sources([path]), files_of(path)
    data.write_bytes((2 * WEIGHTS).tobytes())
    assert hash_sources([path]) != before


@pytest.mark.parametrize("one_file", [True, False])
def test_data_is_found_wherever_a_tensor_can_be(tmp_path, one_file):
    def build():
        tensors = [numpy_helper.from_array(WEIGHTS + n, f"t{n}") for n in range(5)]
        tensors.append(helper.make_tensor("packed", onnx.TensorProto.INT4, [3], b"\x21\x03", raw=True))
        for tensor in tensors if stored is not None else ():
            file, offset = ("all", len(stored.get("all", b""))) if one_file else (tensor.name, 0)
            stored[file] = stored.get(file, b"") + point_to(tensor, file, offset=offset)
        branch = helper.make_graph(
            [helper.make_node("Constant", [], ["c"], value=tensors[0])], "b", [], [], tensors[1:2]
        )
        model, choice = dense(), helper.make_node("If", ["x"], ["z"], then_branch=branch)
        defaults = [helper.make_attribute("default", tensors[2]), helper.make_attribute("many", tensors[3:4])]
        model.functions.append(helper.make_function("own", "F", [], [], [choice], [], attribute_protos=defaults))
        model.graph.sparse_initializer.add(values=tensors[4])
        model.graph.initializer.append(tensors[5])
        return model

    stored = {}
    (path := tmp_path / "net.onnx").write_bytes(build().SerializeToString())
    for name, data in stored.items():
        (tmp_path / name).write_bytes(data)
    assert {file.name for file in files_of(path)} == {"net.onnx", *stored}
    stored = None
    assert load_model(path) == build()


def test_a_hubs_cache_is_read_through_its_links(tmp_path):
    write_with_data(tmp_path / "blobs/net.onnx")
    (snapshot := tmp_path / "snapshots/1").mkdir(parents=True)
    for number, name in enumerate(("net.onnx", "net.data")):
        (tmp_path / "blobs" / name).rename(tmp_path / f"blobs/{number}")
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    assert load_model(snapshot / "net.onnx") == load_model(snapshot) == dense()
    assert files_of(snapshot / "net.onnx") == [snapshot / "net.onnx", snapshot / "net.data"]


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_a_folder_or_an_archive_stands_for_its_one_model(tmp_path, packing):
    def packed():
        return tmp_path / shutil.make_archive(tmp_path / "packed", packing, folder) if packing else folder

    write_with_data((folder := tmp_path / "zoo") / "net/model.onnx")
    for clutter in ("__MACOSX/net/._model.onnx", "net/test_data_set_0/input_0.pb", "config.pbtxt", "net/model.ort"):
        (folder / clutter).parent.mkdir(parents=True, exist_ok=True)
        (folder / clutter).write_bytes(b"\0")
    assert (format_in(packed()), load_model(packed())) == ("onnx", dense())
    (folder / "int8.onnx").write_bytes(WHOLE)
    assert "holds several models" in refusal(packed())
    (folder / "frozen.pb").write_bytes(b"\0")
    assert format_in(packed()) == "tensorflow"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", POINTER, "git lfs pull"),
        ("m.onnx", WHOLE[:-30], "truncated or damaged"),
        ("m.onnx", WHOLE[:-6], "truncated or damaged"),
        ("m.onnx", np.random.default_rng(0).bytes(300), "is not an ONNX model"),
        ("m.onnx", b"<!DOCTYPE html>", "web page"),
        ("m.onnx", b"\x80\x02\x8a\x0a", "torch.onnx.export"),
        ("m.ort", b"\x14\0\0\0ORTM\0\0", "ONNX Runtime's own format"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_is_no_model_is_told_why(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("entries", "data", "cause"),
    [
        ({}, None, '"w.data", which is not there'),
        ({}, POINTER, "git lfs pull"),
        ({}, bytes(47), 'has 47 bytes, and the tensor "w" needs 48'),
        ({"offset": 8, "length": 48}, bytes(48), "needs 56"),
        ({"length": 40}, bytes(48), "is damaged"),
        ({"offset": -1}, bytes(48), "is damaged"),
        ({"offset": "far"}, bytes(48), "is damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_data_file_that_does_not_suit_is_named(tmp_path, entries, data, cause):
    if data:
        (tmp_path / "w.data").write_bytes(data)
    assert cause in refusal(write_pointing(tmp_path / "net.onnx", "w.data", **entries))


@pytest.mark.parametrize("location", ["../other", "..\\other", "sub/../../other", "{here}/other", "C:\\other"])
def test_data_outside_the_models_folder_is_neither_read_nor_sent(tmp_path, location):
    (tmp_path / "other").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "own/sub").mkdir(parents=True)
    path = write_pointing(tmp_path / "own/net.onnx", location.format(here=tmp_path))
    assert "outside its own folder" in refusal(path)
    assert files_of(path) == [path]
    with zipfile.ZipFile(tmp_path / "net.zip", "w") as archive:
        archive.write(path, "net.onnx")
    assert "outside its own folder" in refusal(tmp_path / "net.zip")


def test_more_than_the_limit_is_refused_before_any_data_is_read(tmp_path):
    point_to(tensor := (model := dense()).graph.initializer[0], "absent")
    tensor.dims[:] = [1 << 16, 1 << 15]
    (path := tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    assert "limit of 8 GiB" in refusal(path)
    with (tmp_path / "absent").open("wb") as sparse:
        sparse.truncate(1 << 33)
    with pytest.raises(InvalidInput, match="limit of 8 GiB"):
        files_of(path)  # so that it is neither hashed nor sent
    with pytest.raises(InvalidInput, match="limit of 8 GiB"):
        hash_sources([tmp_path])
