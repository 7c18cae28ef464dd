import json
import math
import tracemalloc
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from opverify.cli.schema import schema
from opverify.pipeline.core import limits
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.reading import parse_suite, read_suite, validated
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.spec.schema import suite_schema

SUITE = """\
targets: [mnn, onnxruntime]
cases:
  - name: café
    model: models/kws.pb
    input_shapes: {Mfcc: [1, 49, 10], other: "1,2~8"}
    values: {keep_prob: 1.0}
    tolerances: [{atol: 0.001}]
  - op: Pow
    data: {x: {integers: [-7, -4]}}
  - sweep: "Resize*"
"""
DATA = yaml.safe_load(SUITE)


def case(text):
    return parse_suite(f"cases:\n  - model: m.pb\n    {text}", "s.yaml").cases[0]


def refusal(text):
    with pytest.raises(InvalidInput) as raised:
        parse_suite(text, "s.yaml")
    return str(raised.value)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SUITE,
        SUITE.replace("\n", "\r\n"),
        SUITE.replace("\n", "\r"),
        f"%YAML 1.2\n---\n{SUITE}---\n",
        SUITE.replace("0.001", "1e-3"),
        SUITE + "seed:\nknown_issues:\nname: ~\n",
        json.dumps(DATA, separators=(",", ":")),
        "\ufeff" + json.dumps({"$schema": "suite.schema.json", **DATA}, indent="\t").replace("\n", "\r\n"),
        json.dumps(DATA, indent="\t").replace('"onnxruntime"', '"onnxruntime",'),
    ],
    ids=["bom", "crlf", "cr", "markers", "exponent", "empty-values", "json", "windows-json", "trailing-comma"],
)
def test_a_suite_reads_the_same_however_it_was_saved(saved, tmp_path):
    (path := tmp_path / "nightly.yaml").write_bytes(saved.encode())
    assert read_suite(path) == parse_suite(f"name: nightly\n{SUITE}", "clean")


@pytest.mark.parametrize("name", ["007", "1.10", "1e5", "0x1F", "12", "True", "no", "2024-01-01", "10:1", ".inf"])
def test_a_name_that_looks_like_something_else_keeps_its_spelling(name):
    read = case(f"name: {name}\n    outputs: {name}\n    constants: [{name}]\n    values: {{{name}: 1}}")
    assert (read.name, read.outputs, read.constants, read.values) == (name, (name,), (name,), {name: 1})
    assert case(f"inputs: {name}").inputs == Path(name)


def test_json_numbers_keep_their_spelling_as_names():
    read = parse_suite('{"cases": [{"model": 5, "outputs": [1.10, 7], "values": {"name": 1.10}}]}', "s").cases[0]
    assert (read.model, read.outputs, read.values) == (Path("5"), ("1.10", "7"), {"name": 1.1})


def test_values_follow_yaml_1_2():
    values = case("values: {a: [1e-5, 010, 0x10, 1_000, -.inf, true, no, '1', !!str 2, -0.0], b: .nan}").values
    assert repr(values["a"]) == "[1e-05, 10, 16, 1000, -inf, True, 'no', '1', '2', -0.0]"
    assert math.isnan(values["b"])


def test_merge_keys_fill_in_what_a_case_leaves_out():
    suite = parse_suite(
        "x-a: &a {timeout: 5, draws: 2}\nx-b: &b {timeout: 6, signature: s}\n"
        "cases: [{draws: 9, <<: [*a, *b], model: m.pb}]",
        "s",
    )
    assert (suite.cases[0].timeout, suite.cases[0].draws, suite.cases[0].signature) == (5, 9, "s")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("timeot: 3", 'line 3, cases[0].timeot: unknown key "timeot". Did you mean "timeout"?'),
        ("timeot:", 'Did you mean "timeout"?'),
        ("data:\n      x: {unifrom: [0, 1]}", 'line 4, cases[0].data.x.unifrom: unknown key "unifrom". Did you mean'),
        ("model: b.pb", 'line 3, cases[0]: the key "model" is repeated; it is also on line 2'),
        ("values: {x: 1, 'x:0': 2}", '"x:0" repeats "x"'),
        ("values: {x: }", '"x" has no value'),
        ("gradient: true", 'only for cases with "op"'),
        ("op: Pow", "only one of the keys model, op, sweep"),
        ("timeout: soon", 'line 3, cases[0].timeout: expected a number, not "soon".'),
        ("timeout: true", "expected a number"),
        ("timeout: -1", "should be greater than 0, not -1"),
        ("input_shapes: {x: [1, -5]}", "cases[0].input_shapes.x: -5 is not a size"),
        ("input_shapes: x:1,a", 'cases[0].input_shapes: The shape of "x" is wrong'),
        ("data: {x: {uniform: [1]}}", "cases[0].data.x.uniform: [1] has too few values"),
        ("data: {x: {uniform: [1, 2, 3]}}", "has 3 items, and takes at most 2"),
        ("data: {x: {images: {path: p, scale: [1, a]}}}", "cases[0].data.x.images.scale"),
        ("known_issues: [{link: a}]", 'cases[0].known_issues[0]: the key "reason" is missing'),
        ("known_issues: [{reason: r, verdict: mismach}]", 'Did you mean "mismatch"?'),
        ("outputs: *.out", "Put a glob that starts with * in quotes"),
        ("outputs: *Grad", "If it is a glob, put it in quotes"),
        ('inputs: "C:\\Users\\x.npz"', "single quotes"),
        ("name: a\n\ttimeout: 3", "line 4: this is not valid YAML"),
        ("name: a\0", "line 3: this holds a control character"),
        ("name: !!python/name:os.getcwd a", "means nothing in a suite"),
        ("values: &a {x: *a}", "no finished anchor"),
        ("<<: 3", "merges mappings"),
        ("name: a\n---\ncases: []", "a second document"),
    ],
)
def test_a_mistake_is_refused_once_with_its_line_place_and_cause(text, said):
    message = refusal(f"cases:\n  - model: m.pb\n    {text}")
    assert said in message
    assert message.startswith("s.yaml, line ")
    assert "\n" not in message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# nothing yet\n", "is empty"),
        ("- model: m.pb", "is not a suite"),
        ("cases: []", "takes at least 1"),
        ("case: [{model: m.pb}]", 'Did you mean "cases"?'),
        ('{"cases": [{"op": "\\ud83d"}]}', "half a character"),
        ('{\n// nightly\n"name": "a",\n"cases": []}', "a comment starts with #"),
        ("name:\N{NO-BREAK SPACE}a\ncases: []", "no-break spaces"),
        ("cases: [m.pb]", "needs one of the keys"),
        ("cases:\n- name: a\n  modle: m.pb", 'line 3, cases[0].modle: unknown key "modle". Did you mean "model"?'),
        (
            '{\n\t"cases": [\n\t\t{"op": "A"},\n\t\t{"op": "B",\n\t\t"op": "C"}]}',
            'line 5, cases[1]: the key "op" is rep',
        ),
        ('{\n\t"cases": [\n\t\t{"op": "A"},\n\t\t{"op": "B",\n\t\t"dtyp": "C"}]}', "line 5, cases[1].dtyp: unknown"),
        ('{"cases": [\n{"op": "A"}\n{"op": "B"}]}', "line 3: this is not valid YAML or JSON"),
    ],
)
def test_a_mistake_in_the_outline_names_its_cause(text, said):
    assert said in refusal(text)


