"""What the author of a target imports. It needs only NumPy; docs/own-targets.md has an example."""

from opverify.pipeline.core.errors import BadOutputs, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.targets.base import Artifact, Loaded, Target
from opverify.pipeline.targets.blame import vendor_errors

__all__ = [
    "Artifact",
    "BadOutputs",
    "FrozenGraph",
    "Loaded",
    "Port",
    "Target",
    "TargetFailure",
    "Unavailable",
    "Unsupported",
    "vendor_errors",
]
