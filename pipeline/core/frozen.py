"""A frozen graph as plain data, so that it can travel to processes that have no front end."""

from dataclasses import dataclass, replace
from typing import Self

from opverify.pipeline.core.tensors import Shape

WEIGHTS_FILE = "model.onnx.data"


@dataclass(frozen=True)
class Port:
    """An input or output of a graph."""

    name: str  # the model's own name for it, which users see
    tensor: str  # its name in the graph, as "node:index"
    dtype: str
    shape: Shape | None  # -1 is an unknown size and None an unknown rank
    aliases: tuple[str, ...] = ()  # the tensors that an output is a plain copy of, nearest first
    tap: str | None = None  # the node of `FrozenGraph.taps` that copies an output
    # Its number in the model, of how many: for an output that the case picks, and where inputs have an order.
    place: tuple[int, int] | None = None
    # It holds a variable that the source updates. An output of the same name has the value for the next call.
    is_state: bool = False
    symbols: tuple[str, ...] = ()  # the model's name for the size of each axis, or "". One name is one size

    @property
    def node(self) -> str:
        return self.tensor.rpartition(":")[0]

    def in_the_file(self, format: str) -> str:
        """What a converter finds it by. ONNX names tensors, and not the outputs of nodes."""
        return self.name if format == "onnx" else self.tensor

    def described(self, format: str) -> dict[str, object]:
        """As tensors.json lists it."""
        return {"name": self.name, "tensor": self.in_the_file(format), "dtype": self.dtype, "shape": self.shape}


@dataclass(frozen=True)
class Unfed:
    """An input of the source that the case does not feed: unused, cut off, made constant or left at its default."""

    port: Port
    has_values: bool = True  # the calls hold them, for a file that takes it


@dataclass(frozen=True)
class FrozenGraph:
    """What a converter gets: no variables, nothing unused, and fixed input shapes unless its target takes open ones."""

    data: bytes  # serialised in its `format`: TensorFlow's is a GraphDef. A large one may be a view of a file
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: int = 0
    draws: tuple[int, ...] = ()  # the places, among all the draws of the case, of those that are this graph's
    draws_in_all: int = 0
    op_libraries: tuple[str, ...] = ()  # of custom ops, which must be loaded before the graph is read
    # More nodes, to append to `data` for a converter that keeps only the tensors that nothing reads.
    taps: bytes = b""
    signature: str | None = None  # of the SavedModel that it came from
    one_of_several: bool = False  # the case has other signatures too
    stateful: bool = False  # the source updates variables that are not among these ports
    unfed: tuple[Unfed, ...] = ()  # only where a target has a file that the user converted
    after_parser: str = ""  # the flags that cut its parser of serialised records off, if it has one
    format: str = "tensorflow"  # the front end that made it
    has_functions: bool = False  # of a GraphDef: the bodies of its branches and loops
    fake_quantised: bool = False  # it rounds weights or activations to ranges that it was trained with
    wide: tuple[str, ...] = ()  # the nodes that a narrow conversion is to leave in float32
    # To find those in a converted file: each node that the inputs reach, with its results and the nodes that it reads.
    wiring: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...] = ()
    weights: bytes = b""  # ONNX's external data, where `data` would be more than a protocol buffer can hold

    @property
    def has_open_sizes(self) -> bool:
        return any(-1 in (port.shape or ()) for port in self.inputs)

    @property
    def files(self) -> dict[str, bytes]:
        """As a converter takes it."""
        apart = {WEIGHTS_FILE: self.weights} if self.weights else {}
        return {"model.onnx" if self.format == "onnx" else "model.pb": self.data, **apart}

    def with_state_inside(self) -> Self:
        """As it looks to a model that keeps its variables to itself."""
        inputs, outputs = (tuple(port for port in ports if not port.is_state) for ports in (self.inputs, self.outputs))
        had_state = (inputs, outputs) != (self.inputs, self.outputs)
        return replace(self, inputs=inputs, outputs=outputs, stateful=self.stateful or had_state)
