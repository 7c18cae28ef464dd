"""Data for a converted file that takes only a range of values."""

import numpy as np
import pytest
import tensorflow as tf

from opverify.pipeline.run.prepare import prepare_case
from opverify.pipeline.targets.base import Slot
from tests.support.verifying import job_of, write_arrays, write_graph


@pytest.fixture
def bounded(tmp_path, monkeypatch):
    """The values of "x" in all draws, and the prepared case."""
    monkeypatch.chdir(tmp_path)

    def bounded(function, bounds, like=(20, 30), **keys):
        job = job_of({"model": write_graph(tmp_path / "model.pb", function, x=like), **keys})
        prepared = prepare_case(job, ["float32"], {"": (Slot(("x",), None, bounds),)})
        return np.stack([draw.inputs["x"] for draw in prepared.variants[0].draws]), prepared

    return bounded


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255), (-4.25, 3.75), (-0.01, 0.02), (-80, -20)])
def test_generated_data_covers_the_range_and_stays_in_it(bounded, low, high):
    x, prepared = bounded(lambda x: x * 2, (low, high))
    margin = (high - low) / 10
    assert np.float32(low) <= x.min() < low + margin
    assert high - margin < x.max() <= np.float32(high)
    assert f'"x" was drawn from {low:g} to {high:g}' in prepared.notes[0]


def test_centred_features_seldom_come_near_the_ends_but_pixels_do(bounded):
    assert bounded(lambda x: -x, (-4, 4))[0].std() == pytest.approx(1.1, abs=0.1)
    assert bounded(lambda x: -x, (-1.004, 0.996))[0].std() == pytest.approx(3**-0.5, abs=0.03)


def test_the_graphs_own_domain_holds_too(bounded):
    x, _ = bounded(lambda x: tf.sqrt(x), (-3, 100))
    assert 0 <= x.min() < 5 < 95 < x.max() <= 100
    ids, _ = bounded(lambda x: tf.gather(tf.range(50.0), tf.cast(x, tf.int32)), (-7.5, 20.5))
    assert set(ids.flat) == set(range(21))


def test_whole_numbers_stay_within_their_dtype(bounded):
    x, _ = bounded(lambda x: tf.cast(x, tf.float32), (-3, 300), np.zeros(2000, np.uint8))
    assert (x.min(), x.max()) == (0, 255)


def test_an_output_that_moves_only_outside_the_range_proves_nothing(bounded, tmp_path):
    inputs = write_arrays(tmp_path / "x.npz", x=np.full((20, 30), 0.5, np.float32))
    for keys in ({}, {"inputs": inputs}):
        _, prepared = bounded(lambda x: tf.nn.relu(-x) + 1, (0, 1), **keys)
        assert prepared.variants[0].draws[0].expectations["float32"][0].vacuous


def test_the_users_data_is_kept_and_a_note_says_how_much_is_clipped(bounded, tmp_path):
    given = np.float32([-2, 0, 0.5, 1.001, 7])
    x, prepared = bounded(lambda x: -x, (0, 1), (5,), inputs=write_arrays(tmp_path / "x.npz", x=given))
    np.testing.assert_array_equal(x[0], given)
    assert '2 of 5 values of "x" lie outside 0 to 1' in prepared.notes[0]
    assert "from -2 to 7" in prepared.notes[0]
    x, prepared = bounded(lambda x: -x, (0, 1), data={"x": {"uniform": [2, 3]}})
    assert x.min() >= 2
    assert "1,800 of 1,800" in prepared.notes[0]
