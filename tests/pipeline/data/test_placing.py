import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from opverify.pipeline.data.landmarks import Landmark, mask_of, with_landmarks

shapes = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@given(shapes, st.integers(0, 5), st.integers(0, 9))
def test_a_landmark_gets_into_any_shape_and_leaves_real_values(shape, axes, seed):
    rng, values = np.random.default_rng(seed), np.ones(shape, np.float32)
    draws = [with_landmarks(values, [Landmark(0, axes, pads=True)], number, rng) for number in range(3)]
    assert {(each.shape, each.dtype) for each in draws} == {(values.shape, values.dtype)}
    assert values.all()
    assert (draws[1] == 0).any() == bool(values.size)
    assert draws[2].all()
    assert draws[0].any() or values.size <= 1


@given(shapes, st.integers(0, 5))
def test_a_mask_of_any_shape_has_both_values(shape, number):
    mask = mask_of(shape, number, np.random.default_rng(number))
    assert mask.shape == shape
    assert mask.size <= 1 or set(mask.flat) == {False, True}
