"""Random numbers. Those that do not repeat are judged by their distribution, so there are many in each case."""

from typing import Any

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops.calls import Call, Drawn, Operand, call, fed, frozen, giving, int64
from opverify.pipeline.ops.op import Op, without_cases

RANDOM = k.Kind(random=True)
MANY = 200_000
LARGE: tuple[Operand, ...] = (
    [400, 500],
    [MANY],
    [4, 50, 50, 20],
    int64([400, 500]),
    fed([400, 500]),
    [2, 10, 10, 50, 20],
)
SMALL: tuple[Operand, ...] = ([3, 37], [67], [2, 5, 7, 3], int64([3, 37]), fed([3, 37]), [1, 1024])
SEEDS: tuple[dict[str, Any], ...] = ({"seed": 7}, {"seed": 7, "seed2": 11})
SEED = Drawn((2,), d.whole(0, 10**6), "int32")
LOGITS = Drawn((1, 7), d.spread(1))


def sampler(name: str, arguments: str, *calls: Call, dtype: str = "float32") -> Op:
    return Op(name, arguments, calls, (dtype,), input_blind=True, kind=RANDOM)


def drawing(*parameters: Operand, **attrs: Any) -> list[Call]:
    """At each shape, and with seeds."""
    calls = [call(shape, *parameters) for shape in LARGE] + [call(LARGE[0], *parameters, **each) for each in SEEDS]
    return [giving(each, **attrs) for each in calls]


def of_floats(name: str) -> Op:
    others = (giving(call(LARGE[0]), dtype=dtype) for dtype in ("float16", "float64"))
    return sampler(name, "shape", *drawing(dtype="float32"), *others, dtype="int32")


def stateless(name: str, *more: Call, arguments: str = "", parameters: tuple[Operand, ...] = ()) -> Op:
    """The seed decides the very numbers."""
    seeds = (int64([3, 2**40]), fed([0, 0]))
    calls = [call(shape, SEED, *parameters) for shape in SMALL] + [call([3, 37], each, *parameters) for each in seeds]
    return Op(name, f"shape seed {arguments}", (*calls, *more), ("int32",), input_blind=True, kind=RANDOM)


def stateless_floats(name: str) -> Op:
    return stateless(name, *(giving(call([3, 37], SEED), dtype=dtype) for dtype in ("float16", "float64")))


_DRAWING_ANEW = (
    of_floats("RandomUniform"),
    of_floats("RandomStandardNormal"),
    of_floats("TruncatedNormal"),
    sampler(
        "RandomUniformInt",
        "shape minval maxval",
        *drawing(-3, 7),
        call(LARGE[0], fed(0), fed(2)),
        call(LARGE[0], int64(0), int64(2**40)),
        dtype="int32",
    ),
    sampler(
        "ParameterizedTruncatedNormal",
        "shape means stdevs minvals maxvals",
        *drawing(1.0, 2.0, -1.0, 6.0),
        call(LARGE[0], fed(0.0), fed(1.0), -0.5, 0.5),
        call(LARGE[0], 0.0, 1.0, 3.0, 9.0),
    ),
    sampler("RandomGamma", "shape alpha", *drawing(2.5), call(LARGE[0], 0.5), call([MANY // 2], fed([1.0, 9.0]))),
    sampler(
        "RandomPoissonV2",
        "shape rate",
        *drawing(3.0),
        call(LARGE[0], 40.0),
        giving(call(LARGE[0], fed(0.5)), dtype="float32"),
    ),
    sampler(
        "Multinomial",
        "logits num_samples",
        *(call(Drawn((rows, classes), d.spread(1)), MANY // rows) for rows in (1, 4) for classes in (2, 7, 37)),
        *(call(LOGITS, MANY, **each) for each in SEEDS),
        call(LOGITS, fed(MANY)),
        call(LOGITS, MANY, output_dtype="int32"),
    ),
)
SAMPLERS = frozenset(op.name for op in _DRAWING_ANEW)

OPS = (
    *_DRAWING_ANEW,
    stateless_floats("StatelessRandomUniform"),
    stateless_floats("StatelessRandomNormal"),
    stateless_floats("StatelessTruncatedNormal"),
    stateless(
        "StatelessRandomUniformInt",
        call([3, 37], SEED, fed(0), fed(2)),
        call([3, 37], SEED, int64(0), int64(2**40)),
        arguments="minval maxval",
        parameters=(-3, 70),
    ),
    Op(
        "StatelessMultinomial",
        "logits num_samples seed",
        [
            *(call((rows, classes), 37, SEED) for rows in (1, 4) for classes in (2, 7, 37)),
            call((3, 7), 19, int64([3, 2**40])),
            call((3, 7), fed(19), SEED),
            call(frozen((3, 7)), 67, SEED),
            call((3, 7), 19, SEED, output_dtype="int32"),
        ],
        d.FLOAT32,
        kind=k.Kind(random=True, jumps=True, picks=True),
    ),
    *without_cases("*Random* *TruncatedNormal* *Multinomial*", RANDOM),
)
