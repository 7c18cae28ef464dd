"""One entry of the catalogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opverify.pipeline.ops.calls import Call
from opverify.pipeline.ops.domains import ANY, FLOATS, Domain
from opverify.pipeline.ops.edges import Edge
from opverify.pipeline.ops.fitting import Fitting
from opverify.pipeline.ops.kinds import ROUNDS, Kind
from opverify.pipeline.ops.openings import Opening


@dataclass(frozen=True)
class Op:
    """Every call is made in the first dtype."""

    name: str
    arguments: str  # the tensors, in order and named as in tf.raw_ops, separated by spaces
    calls: Sequence[Call]
    dtypes: Sequence[str] = FLOATS
    domain: Domain | Mapping[str, Domain] = ANY
    edges: Sequence[Edge] = ()
    gradient: bool = False
    outputs: tuple[str, ...] = ()  # where TensorFlow leaves the others undefined
    input_blind: bool = False
    edges_on_every_typical_call: bool = False  # where the axis or the window decides which kernel runs
    fitting: Fitting | None = None
    kind: Kind = ROUNDS
    open_sizes: Sequence[Opening] = ()
    chains: bool = True  # False keeps it out of random graphs
    checks_matrices: bool = True  # False if its kernel aborts on a vector where it wants a matrix

    def domain_of(self, argument: str) -> Domain:
        return self.domain if isinstance(self.domain, Domain) else self.domain.get(argument, ANY)


def unchained(*ops: Op) -> tuple[Op, ...]:
    return tuple(replace(op, chains=False) for op in ops)


def without_cases(names: str, kind: Kind) -> list[Op]:
    """Ops that only the oracle needs to know, for the models that hold them. A name may be a glob."""
    return [Op(name, "", (), kind=kind) for name in names.split()]
