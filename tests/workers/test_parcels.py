import json
import zipfile

import numpy as np
import pytest

from opverify.pipeline.core.tensors import DTYPES, numpy_dtype
from opverify.pipeline.judge.budget import Scale
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.targets.halves import Execution
from opverify.workers.protocol.parcels import Parcel

KEY = ("../a case\0 \udc80", "mnn")


def sent(path, item):
    with Parcel(path, "w") as parcel:
        parcel.put(KEY, item)
    with Parcel(path, "r") as parcel:
        return parcel.get(KEY, type(item))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_arrives_as_it_left_in_any_shape_and_layout(tmp_path, dtype):
    content = [b"", b"\0", b"a\0", b"\xff", b"x", b"y"] if dtype == "string" else range(6)
    whole = np.array(list(content), object if dtype == "string" else None).astype(numpy_dtype(dtype)).reshape(2, 3)
    tensors = {"whole": whole, "turned": whole.T, "scalar": whole[1, 1, ...], "empty": whole[:0]}
    (arrived,) = sent(tmp_path / "parcel", Execution((tensors,), "float32", "cpu")).outputs
    described = [[(key, t.dtype, t.shape, t.tolist()) for key, t in each.items()] for each in (tensors, arrived)]
    assert described[0] == described[1]


def test_special_numbers_keep_their_bits_and_their_type(tmp_path):
    scale = sent(tmp_path / "parcel", Scale(np.float32(-0.0), float("inf")))
    assert (scale.typical.tobytes(), scale.near_zero) == (np.float32(-0.0).tobytes(), float("inf"))


@pytest.mark.parametrize(
    "document",
    [["Path", {"name": "x"}], ["array", "O", [1], ["bytes", 0, 8]], ["Scale", {"typical": 1, "near_zero": 1}], "text"],
)
def test_a_parcel_gives_nothing_but_the_kind_that_is_asked_for(tmp_path, document):
    with zipfile.ZipFile(tmp_path / "parcel", "w") as file:
        file.writestr(json.dumps(KEY), json.dumps(document))
        file.writestr(f"{json.dumps(KEY)}.bytes", bytes(8))
    with Parcel(tmp_path / "parcel", "r") as parcel, pytest.raises(MissingFile, match="Compare their versions"):
        parcel.get(KEY, Execution)
