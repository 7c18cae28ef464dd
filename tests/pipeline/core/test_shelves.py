import hashlib
import io
import os
import resource
import tracemalloc
from collections.abc import Sequence

import numpy as np
import pytest

from opverify.pipeline.core.codec import Unreadable, decode, encode
from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.message_files import read_message, write_message
from opverify.pipeline.core.nameless import LARGE_BYTES, digest_of, shelving_in
from opverify.pipeline.core.shelves import Message, Shelf, shelved
from opverify.pipeline.core.tensors import Array

ITEM_BYTES = 1 << 17


def items(count):
    return Lazy(lambda number: np.full(ITEM_BYTES // 8, number), range(count))


def firsts(arrays):
    return [int(each[0]) for each in arrays]


def stored(value, kind):
    write_message(Message.of(value, kind), stream := io.BytesIO())
    return stream.getvalue()


def test_few_items_and_small_ones_stay_in_memory():
    assert isinstance(shelved([np.zeros(1 << 20)] * 3, Array), tuple)
    assert shelved(range(1000), int) == tuple(range(1000))


def test_a_long_sequence_goes_through_a_file_and_back_an_item_at_a_time(tmp_path):
    tracemalloc.start()
    try:
        with (tmp_path / "message").open("w+b") as file:
            write_message(Message.of(items(400), Sequence[Array]), file)
            file.seek(0)
            shelf = read_message(file).value(Sequence[Array])
        assert firsts(shelf) == list(range(400))
        assert tracemalloc.get_traced_memory()[1] < 40 * ITEM_BYTES
    finally:
        tracemalloc.stop()
    assert (shelf[-1][0], firsts(shelf[7:9])) == (399, [7, 8])


def test_a_shelf_is_stored_once_however_often_it_is_referred_to():
    assert len(stored([items(20)] * 3, list[Sequence[Array]])) < 21 * ITEM_BYTES


def test_a_message_without_shelves_is_stored_as_the_codec_writes_it():
    assert stored(items(2), Sequence[Array]) == encode(list(items(2)), Sequence[Array])
    assert firsts(decode(encode(items(20), Sequence[Array]), Sequence[Array])) == list(range(20))


@pytest.mark.parametrize("damage", [lambda data: data[:-5000], lambda data: data[:-5000] + b"!" + data[-4999:]])
def test_damage_to_a_shelf_is_found_before_any_item_is_used(damage):
    with pytest.raises(Unreadable, match="damaged"):
        read_message(io.BytesIO(damage(stored(items(20), Sequence[Array]))))


def test_a_shelf_has_no_name_and_goes_with_its_last_user(tmp_path):
    with shelving_in(tmp_path):
        shelf = shelved(items(20), Array)
    assert isinstance(shelf, Shelf)
    assert not list(tmp_path.iterdir())
    descriptor = shelf.file.descriptor
    del shelf
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(descriptor)


def test_a_disk_without_room_is_named(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (15 * ITEM_BYTES, before[1]))
    try:
        with shelving_in(tmp_path), pytest.raises(Unavailable, match=f"in {tmp_path}: .* Make room there"):
            shelved(items(20), Array)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_large_bytes_pass_through_an_owner_in_one_file_that_it_never_reads():
    weights = bytes(range(256)) * (LARGE_BYTES // 256)
    message = Message.of([weights, b"small", weights], list[bytes])
    tracemalloc.start()
    try:
        onward = Message.of(passing := message.value(list[bytes]), list[bytes])
        assert digest_of(passing[0]) == hashlib.sha256(weights).hexdigest()
        assert tracemalloc.get_traced_memory()[1] < LARGE_BYTES / 8
    finally:
        tracemalloc.stop()
    assert (onward.files, len(message.files)) == (message.files, 1)
    arrived = read_message(io.BytesIO(stored(passing, list[bytes]))).value(list[bytes], in_memory=True)
    assert ([type(each) for each in arrived], arrived == [weights, b"small", weights]) == ([bytes] * 3, True)
