from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opverify.pipeline.core import codec
from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.codec import Unreadable, decode, encode
from opverify.pipeline.core.errors import Failure
from opverify.pipeline.core.tensors import DTYPES, Array, Tensors, numpy_dtype
from opverify.pipeline.run.stages import Conversion
from opverify.pipeline.spec.recipes import Board, Recipe
from opverify.pipeline.spec.targets import TargetSpec, parse_target
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.halves import Execution

MESSAGE = encode(Execution(({"y": np.arange(4.0)},), notes=("a note",)), Execution)


def sent(value, kind=None):
    return decode(encode(value, kind or type(value)), kind or type(value))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_arrives_as_it_left_in_any_shape_and_layout(dtype):
    content = [b"", b"\0", b"a\0", b"\xff", b"x", b"y"] if dtype == "string" else range(6)
    whole = np.array(list(content), object if dtype == "string" else None).astype(numpy_dtype(dtype)).reshape(2, 3)
    tensors = {"whole": whole, "turned": whole.T, "scalar": whole[1, 1, ...], "empty": whole[:0]}
    arrived = sent(tensors, Tensors)
    described = [[(key, t.dtype, t.shape, t.tolist()) for key, t in each.items()] for each in (tensors, arrived)]
    assert described[0] == described[1]
    assert all(each.flags.writeable and each.flags.aligned for each in arrived.values())


def test_special_numbers_keep_their_bits_and_another_byte_order_its_values():
    special = np.array([0x80000000, 0x7FC00001, 0xFF800000], np.uint32).view(np.float32)
    assert sent(special, Array).tobytes() == special.tobytes()
    assert sent(np.array([1, 2], ">i4"), Array).tolist() == [1, 2]
    assert str(sent([-0.0, np.inf, np.nan, np.float32(0.5)], list[float])) == "[-0.0, inf, nan, 0.5]"


@pytest.mark.parametrize(
    "value",
    [
        Conversion(Failure(Cause.FAILED, "../a\0 \udc80", "SIGSEGV")),
        Conversion(Artifact({"empty": b"", "model": b"\xff"}, (), ())),
        Recipe(("a", ("b", "c")), options={"x": "1", "y": ("1", "2"), "z": {"1": "2"}}, board=Board(ssh="host")),
        parse_target("mnn:threads=2"),
    ],
)
def test_records_unions_and_models_arrive_equal(value):
    assert sent(value) == value


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.dictionaries(st.tuples(st.integers(), st.text()), st.frozensets(st.binary() | st.none() | st.booleans())))
def test_collections_arrive_equal(value):
    assert sent(value, Mapping[tuple[int, str], frozenset[bytes | bool | None]]) == value


def test_weights_that_many_values_refer_to_are_held_once():
    weights = np.ones(10_000)
    assert len(data := encode([weights] * 50, list[Array])) < 1.1 * weights.nbytes
    assert len(set(map(id, decode(data, list[Array])))) == 1


def test_a_type_can_be_moved_renamed_and_given_a_field_with_a_default():
    @dataclass
    class Before:
        where: Path

    @dataclass
    class After:
        where: Path
        count: int = 3

    assert b"Before" not in (data := encode(Before(Path("x")), Before))
    assert decode(data, After) == After(Path("x"), 3)


def test_any_changed_or_missing_byte_is_noticed():
    for place in range(len(MESSAGE)):
        for damaged in (MESSAGE[:place], MESSAGE[:place] + bytes([MESSAGE[place] ^ 1]) + MESSAGE[place + 1 :]):
            with pytest.raises(Unreadable):
                decode(damaged, Execution)


def test_a_later_version_is_refused_by_its_number(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(codec, "VERSION", 9)
        data = encode(1, int)
    with pytest.raises(Unreadable, match="format 9"):
        decode(data, int)


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (("O", [1], [0, 8], b"8 bytes."), tuple[str, list[int], list[int], bytes], tuple[Array]),
        (("O", [1], [0, 0]), tuple[str, list[int], list[int]], Array),
        (("float32", [1 << 40], [0, 1 << 42]), tuple[str, list[int], list[int]], Array),
        ({"outputs": "text"}, dict[str, str], Execution),
        ({"os": "system"}, dict[str, str], Execution),
        ("{}", str, TargetSpec),
        (True, bool, int),
    ],
)
def test_it_gives_nothing_but_the_kind_that_is_asked_for(value, kind, expected):
    with pytest.raises(Unreadable, match="what was expected"):
        decode(encode(value, kind), expected)
