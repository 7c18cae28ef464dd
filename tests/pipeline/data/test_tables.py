"""Tables as NumPy, pandas and spreadsheets write them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import Port
from opverify.pipeline.data.samples import read_samples

ROWS = np.float32([[0.5, -1, 2], [3, 4.25, 5]])


@pytest.fixture
def read(tmp_path):
    def read(text, shape=(-1, 3), dtype="float32", role="input", name="x.csv"):
        (tmp_path / name).write_text(text)
        return read_samples(tmp_path / name, [Port("x", "x:0", dtype, shape)], role)[0].tensors["x"]

    return read


@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize("shape", [(-1, 3), (2, 3), (1, -1, 3), (-1, 3, 1)])
@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n0.5,-1.0,2.0\n3.0,4.25,5.0\n",
        ",a,b,c\n0,0.5,-1.0,2.0\n1,3.0,4.25,5.0\n",
        ",0,1,2\n0,0.5,-1.0,2.0\n1,3.0,4.25,5.0\n",
        "0,1,2\n0.5,-1.0,2.0\n3.0,4.25,5.0\n",
        "0,0.5,-1.0,2.0\n1,3.0,4.25,5.0\n",
        "a,2nd floor,c\n0.5,-1.0,2.0\n3.0,4.25,5.0\n",
        ",2019,2020,total\n0,0.5,-1.0,2.0\n1,3.0,4.25,5.0\n",
        "date,a,b,c\n2024-01-01,0.5,-1.0,2.0\n2024-01-02,3.0,4.25,5.0\n",
        "PassengerId,a,b,c\n892,0.5,-1.0,2.0\n17,3.0,4.25,5.0\n",
        "id,a,b,c\n1,0.5,-1.0,2.0\n2,3.0,4.25,5.0\n",
        ',"width, in m",x 1,info\n"Oslo, Norway",0.5,-1.0,2.0\n2024-01-02,3.0,4.25,5.0\n',
        "\ta\tb\tc\n7\t0.5\t-1.0\t2.0\n3\t3.0\t4.25\t5.0\n",
        "Features of 2024\n\na;b;c\n0.5;-1;2\n;;\n3;4.25;5\n",
        "# a b c\n5.0e-01 -1.0e+00 2.0e+00\n3.0e+00 4.25e+00 5.0e+00\n",
        "a b c\n0.5 -1 2\n3 4.25 5\n",
        "[[0.5 -1.\n  2.]\n [3. 4.25\n  5.]]",
        "0.5\n-1\n2\n3\n4.25\n5\n",
        "0.5,-1,2,3,4.25,5\n",
    ],
)
def test_headers_and_indices_are_no_values(read, text, shape, role):
    assert_array_equal(read(text, shape, role=role), ROWS.reshape(shape), strict=True)


def test_booleans_integers_and_missing_values_are_read_as_pandas_writes_them(read):
    assert read(",0,1\n0,True,False\n", (-1, 2), "bool").tolist() == [[True, False]]
    assert read("a,b\n1,5\n2,25\n", (-1, 2)).tolist() == [[1, 5], [2, 25]]
    assert_array_equal(read("a,b,c\n,1.0,\n2.0,,3.0\n"), [[np.nan, 1, np.nan], [2, np.nan, 3]])
    assert read(",0\n0,0.5\n1,1.5\n", (-1,)).tolist() == read("0\n0.5\n1.5\n", (-1,)).tolist() == [0.5, 1.5]


@pytest.mark.parametrize("shape", [(-1,), (2,), (-1, 1)])
def test_strings_beside_an_index_lose_it_and_their_quotes(read, shape):
    assert read(',text\n0,café\n1,"a, b"\n', shape, "string").ravel().tolist() == ["café".encode(), b"a, b"]


def test_a_column_feeds_an_input_of_one_feature(tmp_path):
    np.savez(tmp_path / "x.npz", x=[1.0, 2.0])
    (sample,) = read_samples(tmp_path / "x.npz", [Port("x", "x:0", "float32", (-1, 1))], "input")
    assert sample.tensors["x"].tolist() == [[1], [2]]


def test_raw_data_of_64_bits_is_never_taken_for_twice_as_many_values(tmp_path):
    def read(values, dtype, shape):
        values.tofile(tmp_path / "x.bin")
        return read_samples(tmp_path / "x.bin", [Port("x", "x:0", dtype, shape)], "input")[0].tensors["x"]

    floats, whole = np.random.default_rng(0).normal(size=(5, 3)), np.arange(-7, 8).reshape(5, 3)
    for values, dtype in ((floats, "float32"), (whole / 1, "float32"), (whole, "int32")):
        assert_array_equal(read(values, dtype, (5, 3)), values.astype(dtype), strict=True)
    with pytest.raises(InvalidInput, match="seems to hold float64"):
        read(floats, "float32", (-1, 3))


def test_a_table_gives_sizes_that_the_model_leaves_open(read):
    assert read("1 2 3\n4 5 6", (-1, -1)).shape == (2, 3)


def test_a_first_row_that_counts_is_settled_by_a_fixed_shape_or_refused(read):
    text = "0,1,2\n7,8,9\n"
    assert read(text, (1, 3), "int32").tolist() == [[7, 8, 9]]
    assert (
        read(text, (2, 3), "int32").tolist() == read(f"a,b,c\n{text}", dtype="int32").tolist() == [[0, 1, 2], [7, 8, 9]]
    )
    with pytest.raises(InvalidInput, match='line 1: "0,1,2" may be a header'):
        read(text, dtype="int32")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3 4\n5 6 7 8\n9 0 1 2\n", r'3 rows of 4 columns, but input "x" of shape \[-1, 3\] takes 3 columns'),
        ("1 2 3 4 5 6\n1 2 3 4 5 6\n", "2 rows of 6 columns"),
        ("a,b,c,label\n.5,2,3,1\n.5,2,3,0\n.5,2,3,1\n", "3 rows of 4 columns"),
        ("a,b,c,d,e,f\n1,2,3,4,5,6\n", "1 rows of 6 columns"),
        ("a\n1\n2\n3\n", "3 rows of 1 columns"),
        ("1.5,2,3\n4,5\n6,7,8,9\n", "line 2: this row has 2 values, and the first has 3"),
        ("NA,NA,NA\n1.5,2,3\n", "line 1: 'NA' is not a number"),
        ("a,b,c\n1.5,2,3\n1.5,oops,3\n", "line 3: 'oops' is not a number"),
    ],
)
def test_a_table_that_does_not_fit_is_never_reshaped(read, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)


def test_a_runtime_is_not_blamed_for_how_the_lines_of_its_output_are_broken(read):
    assert read("1 2 3\n4 5 6", (1, 6), role="output").shape == (1, 6)
    assert read("1 2 3 4\n5 6", (2, 3), role="output", name="x.txt").shape == (2, 3)
    with pytest.raises(InvalidInput, match=r'3 rows of 2 columns, but output "x"'):
        read("1 2\n3 4\n5 6", (2, 3), role="output")
