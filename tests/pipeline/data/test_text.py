import numpy as np
import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.data.text import read_text


@pytest.fixture
def read(tmp_path):
    def read(text, dtype="float32", size=None):
        (path := tmp_path / "x.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_text(path, dtype and np.dtype(dtype), size)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 300 0.25",
        "\ufeff1.5\r\n-2\r\n\r\n300\r\n.25\r\n",
        "1.5\r-2\r300\r.25",
        "1.5,-2,\n300,0.25,\n,,\n",
        "1.5;-2\n3E+02;2.5e-1",
        "1.5\t\N{MINUS SIGN}2\n+300\N{NO-BREAK SPACE}\t0.25",
        '"1.5","-2"\n"300","0.25"',
        "# made with np.savetxt, 4 values\n1.5, -2, 300, 0.25",
        "[[  1.5   -2.  ]\n [300.     0.25]]",
        "[[1.5, -2], [300, 0.25]]",
    ],
)
def test_values_read_the_same_however_they_are_separated(read, text):
    assert read(text).tolist() == [1.5, -2, 300, 0.25]


def test_special_values_and_booleans_are_read(read):
    assert repr(read("nan -NaN inf -Infinity -0").tolist()) == "[nan, nan, inf, -inf, -0.0]"
    assert read("True false 1 0.0", "bool").tolist() == [True, False, True, False]


def test_integers_keep_every_digit_even_when_spelled_as_floats(read):
    assert read("9223372036854775807 9.007199254740993e+15 7.0", "int64").tolist() == [2**63 - 1, 2**53 + 1, 7]
    assert read("9223372036854775807 1", None).tolist() == [2**63 - 1, 1]
    assert read("18446744073709551615 1", None).tolist() == [2**64 - 1, 1]


@pytest.mark.parametrize(("text", "dtype"), [("1.5", "int32"), ("300", "uint8"), ("2", "bool"), ("1e39", "float32")])
def test_a_value_that_the_dtype_cannot_hold_is_kept_as_it_is(read, text, dtype):
    assert read(text, dtype).tolist() == [float(text)]


def test_a_file_of_several_blocks_loses_no_value(read):
    values = np.arange(400_000) / 8
    np.testing.assert_array_equal(read(",".join(map(str, values.tolist()))), values)


def test_the_expected_size_or_dtype_settles_what_a_comma_means(read):
    assert read("1,5\n2,25", size=4).tolist() == [1, 5, 2, 25]
    assert read("1,5\n2,25", "int32").tolist() == [1, 5, 2, 25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n0,5\n2,25", 'line 2: "0,5" may be one number or several'),
        ("1,5;2,5", "one number or several"),
        ('"1,5","2,5"', "one number or several"),
        ('1.5,"1,300.5",2.5', '"1,300.5" may be one number'),
        ("#DIV/0!,1.5\n2.5,3.5", "line 1: '#DIV/0!' is not a number"),
        ("1.5\n#N/A", "line 2: '#N/A' is not a number"),
        ("1.#INF00", "not a number"),
        ("1,234.5 2.5", "one number or several"),
        ("1\N{NO-BREAK SPACE}234.5", "not a number"),
        ("1.0,2.0\n3.0,,4.0", "line 2: a value is missing"),
        (",1.0", "line 1: a value is missing"),
        ("1.0\t\t2.0\n1.0\t3.0\t2.0", "line 1: a value is missing"),
        ("(1.5) 2", "not a number"),
        ("left,right\n1.0,2.0", "line 1: 'left' is not a number"),
        ("1\n2\n[3 ... 9]", "line 3.*NumPy leaves values out"),
        ("1 2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_or_foreign_text_is_refused_with_its_line(read, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)
