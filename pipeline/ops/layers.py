"""The layers of the MobileNet and ResNet families, at the sizes that a 224 by 224 image gives them."""

from collections.abc import Iterator, Mapping

from pydantic import JsonValue

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import OpCase

# Output channels and stride of each separable convolution that has a shape of its own.
_MOBILENET_V1 = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1), (1024, 2), (1024, 1))
# Expanded channels, output channels, kernel and stride of each inverted residual block, likewise.
_MOBILENET_V2 = (
    *((32, 16, 3, 1), (96, 24, 3, 2), (144, 24, 3, 1), (144, 32, 3, 2), (192, 32, 3, 1), (192, 64, 3, 2)),
    *((384, 64, 3, 1), (384, 96, 3, 1), (576, 96, 3, 1), (576, 160, 3, 2), (960, 160, 3, 1), (960, 320, 3, 1)),
)
_MOBILENET_V3_SMALL = (
    *((16, 16, 3, 2), (72, 24, 3, 2), (88, 24, 3, 1), (96, 40, 5, 2), (240, 40, 5, 1), (120, 48, 5, 1)),
    *((144, 48, 5, 1), (288, 96, 5, 2), (576, 96, 5, 1)),
)
_RESNET_STAGES = ((56, 64), (28, 128), (14, 256), (7, 512))  # side and width
_CLASSES = 1000


def layer_cases() -> list[OpCase]:
    """A layer that several networks share comes once."""
    networks = (
        _mobilenet_v1(),
        _inverted_residuals(_MOBILENET_V2, stem=32, features=1280),
        _inverted_residuals(_MOBILENET_V3_SMALL, stem=16, features=576),
        _resnets(),
    )
    return list({case.name: case for network in networks for case in network}.values())


def _mobilenet_v1() -> Iterator[OpCase]:
    side, channels = 112, 32
    yield _convolution(224, 3, channels, 3, 2)
    for width, stride in _MOBILENET_V1:
        yield _depthwise(side, channels, 3, stride)
        side //= stride
        yield _convolution(side, channels, width)
        channels = width
    yield from _head(channels)


def _inverted_residuals(blocks: tuple[tuple[int, int, int, int], ...], stem: int, features: int) -> Iterator[OpCase]:
    side, channels = 112, stem
    yield _convolution(224, 3, stem, 3, 2)
    for expanded, width, kernel, stride in blocks:
        if expanded != channels:
            yield _convolution(side, channels, expanded)
        yield _depthwise(side, expanded, kernel, stride)
        side //= stride
        yield _convolution(side, expanded, width)
        channels = width
    yield _convolution(side, channels, features)
    yield from _head(features)


def _resnets() -> Iterator[OpCase]:
    """The basic blocks of ResNet-18 and -34, and the bottlenecks of ResNet-50 and deeper."""
    yield _convolution(224, 3, 64, 7, 2)
    yield _pool("MaxPool", "input", 112, 64, 3, 2, "SAME")
    yield _convolution(56, 64, 64)
    for side, width in _RESNET_STAGES:
        yield _convolution(side, width, width, 3)
        yield _convolution(side, width, 4 * width)
        yield _convolution(side, 4 * width, width)
    for side, width in _RESNET_STAGES[:-1]:
        yield _convolution(side, width, 2 * width, 3, 2)
        yield _convolution(side, width, 2 * width, 1, 2)
        yield _convolution(side, 4 * width, 2 * width, 1, 2)
        yield _convolution(side, 4 * width, 8 * width, 1, 2)
    yield from _head(512)
    yield from _head(2048)


def _head(features: int) -> Iterator[OpCase]:
    yield _pool("AvgPool", "value", 7, features, 7, 1, "VALID")
    yield _layer("Mean", f"7x7x{features}", {"input": (1, 7, 7, features)}, values={"axis": [1, 2]})
    shapes = {"a": (1, features), "b": (features, _CLASSES)}
    yield _layer("MatMul", f"{features}-to{_CLASSES}", shapes, **_weights("b", features))
    yield _layer("Softmax", str(_CLASSES), {"logits": (1, _CLASSES)})


def _convolution(side: int, channels: int, width: int, kernel: int = 1, stride: int = 1) -> OpCase:
    return _layer(
        "Conv2D",
        f"{side}x{side}x{channels}-k{kernel}-s{stride}-to{width}",
        {"input": (1, side, side, channels), "filter": (kernel, kernel, channels, width)},
        attrs=_sliding(stride, "SAME"),
        **_weights("filter", kernel * kernel * channels),
    )


def _depthwise(side: int, channels: int, kernel: int, stride: int) -> OpCase:
    return _layer(
        "DepthwiseConv2dNative",
        f"{side}x{side}x{channels}-k{kernel}-s{stride}",
        {"input": (1, side, side, channels), "filter": (kernel, kernel, channels, 1)},
        attrs=_sliding(stride, "SAME"),
        **_weights("filter", kernel * kernel),
    )


def _pool(op: str, argument: str, side: int, channels: int, kernel: int, stride: int, padding: str) -> OpCase:
    attrs = _sliding(stride, padding) | {"ksize": [1, kernel, kernel, 1]}
    return _layer(
        op, f"{side}x{side}x{channels}-k{kernel}-s{stride}", {argument: (1, side, side, channels)}, attrs=attrs
    )


def _sliding(stride: int, padding: str) -> dict[str, JsonValue]:
    return {"strides": [1, stride, stride, 1], "padding": padding}


def _weights(argument: str, terms: int) -> dict[str, object]:
    """Scaled as trained weights are, so that outputs are about as large as inputs."""
    return {"constants": [argument], "data": {argument: DataSpec(normal=(0, round(terms**-0.5, 4)))}}


def _layer(op: str, sizes: str, shapes: Mapping[str, Shape], **more: object) -> OpCase:
    # One draw of tensors this large already holds thousands of outputs.
    return OpCase.model_validate({"name": f"{op}-{sizes}", "op": op, "input_shapes": shapes, "draws": 1, **more})
