import os
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.sources import hash_sources
from opverify.pipeline.run.cache import Cache
from opverify.pipeline.run.prepared import Prepared


@dataclass(frozen=True)
class DataSet:
    samples: Sequence[bytes]


def prepared(note):
    return Prepared((), (note * 1000,), {})


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    roomy = Cache(tmp_path, 1 << 20)
    for age, key in enumerate("abc"):
        roomy.put(key, prepared(key))
        os.utime(tmp_path / key, (age, age))
    tight = Cache(tmp_path, 2500)
    assert tight.get("a", Prepared) == prepared("a")
    tight.put("d", prepared("d"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "d"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:50], lambda data: b"", lambda data: data.replace(b"aaaa", b"aaba", 1)]
)
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = Cache(tmp_path, 1 << 20)
    cache.put("a", prepared("a"))
    (tmp_path / "a").write_bytes(damage((tmp_path / "a").read_bytes()))
    assert cache.get("a", Prepared) is None


@pytest.mark.parametrize(("megabytes", "is_kept"), [(100, True), (4, False)])
def test_a_data_set_is_kept_only_if_it_leaves_room_for_the_rest(tmp_path, megabytes, is_kept):
    cache = Cache(tmp_path, megabytes << 20)
    cache.put("a", DataSet(Lazy(lambda number: bytes([number]) * 100_000, range(20))))
    kept = cache.get("a", DataSet)
    cache.drop("a")
    assert [each[-1] for each in (kept.samples if kept else ())] == list(range(20 * is_kept))


def test_an_entry_under_another_key_is_a_miss(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    cache.put("a", prepared("a"))
    (tmp_path / "a").rename(tmp_path / "b")
    assert cache.get("b", Prepared) is None


def test_the_hash_of_a_model_covers_the_weights_beside_it(tmp_path):
    (tmp_path / "variables").mkdir()
    for model, weights in (("saved_model.pb", "variables/variables.index"), ("net.meta", "net.data-00000-of-00001")):
        (tmp_path / model).write_text("graph")
        hashes = set()
        for content in ("old", "new"):
            (tmp_path / weights).write_text(content)
            hashes.update(hash_sources([tmp_path / model]).values())
        assert len(hashes) == 2


@pytest.mark.parametrize("part", ["keras_metadata.pb", "fingerprint.pb", "variables/variables.index"])
@pytest.mark.parametrize("changed", ["saved_model.pb", "variables/variables.data-00000-of-00001"])
def test_a_part_that_names_a_saved_model_has_the_hash_of_all_of_it(tmp_path, part, changed):
    (tmp_path / "variables").mkdir()
    for name in ("saved_model.pb", part, changed):
        (tmp_path / name).write_text("old")
    before = hash_sources([tmp_path / part])
    (tmp_path / changed).write_text("new")
    assert hash_sources([tmp_path / part]) != before
