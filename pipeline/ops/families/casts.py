"""Casts, and the parts of complex numbers."""

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops.calls import Call, Drawn, call
from opverify.pipeline.ops.families.arithmetic import FEW_BROADCASTS
from opverify.pipeline.ops.families.elementwise import FEW_SHAPES, UNARY_SHAPES, on_each, unary
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import OpCase, Profile

# A float that the integer type cannot hold has no defined result, so ordinary values fit every type.
FITS_SIGNED = d.Domain(DataSpec(uniform=(-99, 99)), DataSpec(integers=(-99, 99)))
FITS_UNSIGNED = d.Domain(DataSpec(uniform=(0, 250)), DataSpec(integers=(0, 127)), DataSpec(integers=(0, 255)))
NOT_FINITE = DataSpec(special=(float("nan"), float("inf"), float("-inf"), 0))
DESTINATIONS = {
    "float32": ("int32", "float16", "bool", "int64", "float64", "bfloat16", "int8", "uint8", "int16", "complex64"),
    "int32": ("float32", "int64", "bool", "int8", "uint8", "float16", "uint32"),
    "int64": ("float32", "int32", "bool"),
    "bool": ("float32", "int32", "uint8"),
    "uint8": ("float32", "int32", "bool"),
    "int8": ("float32", "int32"),
    "float16": ("float32", "int32"),
    "float64": ("float32", "int64"),
    "bfloat16": ("float32",),
    "complex64": ("float32",),
}


def fits(destination: str) -> d.Domain:
    if "bool" in destination.lower():
        return d.WITH_ZEROS
    return FITS_UNSIGNED if "uint" in destination.lower() else FITS_SIGNED


def fitting_cast(case: OpCase) -> dict[str, DataSpec]:
    return {"x": fits(str(case.attrs.get("DstT"))).of(case.dtypes.get("x") or case.dtype or "float32")}


def ordinary_cast(source: str, destination: str) -> Call:
    return call(Drawn((3, 37), fits(destination)), dtype=source, DstT=destination)


def edge_cast(source: str, destination: str, data: DataSpec, profile: Profile = "boundary") -> Call:
    return call(Drawn((3, 37), data), dtype=source, profile=profile, DstT=destination)


def powers_of_two(low: int, high: int) -> DataSpec:
    return DataSpec(log_uniform=(2.0**low, 2.0**high), either_sign=True)


def part(name: str, argument: str = "input", kind: k.Kind = k.ROUNDS) -> Op:
    calls = [*on_each((*FEW_SHAPES, (2, 3, 1, 4, 5), (1, 8, 8, 16))), call((3, 37), dtype="complex128", Tout="float64")]
    return Op(name, argument, calls, d.COMPLEX, gradient=True, kind=kind)


CASTS = (
    *(ordinary_cast(source, destination) for source in DESTINATIONS for destination in DESTINATIONS[source]),
    *(call(Drawn(shape, FITS_SIGNED), DstT="int32") for shape in UNARY_SHAPES if shape != (3, 37)),
    call((3, 37), DstT="bfloat16", Truncate=True),
    edge_cast("float32", "int32", DataSpec(choice=(-2.5, -1.5, -0.999, -0.5, 0.5, 0.999, 1.5, 2.5))),
    edge_cast("float32", "int32", powers_of_two(24, 30)),
    edge_cast("float32", "int64", powers_of_two(31, 62)),
    edge_cast("float32", "bool", DataSpec(choice=(0.0, -0.0, 0.5, -0.5, 1e-20, 256.0))),
    edge_cast("float32", "float16", powers_of_two(12, 20)),
    edge_cast("float64", "int64", powers_of_two(31, 62)),
    edge_cast("int32", "float32", powers_of_two(24, 30)),
    edge_cast("int32", "int64", powers_of_two(24, 30)),
    edge_cast("int32", "uint8", DataSpec(integers=(-1000, 1000))),
    edge_cast("int32", "bool", DataSpec(choice=(0, 256, -256, 65536))),
    edge_cast("int64", "float32", powers_of_two(31, 62)),
    edge_cast("int64", "int32", powers_of_two(24, 30)),
    edge_cast("uint8", "int32", DataSpec(integers=(128, 255))),
    edge_cast("float32", "float16", NOT_FINITE, "special"),
    edge_cast("float32", "bool", NOT_FINITE, "special"),
)

OPS = (
    Op("Cast", "x", CASTS, d.FLOAT32, fitting=fitting_cast, kind=k.CASTS),
    Op(
        "Bitcast",
        "input",
        [
            call((3, 37), type="int32"),
            call((2, 5), type="uint8"),
            call((19,), type="uint16"),
            call((5, 4), dtype="uint8", type="int32"),
            call((3, 2), dtype="int32", type="int64"),
            call((3, 11), dtype="int8", type="uint8"),
            call((), type="int32"),
            call((3, 11), type="uint32"),
            call((3, 11), dtype="int32", type="uint32"),
            call((7,), dtype="int64", type="int32"),
        ],
        d.FLOAT32,
        kind=k.PICKS,
    ),
    Op(
        "Complex",
        "real imag",
        (*FEW_BROADCASTS, call((19,), (19,), dtype="float64", Tout="complex128")),
        d.FLOAT32,
        gradient=True,
        kind=k.MOVES,
    ),
    part("Real", kind=k.MOVES),
    part("Imag", kind=k.MOVES),
    unary("Conj", dtypes=d.COMPLEX, argument="input", gradient=True, kind=k.MOVES),
    part("Angle"),
    part("ComplexAbs", "x"),
)
