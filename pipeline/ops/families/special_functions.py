"""The functions of tf.math.special."""

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops.families.elementwise import FEW_SHAPES, on_each
from opverify.pipeline.ops.op import Op

AROUND_ZERO = (e.magnitudes(5, 30), e.magnitudes(1e-2, 0.3), e.ZEROS, e.NAN)
ABOVE_ZERO = (e.magnitudes(5, 30, signed=False), e.magnitudes(1e-6, 1e-2, signed=False), e.among(1.0, 2.0), e.NAN)


def special(name: str, *, of_positives: bool = False) -> Op:
    domain, edges = (d.POSITIVE, ABOVE_ZERO) if of_positives else (d.spread(2), AROUND_ZERO)
    return Op(name, "x", on_each((*FEW_SHAPES, (2, 3, 1, 4, 5))), d.WIDE_FLOATS, domain, edges, kind=k.ROUNDS)


OPS = (
    *map(special, ("BesselI0", "BesselI1", "BesselJ0", "BesselJ1", "Dawsn", "FresnelCos", "FresnelSin")),
    *(special(f"Bessel{each}", of_positives=True) for each in ("K0", "K0e", "K1", "K1e", "Y0", "Y1")),
    special("Expint", of_positives=True),
    special("Spence", of_positives=True),
)
