import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.shapes import ANY_RANK, format_shape, parse_input_shapes, parse_shape

names = st.from_regex(r"[A-Za-z0-9.][A-Za-z0-9_./-]{0,12}(:[1-9])?", fullmatch=True)
ranges = st.tuples(st.integers(0, 50), st.integers(1, 50)).map(lambda pair: (pair[0], sum(pair)))
shapes = st.lists(st.integers(-1, 10**6) | ranges, max_size=6).map(tuple)
inputs = st.dictionaries(names, shapes, min_size=1, max_size=4)


def atc(wanted):
    return ";".join(f"{name}:{format_shape(shape)}" for name, shape in wanted.items())


def polygraphy(wanted):
    return " ".join(f"{name}:[{format_shape(shape)}]" for name, shape in wanted.items())


def openvino(wanted):
    sizes = {name: format_shape(shape).replace("-1", "?").replace("~", "..") for name, shape in wanted.items()}
    return ",".join(f"{name}[{text}]" for name, text in sizes.items())


@given(inputs, st.sampled_from([atc, polygraphy, openvino]), st.booleans(), st.booleans())
def test_every_spelling_gives_the_same_shapes(wanted, spell, with_index, with_spaces):
    text = spell({f"{name}:0" if with_index and ":" not in name else name: shape for name, shape in wanted.items()})
    assert parse_input_shapes(re.sub("([,;])", r" \1 ", text) if with_spaces else text) == wanted


@given(inputs)
def test_shapes_survive_the_trip_to_a_worker(wanted):
    case = ModelCase(model="m.pb", input_shapes=wanted)
    assert ModelCase.model_validate_json(case.model_dump_json()).input_shapes == wanted
    assert ModelCase.model_validate(case.model_dump()).input_shapes == wanted


@given(st.text("ax:;,[]()~.-?012 \n", max_size=14))
def test_any_text_is_refused_or_gives_shapes_that_read_back(text):
    parsed = {}
    with suppress(InvalidInput):
        parsed = parse_input_shapes(text)
    assert all(parse_shape(format_shape(shape)) == shape for shape in parsed.values())


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("x:", {"x": ()}),
        ("x:0", {"x": (0,)}),
        ("x:0:", {"x": ()}),
        ("split:1:2,3;", {"split:1": (2, 3)}),
        ("x:-2", {"x": (ANY_RANK,)}),
        ("x[...]", {"x": (ANY_RANK,)}),
        ("x:-2,3", {"x": (-1, 3)}),
        ("x[..8,1..,4..4]", {"x": ((1, 8), -1, 4)}),
        ("x:1~-1", {"x": (-1,)}),
        ("x:(None, 784)", {"x": (-1, 784)}),
        ("x:(3,)", {"x": (3,)}),
        ("x:1x3x8x8", {"x": (1, 3, 8, 8)}),
        ("a:1,2;b:[3]", {"a": (1, 2), "b": (3,)}),
    ],
)
def test_the_vendors_rules_hold(text, wanted):
    assert parse_input_shapes(text) == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no input"),
        ("1,784", "names no input"),
        ("[1,784]", "names no input"),
        ("a:1,2,b:3", 'Put ";" between'),
        ("a:1 b:[3]", 'Put ";" between'),
        ("x:1;x:0:2", "twice"),
        ("x:-3", "only -1 and -2"),
        ("x:1,,2", "not a size"),
        ("x:,", "not a size"),
        ("x:(1,2", "not a size"),
        ("x:1.5", "not a size"),
        ("x:9~2", "backwards"),
        ("x[4..]", "upper end"),
        ("x:[1,2", "Cannot read"),
        ("x:[[1,2]]", "Cannot read"),
        ("x:" + "1," * 33, "limit is 32"),
        pytest.param(" " * 200_000 + "[", "Cannot read", id="long-blank"),
    ],
)
def test_a_bad_shape_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_input_shapes(text)


def test_a_pair_of_brackets_too_many_is_not_taken_for_a_range():
    with pytest.raises(ValueError, match="not a size"):
        parse_shape([[1, 784]])
