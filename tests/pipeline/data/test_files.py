import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import TENSOR_ELEMENTS
from opverify.pipeline.core.tensors import numpy_dtype
from opverify.pipeline.data.files import find_tensors, write_tensors
from tests.support.arrays import arrays, assert_identical

AWKWARD = ["file", "allow_pickle", "a/b:1", "../../up", "/root", ".hidden", "..", "x.npy", "%2F", "é", "README", "a\\b"]
names = st.sampled_from(AWKWARD) | st.text("ab/._%1", min_size=1, max_size=6)


def read_tensors(path, dtype=None, shape=None):
    return {name: stored.read(dtype, shape) for name, stored in find_tensors(path).items()}


@pytest.mark.parametrize("format", ["npz", "npy", "bin", "text"])
@given(tensors=st.dictionaries(names, arrays(), max_size=3))
def test_any_tensors_survive_a_round_trip_inside_their_folder(format, tensors):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "a", "b", "set.npz" if format == "npz" else "set")
        write_tensors(path, tensors, format)
        read = read_tensors(path)
        assert all(path in (file, file.parent) for file in Path(scratch).rglob("*") if file.is_file())
    assert read.keys() == tensors.keys()
    for name, values in tensors.items():
        assert_identical(read[name], values)


@given(st.sampled_from(["npy", "npz", "compressed"]), st.integers(0, 400), st.none() | st.integers(0, 255))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(kind, position, byte):
    saved = io.BytesIO()
    {"npy": np.save, "npz": np.savez, "compressed": np.savez_compressed}[kind](saved, np.arange(6.0))
    data = saved.getvalue()
    position %= len(data)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "x.npy" if kind == "npy" else "x.npz")
        path.write_bytes(data[:position] + (b"" if byte is None else bytes([byte]) + data[position + 1 :]))
        try:
            read_tensors(path)
        except InvalidInput:
            return
    assert byte is not None, "a truncated file was read"


def test_numpy_reads_what_we_write(tmp_path):
    write_tensors(tmp_path / "t.npz", {"file": np.arange(3), "a/b": np.array([b"hi"], object)}, "npz")
    with np.load(tmp_path / "t.npz") as read:
        assert (read["file"].tolist(), read["a/b"].tolist()) == ([0, 1, 2], [b"hi"])


def test_what_numpy_writes_comes_back_native_and_row_major(tmp_path):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    half = grid.astype(numpy_dtype("bfloat16"))
    np.savez(tmp_path / "t.npz", **{"x:0": np.asfortranarray(grid.astype(">f4")), "s": ["é"], "h": half})
    read = read_tensors(tmp_path / "t.npz")
    assert read["x"].tobytes("A") == grid.tobytes()
    assert read["s"].tolist() == ["é".encode()]
    assert_identical(read["h"], half)


def test_hints_shape_a_raw_file(tmp_path):
    np.arange(6, dtype=np.int16).tofile(path := tmp_path / "x.RAW")
    assert read_tensors(path, dtype="int16", shape=(-1, 3))["x"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert read_tensors(path, dtype="int16", shape=(4,))["x"].shape == (6,)  # what does not fit stays flat
    for hints, cause in [
        ({}, "does not state its dtype"),
        ({"dtype": "flaot32"}, 'Did you mean "float32"'),
        ({"dtype": "int64"}, "truncated or of another dtype"),
        ({"dtype": "bool"}, "other than 0 and 1"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            read_tensors(path, **hints)


def header_only(path, shape):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def saved_twice(path):
    with path.open("wb") as file:
        np.save(file, np.ones(2))
        np.save(file, np.ones(2))


def foreign_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "not an array")


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("x.npy", lambda path: np.save(path, {"x": 1}), "pickled"),
        ("x.npz", lambda path: np.savez(path, x=np.array([None])), "pickled"),
        ("x.npy", lambda path: header_only(path, (1 << 20, 1 << 20)), "past the limit"),
        ("x.npy", lambda path: header_only(path, (1,) * 40), "40 dimensions"),
        ("x.npy", lambda path: header_only(path, (1000,)), "needs 4,000 bytes, and it has 0"),
        ("x.npy", lambda path: np.save(path, np.zeros(1, "datetime64[s]")), "which no tensor has"),
        ("x.npy", saved_twice, "more data after"),
        ("x.npz", foreign_zip, "not a NumPy"),
        ("x.npz", lambda path: np.savez(path, **{"x": 1, "x:0": 2}), "twice"),
        ("x.bin", lambda path: sparse(path, 4 * TENSOR_ELEMENTS + 4), "past the limit"),
        ("x.txt", lambda path: sparse(path, 2 << 30), "past the limit"),
        ("x.bin", saved_twice, "written by np.save"),
        ("x.mat", Path.touch, "Cannot tell the format"),
        ("x.npy", lambda path: None, "does not exist"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, write, cause, tmp_path):
    write(tmp_path / name)
    with pytest.raises(InvalidInput, match=cause):
        read_tensors(tmp_path / name, dtype="float32")
