import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.data.generate import generate, seeded
from opverify.pipeline.spec.data import DataSpec

SEEDS = st.integers(0, 2**32)


def drawn(shape=(200,), dtype="float32", seed=0, name="x", **spec):
    values = generate(name, DataSpec(**spec), dtype, shape, seeded(seed, name))
    assert (values.shape, values.dtype.name) == (shape, dtype)
    return values


def test_data_follows_the_seed_and_the_name():
    np.testing.assert_array_equal(drawn(), drawn())
    assert (drawn() != drawn(seed=1)).all()
    assert (drawn() != drawn(name="y")).all()


def test_integers_include_both_ends_and_are_exact_past_2_to_the_53():
    assert set(drawn(integers=(-2, 1))) == {-2, -1, 0, 1}
    assert set(drawn(dtype="int64", integers=(2**60, 2**60 + 1)).tolist()) == {2**60, 2**60 + 1}


@pytest.mark.parametrize("bounds", [(1e-6, 1e6), (-1e6, -1e-6)])
def test_log_uniform_reaches_every_order_of_magnitude(bounds):
    values = drawn(log_uniform=bounds)
    assert (np.sign(values) == np.sign(bounds[0])).all()
    assert set(np.floor(np.log10(abs(values)))) == set(range(-6, 6))


def test_either_sign_leaves_out_what_is_near_zero():
    assert set(drawn(dtype="int32", integers=(1, 2), either_sign=True)) == {-2, -1, 1, 2}


@given(SEEDS)
def test_distinct_sorted_integers_that_fill_their_range_count_up(seed):
    assert drawn((9,), "int32", seed, integers=(-4, 4), distinct=True, sorted=True).tolist() == list(range(-4, 5))


@pytest.mark.parametrize(("share", "count"), [(0, 2), (0.25, 50), (1, 200)])
def test_special_values_take_their_share_and_each_comes_up(share, count):
    values = drawn(special=(np.nan, np.inf), special_share=share)
    assert np.isnan(values).sum() == np.isinf(values).sum() == count / 2


@given(SEEDS)
def test_matrices_have_their_property_for_every_seed(seed):
    definite = drawn((3, 5, 5), seed=seed, matrix="positive_definite")
    np.testing.assert_array_equal(definite, definite.mT)
    assert (np.linalg.eigvalsh(definite) > 0.99).all()
    assert (np.linalg.cond(drawn((3, 5, 5), seed=seed, matrix="well_conditioned")) < 4.01).all()
    dominant = abs(drawn((5, 5), seed=seed, matrix="diagonally_dominant"))
    assert (2 * np.diag(dominant) > dominant.sum(axis=1)).all()


def test_a_spectrum_belongs_to_a_real_signal():
    values = drawn((2, 4, 4), "complex64", spectrum_of=(4, 6))
    np.testing.assert_allclose(np.fft.rfft2(np.fft.irfft2(values, (4, 6))), values, atol=1e-5)


@pytest.mark.parametrize("spec", [{}, {"log_uniform": (1, 2), "either_sign": True, "sorted": True}, {"special": 0}])
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors_are_arrays_too(shape, spec):
    assert isinstance(drawn(shape, **spec), np.ndarray)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"integers": (0, 9), "distinct": True}, "needs 200 distinct values"),
        ({"dtype": "uint8", "either_sign": True}, "has no sign"),
        ({"dtype": "int8", "log_uniform": (1, 1000)}, "cannot hold draws from log_uniform"),
        ({"dtype": "uint8", "integers": (-1, 1)}, "cannot hold the range"),
        ({"integers": (0, 10**30)}, "past 64 bits"),
        ({"uniform": (-1e308, 1e308)}, "too wide"),
        ({"matrix": "positive_definite"}, "is square"),
        ({"spectrum_of": 8}, "is complex"),
        ({"shape": (1 << 20, 1 << 20)}, "past the limit"),
    ],
)
def test_data_that_cannot_be_made_is_refused_with_the_cause(keys, message):
    with pytest.raises(InvalidInput, match=message):
        drawn(**keys)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"log_uniform": (-1, 1)}, "cannot reach zero"),
        ({"uniform": (2, 1)}, "backwards"),
        ({"uniform": (0, 1), "normal": (0, 1)}, "one source"),
        ({"distinct": True}, "needs a range of integers"),
        ({"file": "x.npy", "sorted": True}, "random data only"),
    ],
)
def test_a_spec_that_contradicts_itself_is_refused(spec, message):
    with pytest.raises(ValidationError, match=message):
        DataSpec(**spec)
