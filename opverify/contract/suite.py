"""A base class for pytest. docs/own-targets.md shows how to use it."""

from opverify.contract.base import Contract
from opverify.contract.graphs import GRAPHS


class TargetContract(Contract):
    """Derive a class whose name starts with `Test`, and set `target`."""

    graphs = GRAPHS
