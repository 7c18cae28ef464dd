"""Data as NumPy and pandas save it by default, wherever data is taken."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import opverify
from opverify.pipeline.core.errors import InvalidInput
from tests.support.verifying import prepare_here, write_arrays, write_graph

X = np.random.default_rng(0).normal(size=(4, 3))


def write_frame(path, values):
    """What DataFrame(values).to_csv(path) writes."""
    rows = [["", *range(values.shape[1])], *([index, *row] for index, row in enumerate(values.tolist()))]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


WRITERS = {
    "npy": np.save,
    "npz": np.savez,
    "txt": lambda path, values: np.savetxt(path, values, header="a b c"),
    "csv": write_frame,
}
every_format = pytest.mark.parametrize("suffix", WRITERS)


@pytest.fixture
def save(tmp_path):
    def save(name, suffix, values):
        WRITERS[suffix](path := tmp_path / f"{name}.{suffix}", values)
        return path

    return save


@pytest.fixture
def model(tmp_path):
    return lambda function: write_graph(tmp_path / "model.pb", function, x=(None, 3))


@every_format
def test_float64_is_rounded_and_outputs_of_the_unrounded_inputs_are_not_stale(save, model, suffix):
    x = 1000 + X / 100  # rounding these moves the outputs by thousands of their own last digits
    case = {"model": model(lambda x: x - 1000), "inputs": save("x", suffix, x)}
    prepared = prepare_here(case | {"expected": save("y", suffix, x - 1000)})
    assert_array_equal(prepared.variants[0].draws[0].inputs["x"], x.astype(np.float32), strict=True)
    with pytest.raises(InvalidInput, match="stale"):
        prepare_here(case | {"expected": save("y", suffix, x - 1000.01)})


def test_each_table_of_outputs_takes_the_shape_of_its_own_sample(model, tmp_path, verify_case):
    for role, factor in (("in", 1), ("out", 2)):
        (tmp_path / role).mkdir()
        for name, rows in (("a", 2), ("b", 4), ("c", 2)):
            write_frame(tmp_path / role / f"{name}.csv", (X[:rows] + ord(name)) * factor)
    case = {"model": model(lambda x: x * 2), "inputs": tmp_path / "in", "expected": tmp_path / "out"}
    assert verify_case(case, f"recorded:outputs={tmp_path}/out")[0].draws == {"pass": 3}


def test_expected_outputs_are_taken_at_the_decimals_that_were_printed(save, model, tmp_path):
    case = {"model": model(lambda x: x * 3), "inputs": save("x", "npy", X), "expected": tmp_path / "y.txt"}
    np.savetxt(case["expected"], X * 3, "%.4f")
    assert prepare_here(case).variants
    np.savetxt(case["expected"], X * 3 + 2e-4, "%.4f")
    with pytest.raises(InvalidInput, match="stale"):
        prepare_here(case)


@every_format
def test_recorded_outputs_and_calibration_data_are_read(save, model, verify_case, suffix):
    case = {"model": model(lambda x: x * 2), "inputs": save("x", suffix, X)}
    right, wrong = save("right", suffix, X * 2), save("wrong", suffix, X * 2.1)
    quantised = f"litert:precision=int8,calibration={case['inputs']}"
    results = verify_case(case, f"recorded:outputs={right}", f"recorded:outputs={wrong}", quantised)
    assert [result.verdict for result in results] == ["pass", "mismatch", "pass"]


def test_numbered_arrays_go_by_their_shapes_and_never_by_their_order(tmp_path, verify_case):
    path = write_graph(
        tmp_path / "model.pb", lambda a, b: {"up": a + b, "down": a - b, "total": tf.reduce_sum(a, 0)}, a=(4, 3), b=(3,)
    )
    np.savez(tmp_path / "in.npz", X[0], X)
    case = {"model": path, "inputs": tmp_path / "in.npz"}
    np.savez(tmp_path / "some.npz", X.sum(axis=0), X + X[0])
    assert (
        verify_case(case | {"outputs": ["up", "total"]}, f"recorded:outputs={tmp_path}/some.npz")[0].verdict == "pass"
    )
    np.savez(tmp_path / "all.npz", X + X[0], X - X[0], X.sum(axis=0))
    (result,) = verify_case(case, f"recorded:outputs={tmp_path}/all.npz")
    assert (result.verdict, "does not say which output" in result.message) == ("invalid", True)


@every_format
@pytest.mark.parametrize("other", WRITERS)
def test_files_of_any_two_formats_and_arrays_are_compared(save, suffix, other):
    expected, narrow = save("expected", suffix, X), X.astype(np.float32)
    assert opverify.compare(expected, save("actual", other, narrow)).verdict == "pass"
    assert opverify.compare(expected, save("actual", other, narrow[::-1])).verdict == "mismatch"
    assert opverify.compare(expected, narrow).verdict == opverify.compare({"y": narrow}, expected).verdict == "pass"


def test_float32_stays_float32_when_printed_but_float64_is_held_to_its_own_digits(save, tmp_path):
    np.savetxt(tmp_path / "printed.txt", X.astype(np.float32), "%.8g")
    assert opverify.compare(save("expected", "npy", X), tmp_path / "printed.txt").verdict == "pass"
    assert opverify.compare(X, save("wide", "txt", X + 1e-8)).verdict == "imprecise"


def test_a_list_is_compared_with_a_table_but_another_table_is_not_reshaped(save):
    table, flat = save("table", "csv", X), save("flat", "txt", X.ravel())
    assert opverify.compare(table, flat).verdict == opverify.compare(flat, table).verdict == "pass"
    assert opverify.compare(flat, X).verdict == "pass"
    with pytest.raises(InvalidInput, match="3 rows of 4 columns"):
        opverify.compare(table, save("wide", "txt", X.reshape(3, 4)))


def test_numbered_arrays_are_not_compared_with_named_ones(tmp_path):
    np.savez(tmp_path / "numbered.npz", X, -X)
    with pytest.raises(InvalidInput, match="Name each array"):
        opverify.compare(write_arrays(tmp_path / "named.npz", a=X, b=-X), tmp_path / "numbered.npz")


def test_verify_takes_a_lone_array_even_of_objects(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPVERIFY_HOME", str(tmp_path / "home"))
    mixed = np.array([[0.1, 2, True], [0.7, -3, False]], object)
    (result,) = opverify.verify(model(lambda x: x * 3), "litert", inputs=mixed, expected=mixed * 3)
    assert result.verdict == "pass"
