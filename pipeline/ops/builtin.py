"""The suites that `opverify run` knows by name."""

from opverify.pipeline.core.errors import NotFound, suggest
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.index import OPS
from opverify.pipeline.ops.layers import layer_cases
from opverify.pipeline.spec.op_cases import STANDARD, OpCase, Sweep, is_of_the_standard
from opverify.pipeline.spec.suites import Suite

BUILTIN_SUITES = {
    "smoke": "One ordinary case of each op that most models need; under a minute",
    "nightly": "The whole catalogue, the layers, and the smallest case of each fault that random graphs have found",
    "layers": "The convolution, depthwise, pooling, dense and softmax layers of MobileNets and ResNets",
    "onnx": "The ONNX standard's own cases of its ops",
}

EVERYDAY_OPS = (
    *("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Pow", "Abs", "Exp", "Log", "Rsqrt", "Floor", "Cast"),
    *("Relu", "Relu6", "LeakyRelu", "Sigmoid", "Tanh", "Softmax", "Greater", "SelectV2"),
    *("Sum", "Mean", "Max", "ArgMax", "TopKV2", "MatMul", "BatchMatMulV2", "BiasAdd"),
    *("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "AvgPool", "MaxPool", "FusedBatchNormV3"),
    *("Reshape", "Transpose", "ConcatV2", "Split", "StridedSlice", "Pad", "Tile", "GatherV2", "ResizeBilinear"),
    *("ConvBatchNormActivation", "Dense", "LayerNorm", "Gelu", "Attention"),
)


def catalogue_case(name: str) -> OpCase | None:
    op = OPS.get(name.partition("/")[0])
    return next((case for case in cases_of(op) if case.name == name), None) if op else None


def builtin_entry(name: str) -> OpCase | Sweep | None:
    """What stands in a suite for the one case of the built-in suites that has this name."""
    if is_of_the_standard(name) or catalogue_case(name):
        return Sweep(sweep=name)
    return next((case for case in layer_cases() if case.name == name), None)


def builtin_suite(name: str) -> Suite | None:
    """In any letter case."""
    name = name.casefold()
    cases: list[OpCase | Sweep]
    if name == "smoke":
        cases = [Sweep(sweep=op, cases=1) for op in EVERYDAY_OPS]
    elif name == "nightly":
        cases = [Sweep(sweep="*"), *layer_cases()]
    elif name == "layers":
        cases = [*layer_cases()]
    elif name == "onnx":
        cases = [Sweep(sweep=f"{STANDARD}*")]
    else:
        return None
    return Suite(name=name, cases=tuple(cases))


def find_builtin_suite(name: str) -> Suite:
    if (suite := builtin_suite(name)) is None:
        raise NotFound(f'There is no built-in suite "{name}". {suggest(name, BUILTIN_SUITES)}')
    return suite
