"""Cases whose graph opverify builds itself."""

from pydantic import JsonValue, PositiveInt

from opverify.pipeline.spec.base import TensorName
from opverify.pipeline.spec.cases import Entry, GraphCase


class OpCase(GraphCase):
    op: str
    """As in tf.raw_ops, and so are the names of its arguments."""
    dtype: str = "float32"
    dtypes: dict[TensorName, str] = {}
    """For the arguments whose dtype is not `dtype`."""
    attrs: dict[str, JsonValue] = {}
    gradient: bool = False


class Sweep(Entry):
    sweep: str
    """A glob of catalogue ops."""
    cases: PositiveInt | None = None
    """At most this many cases of each op."""
