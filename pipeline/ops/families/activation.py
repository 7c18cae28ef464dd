"""Activations, their backward ops, and losses."""

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, call, frozen, indices
from opverify.pipeline.ops.families.elementwise import FEW_SHAPES, GROWING, SATURATING, flat_at_zero, on_each, unary
from opverify.pipeline.ops.fitting import along
from opverify.pipeline.ops.op import Op

KINKS = (e.one_of(-6, -1, 0, 1, 6, 7), e.HUGE, e.TINY, *e.SPECIALS)
LOGITS = [call((3, 37), typical=1), call((2, 5, 7, 3), typical=2), call((2, 4, 16), typical=3)]
LOGITS += map(call, ((67,), (2, 1001), (2, 3, 1, 4, 5), (0, 3)))
LOGIT_EDGES = (e.MODERATE, e.LARGE, e.FAR_FROM_ZERO, e.TIES, e.among(-1e9), e.MASKED, e.RARE_NAN)
# TensorFlow's own kernels take exp(x) - 1, which keeps no digit of a tiny negative x.
BY_EXP_MINUS_ONE = tuple(e.TINY_POSITIVE if edge is e.TINY else edge for edge in SATURATING)
LOG_SOFTMAX = k.Kind(lambda inputs, output, attrs: output.shape[-1], softmax=True)
SOFTMAX = k.Kind(LOG_SOFTMAX.terms, softmax=True, bounded=True)


def activation(
    name: str, edges: tuple[e.Edge, ...] = SATURATING, dtypes: tuple[str, ...] = d.FLOATS, kind: k.Kind = k.ELEMENTWISE
) -> Op:
    return unary(name, d.WIDE, edges, dtypes, argument="features", gradient=True, kind=kind)


def of_logits(name: str, dtypes: tuple[str, ...], kind: k.Kind) -> Op:
    return Op(name, "logits", LOGITS, dtypes, d.spread(2), LOGIT_EDGES, gradient=True, kind=kind, open_sizes=[o.ALL])


def backward(name: str, arguments: str, *more: Call, kind: k.Kind = k.ROUNDS, **domains: d.Domain) -> Op:
    edges = e.on("dy" if "dy" in arguments.split() else "gradients", e.LARGE, e.TINY)
    if "features" in arguments.split():  # at a kink, the side that gives the slope is a convention
        edges += e.on("features", e.one_of(-1, 0, 1, 6, 7))
    return Op(name, arguments, [*on_each(FEW_SHAPES, operands=2), *more], domain=domains, edges=edges, kind=kind)


OPS = (
    activation("Relu", KINKS + e.LARGE_INTEGERS, d.SIGNED + d.BFLOAT, kind=k.CLAMPS),
    activation("Relu6", KINKS, d.REAL, kind=k.CLAMPS),
    activation("Elu", BY_EXP_MINUS_ONE),
    activation("Selu", BY_EXP_MINUS_ONE, kind=k.Kind(elementwise=True, formula=True)),
    activation("Softplus", flat_at_zero(GROWING)),
    activation("Softsign"),
    unary("Sigmoid", d.WIDE, flat_at_zero(SATURATING), gradient=True, kind=k.SQUASHES),
    unary("Tanh", d.spread(2), SATURATING, gradient=True, kind=k.SQUASHES),
    Op(
        "LeakyRelu",
        "features",
        [
            call((3, 37), typical=1),
            call((2, 5, 7, 3), alpha=0.01, typical=2),
            call((67,), alpha=2.0, typical=3),
            call((3, 37), alpha=-0.5),
            call((3, 37), alpha=0.0),
            call((3, 37), alpha=1.0),
            call(()),
        ],
        edges=KINKS,
        gradient=True,
        kind=k.ARITHMETIC,
        open_sizes=[o.ALL.on(2)],
    ),
    of_logits("Softmax", d.FLOATS + d.BFLOAT, SOFTMAX),
    of_logits("LogSoftmax", d.FLOATS, LOG_SOFTMAX),
    backward("ReluGrad", "gradients features", kind=k.jumps_in(1)),
    backward("Relu6Grad", "gradients features", features=d.WIDE, kind=k.jumps_in(1)),
    backward("LeakyReluGrad", "gradients features", call((3, 37), (3, 37), alpha=2.0), kind=k.jumps_in(1)),
    backward("EluGrad", "gradients outputs", outputs=d.between(-0.99, 3)),
    backward("SeluGrad", "gradients outputs", outputs=d.between(-1.7, 3), kind=k.Kind(formula=True)),
    backward("SoftplusGrad", "gradients features", features=d.WIDE),
    backward("SoftsignGrad", "gradients features", features=d.WIDE),
    backward("SigmoidGrad", "y dy", y=d.UNIT),
    backward("TanhGrad", "y dy", y=d.INSIDE_ONE),
    backward("SqrtGrad", "y dy", y=d.POSITIVE),
    backward("RsqrtGrad", "y dy", y=d.POSITIVE),
    backward("ReciprocalGrad", "y dy", y=d.NONZERO),
    backward("InvGrad", "y dy", y=d.NONZERO),
    unary("L2Loss", edges=(e.LARGE, e.TINY), argument="t", gradient=True, kind=k.NORM),
    Op(
        "SoftmaxCrossEntropyWithLogits",
        "features labels",
        [
            call((3, 37), (3, 37), typical=1),
            call((8, 5), frozen((8, 5)), typical=2),
            call((1, 130), (1, 130), typical=3),
        ],
        domain={"labels": d.UNIT},
        edges=e.on("features", e.MODERATE, e.LARGE, e.FAR_FROM_ZERO),
        open_sizes=[o.ALL.on(1)],
    ),
    Op(
        "SparseSoftmaxCrossEntropyWithLogits",
        "features labels",
        [
            call((3, 37), indices(3, below=37), typical=1),
            call((8, 5), indices(8, below=5, dtype="int32"), typical=2),
            call((4, 130), frozen(indices(4, below=130)), typical=3),
        ],
        edges=(e.MODERATE, e.LARGE, e.FAR_FROM_ZERO),
        fitting=along("labels", "features", 1),
        open_sizes=[o.BATCH.on(1)],
    ),
)