def test_several_mistakes_are_listed_up_to_a_few():
    lines = refusal("cases:\n" + "- {op: A, draws: 0}\n" * 50).splitlines()
    assert [line.split(", ")[1] for line in lines[:-1]] == [f"line {number}" for number in range(2, 7)]
    assert "More problems" in lines[-1]


def test_unreadable_files_name_the_cause(tmp_path):
    (tmp_path / "wide.yaml").write_text(SUITE, encoding="utf-16")
    with (tmp_path / "large.yaml").open("wb") as file:
        file.truncate(limits.SUITE_BYTES + 1)
    for name, cause in {"gone": "No such file", "wide.yaml": "UTF-8", "large.yaml": "64 MiB", "": "directory"}.items():
        with pytest.raises(InvalidInput, match=cause):
            read_suite(tmp_path / name)


def doubling(first, levels):
    return f"x-0: &a0 {first}\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: doubling("[]", 30), "5,000,000 values"),
        (lambda: doubling("a" * 100_000, 12), "64 MiB"),
        (lambda: "cases: " + "[" * 1_000_000, "32 levels"),
        (lambda: '{"cases": ' + "[" * 100 + "]" * 100 + "}", "32 levels"),
        (lambda: f"x-a: &a {'[' * 20}{']' * 20}\ncases: {'[' * 20}*a{']' * 20}", "32 levels"),
        (lambda: '{"cases": [' + "0," * limits.SUITE_NODES + "0]}", "5,000,000 values"),
        (lambda: json.dumps({"cases": [{}] * (limits.SUITE_CASES + 1)}), "limit of 100,000"),
    ],
)
def test_a_suite_past_a_limit_is_refused_in_little_memory(make, said):
    text = make()
    tracemalloc.start()
    try:
        assert said in refusal(text)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@given(st.integers(0, len(SUITE)), st.integers(0, 9), st.text("[]{}:,-&*!?'\"#|<\n\t 0a.\0é\ud800", max_size=4))
def test_a_damaged_suite_is_read_or_refused_but_never_crashes(start, length, inserted):
    try:
        outcome = parse_suite(SUITE[:start] + inserted + SUITE[start + length :], "s.yaml").cases
    except InvalidInput as error:
        outcome = str(error).startswith("s.yaml")
    assert outcome


def test_data_that_came_from_no_file_is_refused_with_its_place():
    assert validated(ToleranceRule, {"atol": 1}, "flags").atol == 1
    with pytest.raises(InvalidInput, match=r'^flags, atoll: unknown key "atoll". Did you mean "atol"'):
        validated(ToleranceRule, {"atoll": 1}, "flags")


def test_the_schema_accepts_a_suite_and_refuses_an_unknown_key():
    validator = jsonschema.Draft202012Validator(suite_schema())
    validator.check_schema(suite_schema())
    validator.validate({"$schema": "suite.schema.json", "x-shared": {}, **DATA})
    validator.validate({"targets": "mnn", "cases": [{"model": "m.pb", "outputs": "y", "input_shapes": "x:1,2"}]})
    assert not validator.is_valid({"cases": [{"model": "m.pb", "timeot": 3}]})


def test_the_published_schema_is_what_the_command_prints(pytestconfig):
    published = (pytestconfig.rootpath / "docs/suite.schema.json").read_text()
    assert CliRunner().invoke(schema).output == published, "run: opverify schema > docs/suite.schema.json"
