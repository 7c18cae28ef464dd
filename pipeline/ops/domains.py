"""The dtypes that ops take, and the ordinary data on which they are defined."""

from dataclasses import dataclass

from opverify.pipeline.spec.data import DataSpec

FLOAT32 = ("float32",)
FLOATS = ("float32", "float16", "float64")
WIDE_FLOATS = ("float32", "float64")
BFLOAT = ("bfloat16",)
COMPLEX = ("complex64",)
INTEGERS = ("int32", "int64")
NARROW_SIGNED = ("int8", "int16")
BYTES = ("uint8",)
BOOL = ("bool",)
STRING = ("string",)
REAL = FLOATS + INTEGERS
SIGNED = REAL + NARROW_SIGNED
NUMBERS = SIGNED + BYTES
MOVABLE = ("float32", "int32", "int64", "float16", "uint8", "bool")  # one of each width, for ops that only copy
MOVABLE_NUMBERS = MOVABLE[:-1]

_DEFAULT = DataSpec()
_SMALL_UNSIGNED = DataSpec(integers=(0, 11))
_WORDS = DataSpec(choice=("the", "Quick", "brown fox", "JUMPS", " over ", "a,b", "lazy-dog", "42", "x", "to be or not"))


@dataclass(frozen=True)
class Domain:
    """Data for each kind of dtype. By default integers are so small that the product of two fits eight bits."""

    floats: DataSpec = _DEFAULT
    signed: DataSpec = _DEFAULT
    unsigned: DataSpec = _SMALL_UNSIGNED
    booleans: DataSpec = _DEFAULT
    strings: DataSpec = _WORDS

    def of(self, dtype: str) -> DataSpec:
        if dtype in ("bool", "string"):
            return self.booleans if dtype == "bool" else self.strings
        return self.unsigned if dtype.startswith("uint") else self.signed if dtype.startswith("int") else self.floats


def between(low: float, high: float) -> Domain:
    return Domain(DataSpec(uniform=(low, high)))


def spread(deviation: float) -> Domain:
    return Domain(DataSpec(normal=(0, deviation)))


def whole(low: int, high: int) -> Domain:
    """Whole numbers in every dtype."""
    numbers = DataSpec(integers=(low, high))
    return Domain(numbers, numbers, DataSpec(integers=(max(low, 0), max(high, 0))))


def texts(*choices: str) -> Domain:
    return Domain(strings=DataSpec(choice=choices))


ANY = Domain()
POSITIVE = Domain(DataSpec(log_uniform=(0.1, 10)), DataSpec(integers=(1, 9)), DataSpec(integers=(1, 11)))
NONZERO = Domain(
    DataSpec(uniform=(0.25, 3), either_sign=True),
    DataSpec(integers=(1, 5), either_sign=True),
    DataSpec(integers=(1, 5)),
)
NEAR_ONE = Domain(DataSpec(uniform=(0.7, 1.4), either_sign=True), DataSpec(choice=(-1, 1, -1, 1, 1, 1, 2)))
INSIDE_ONE = between(-0.95, 0.95)
UNIT = between(0, 1)
WIDE = spread(4)
RARELY_TIED = Domain(signed=DataSpec(integers=(-120, 120)), unsigned=DataSpec(integers=(0, 255)))
OFTEN_TIED = whole(-2, 2)
WITH_ZEROS = Domain(DataSpec(special=(0,)), DataSpec(special=(0,)), DataSpec(integers=(0, 3)))
WEIGHTS = spread(0.3)
POSITIVE_DEFINITE = Domain(DataSpec(matrix="positive_definite"))
INVERTIBLE = Domain(DataSpec(matrix="well_conditioned"))
STRONG_DIAGONAL = Domain(DataSpec(matrix="diagonally_dominant"))
