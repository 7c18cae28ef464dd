import pytest
from pydantic import ValidationError

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.ops.catalogue import expand
from opverify.pipeline.spec.op_cases import OpCase


def cases(**keys):
    return list(expand(OpCase(**keys)))


def test_lists_of_shapes_dtypes_and_attributes_multiply():
    grid = cases(
        op="LeakyRelu",
        input_shapes={"features": [[2], [3, 4], []]},
        dtype=["float32", "half"],
        attrs={"alpha": [0.1, 2]},
    )
    assert len({case.name for case in grid}) == len(grid) == 12
    last = grid[-1]
    assert (last.dtype, last.input_shapes, last.attrs, last.grid) == ("float16", {"features": ()}, {"alpha": 2}, None)
    assert grid[2].name == "LeakyRelu (float32 features:3,4 alpha=0.1)"


def test_a_list_of_mappings_keeps_shapes_together():
    grid = cases(op="MatMul", input_shapes=[{"a": [2, 3], "b": [3, 4]}, "a:5,6;b:6,7"])
    assert [case.input_shapes for case in grid] == [{"a": (2, 3), "b": (3, 4)}, {"a": (5, 6), "b": (6, 7)}]


@pytest.mark.parametrize(
    ("op", "attrs", "expected"),
    [
        ("Conv2D", {"strides": [1, 2, 2, 1]}, [[1, 2, 2, 1]]),
        ("Conv2D", {"strides": [[1, 1, 1, 1], [1, 2, 2, 1]]}, [[1, 1, 1, 1], [1, 2, 2, 1]]),
        ("squeeze", {"axis": [0, 2]}, [[0, 2]]),
        ("Pack", {"axis": [0, 2]}, [0, 2]),
        ("Complex", {"Tout": ["complex64", "complex128"]}, ["complex64", "complex128"]),
        ("MyOwnOp", {"taps": [[1, 2, 3]]}, [[1, 2, 3]]),
    ],
)
def test_a_flat_list_is_one_value_only_where_the_attribute_holds_a_list(op, attrs, expected):
    assert [value for case in cases(op=op, attrs=attrs) for value in case.attrs.values()] == expected


def test_values_vary_only_under_grid():
    grid = cases(
        op="Sum", input_shapes={"input": [2, 3]}, values={"axis": [0, 1]}, grid={"attrs": {"keep_dims": [True]}}
    )
    assert [(case.values, case.attrs) for case in grid] == [({"axis": [0, 1]}, {"keep_dims": True})]
    assert [case.values for case in cases(op="Sum", grid={"values": {"axis": [0, [0, 1]]}})] == [
        {"axis": 0},
        {"axis": [0, 1]},
    ]


def test_each_dtype_of_a_grid_gets_its_own_domain():
    floats, integers = cases(op="FloorMod", input_shapes={"x": [3], "y": [3]}, dtype=["float32", "int32"])
    assert floats.data["y"].uniform
    assert integers.data["y"].integers


@pytest.mark.parametrize("keys", [{"input_shapes": {"x": ["1~3", "2~5"]}}, {"input_shapes": {"x": [[1, 3], [2, 5]]}}])
def test_ranges_and_grids_stay_what_they_are_through_json(keys):
    case = OpCase(op="Abs", **keys)
    assert OpCase.model_validate_json(case.model_dump_json()) == case


def test_a_grid_past_the_limit_is_refused_before_it_is_expanded():
    with pytest.raises(InvalidInput, match="has 1,000,000,000,000 cases, and the limit is 100,000"):
        next(
            expand(
                OpCase(op="LRN", attrs={name: list(range(1000)) for name in ("depth_radius", "bias", "alpha", "beta")})
            )
        )
    with pytest.raises(ValidationError, match="limit of 100,000"):
        OpCase(op="AddN", input_shapes={f"inputs_{index}": [[1], [2]] for index in range(60)})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dtype": "flaot32"}, 'Did you mean "float32"'),
        ({"dtype": []}, "at least 1"),
        ({"dtype": ["int32"], "grid": {"dtype": ["int8"]}}, "both"),
    ],
)
def test_wrong_choices_are_named(keys, message):
    with pytest.raises(ValidationError, match=message):
        OpCase(op="Abs", **keys)
