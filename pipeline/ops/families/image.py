"""Resizing, colour, patches and boxes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Drawn, Operand, call, fed, followed_by, frozen, indices
from opverify.pipeline.ops.families.convolution import sliding, window
from opverify.pipeline.ops.fitting import along
from opverify.pipeline.ops.op import Op, without_cases
from opverify.pipeline.spec.data import DataSpec

Setting = tuple[Operand, ...]  # of a suppression: the first few of SETTINGS

SETTINGS = ("max_output_size", "iou_threshold", "score_threshold", "soft_nms_sigma")
SIZES: tuple[tuple[Shape, Operand], ...] = (
    ((2, 5, 4, 2), [7, 11]),
    ((1, 9, 11, 5), [4, 3]),
    ((1, 3, 5, 1), [5, 9]),  # with corners aligned, every other sample falls midway between two pixels
    ((1, 8, 6, 4), [4, 3]),
    ((1, 4, 5, 2), [1, 7]),
    ((1, 1, 1, 3), [3, 2]),
)
SAMPLINGS: dict[int, dict[str, Any]] = {1: {"half_pixel_centers": True}, 2: {}, 3: {"align_corners": True}}
PIXELS = d.Domain(signed=DataSpec(integers=(0, 127)), unsigned=DataSpec(integers=(0, 255)))
COLOURS = (call((2, 5, 7, 3), typical=1), call((4, 9, 3), typical=2), call((1, 1, 19, 3), typical=3))
MORE_COLOURS = (call((1, 8, 8, 3)), call((2, 2, 3, 2, 3)), call(((1, 3), (2, 9), (2, 9), 3)))
GREYS_AND_PRIMARIES = e.one_of(0, 0.5, 1)
CORNERS = DataSpec(uniform=(0, 1), sorted=True)  # ascending, y1, x1, y2, x2 make a box that is not flipped
BOXES = d.Domain(CORNERS, CORNERS, CORNERS)  # they are floats, whatever the image's dtype
# No long sum, but a coordinate near 200 is rounded 200 times as coarsely as a weight near 1.
INTERPOLATES = k.Kind(lambda inputs, output, attrs: 64.0 * int(max(inputs[0].shape[1:3])) ** 2)


def resize(name: str, kind: k.Kind) -> Op:
    calls = [call((1, 4, 5, 3), [8, 10], typical=number, **sampling) for number, sampling in SAMPLINGS.items()]
    calls += [call(*size, **sampling) for size in SIZES for sampling in SAMPLINGS.values()]
    calls += [call((1, 4, 5, 3), size, half_pixel_centers=True) for size in ([4, 5], fed([6, 7]))]
    dtypes, edges = (*d.FLOATS, "uint8", "int32"), (e.LARGE, e.RARE_NAN)
    op = Op(name, "images size", calls, dtypes, PIXELS, edges, True, edges_on_every_typical_call=True, kind=kind)
    return replace(op, open_sizes=[o.BUT_CHANNELS, o.BATCH.on(1)])


def resize_back(name: str, argument: str, of_the_image: Callable[[Shape], Operand], kind: k.Kind) -> Op:
    calls = [
        call((image[0], height, width, image[3]), of_the_image(image), **sampling)
        for image, _ in SIZES[:2]
        for height, width in ((7, 11), (4, 3))
        for sampling in SAMPLINGS.values()
    ]
    return Op(name, f"grads {argument}", calls, d.FLOAT32, kind=kind, chains=False)


def suppression(name: str, *more: Setting, usual: Setting, strict: Setting, pads: bool = False) -> Op:
    attrs: dict[str, Any] = {"pad_to_max_output_size": True} if pads else {}
    calls = [call((19, 4), (19,), *setting) for setting in (usual, strict, *more)]
    calls += [call((9, 4), (9,), *usual, **attrs)] if pads else []
    calls += [call((2, 4), (2,), *strict)]
    calls += [call((count, 4), (count,), *strict) for count in (5, 37, 130)]
    calls += [call(((20, 60), 4), ((20, 60),), *strict), call(frozen((19, 4)), (19,), *strict)]
    # TensorFlow does not say what it pads with, and these have enough boxes to need no padding.
    calls += [call((67, 4), (67,), *usual, **attrs)]
    calls += [call(Drawn((67, 4), d.UNIT), (67,), *usual, **attrs)]  # any two opposite corners make a box
    arguments = " ".join(("boxes", "scores", *SETTINGS[: len(usual)]))
    return Op(name, arguments, calls, d.FLOAT32, {"boxes": BOXES, "scores": d.UNIT}, kind=k.JUMPS)


def patches(image: Shape, size: Shape, strides: Shape, rates: Shape, padding: str, typical: int = 0) -> Call:
    return sliding(image, ksizes=window(*size), strides=strides, rates=window(*rates), padding=padding, typical=typical)


def adjustment(name: str, argument: str, amounts: dict[int, Operand]) -> Op:
    calls = [followed_by(each, amounts[each.typical]) for each in COLOURS]
    calls += [followed_by(each, amounts[number]) for each in MORE_COLOURS for number in (1, 3)]
    return Op(name, f"images {argument}", calls, d.FLOAT32, d.UNIT, (GREYS_AND_PRIMARIES.on("images"),))


OPS = (
    resize("ResizeBilinear", kind=INTERPOLATES),
    resize("ResizeNearestNeighbor", kind=k.MOVES),
    resize("ResizeBicubic", kind=INTERPOLATES),
    Op(
        "CropAndResize",
        "image boxes box_ind crop_size",
        [
            call((2, 7, 9, 3), (4, 4), indices(4, below=2), [3, 5], typical=1),
            call((1, 6, 6, 2), frozen((2, 4)), [0, 0], [4, 4], method="nearest", typical=2),
            call((2, 5, 8, 1), (3, 4), [1, 0, 1], [1, 1], typical=3),
            call((3, 9, 5, 17), frozen((5, 4)), [2, 0, 1, 1, 2], [7, 1]),
            call((1, 4, 4, 3), [[0.0, 0.0, 1.0, 1.0]], [0], [7, 10]),
            call((1, 6, 7, 2), [[0.4, 0.3, 0.4, 0.3]], [0], [2, 2], profile="boundary"),  # a point
            call((1, 6, 7, 2), [[0.9, 0.8, 0.1, 0.2]], [0], [3, 4]),  # flipped
            call((1, 6, 7, 2), [[-0.3, 0.1, 0.8, 1.4]], [0], [5, 5], extrapolation_value=7.0, profile="boundary"),
        ],
        ("float32", "uint8"),
        {"image": PIXELS, "boxes": BOXES},
        fitting=along("box_ind", "image"),
        kind=INTERPOLATES,
        open_sizes=[o.BUT_CHANNELS.growing().in_("image").on(1)],
    ),
    Op(
        "ExtractImagePatches",
        "images",
        [
            patches((1, 6, 7, 3), (3, 3), (2, 2), (1, 1), "SAME", typical=1),
            patches((2, 6, 4, 2), (2, 2), (2, 2), (1, 1), "VALID", typical=2),
            patches((1, 7, 8, 2), (2, 3), (1, 2), (2, 1), "VALID", typical=3),
            patches((1, 7, 7, 1), (3, 2), (1, 1), (2, 3), "SAME"),
        ],
        d.MOVABLE_NUMBERS,
        edges=(e.RARE_NAN,),
        kind=k.MOVES,
        open_sizes=o.windows(),
    ),
    Op("RGBToHSV", "images", COLOURS + MORE_COLOURS, d.WIDE_FLOATS, d.UNIT, (GREYS_AND_PRIMARIES,), True),
    Op(
        "HSVToRGB",
        "images",
        (*COLOURS, *MORE_COLOURS, call((3,)), call((37, 3))),
        d.WIDE_FLOATS,
        d.UNIT,
        (GREYS_AND_PRIMARIES,),
    ),
    adjustment("AdjustContrastv2", "contrast_factor", {1: 2.0, 2: (), 3: -0.5}),
    adjustment("AdjustHue", "delta", {1: 0.2, 2: (), 3: -0.7}),
    adjustment("AdjustSaturation", "scale", {1: 0.5, 2: (), 3: 3.0}),
    Op(
        "CombinedNonMaxSuppression",
        "boxes scores max_output_size_per_class max_total_size iou_threshold score_threshold",
        [
            call((2, 19, 1, 4), (2, 19, 3), 4, 9, 0.5, 0.2),
            call((1, 9, 2, 4), (1, 9, 2), 3, 8, 0.2, 0.0, pad_per_class=True),
            call((1, 19, 1, 4), (1, 19, 1), 9, 9, 0.3, 0.6, clip_boxes=False),
            *(call((batch, 37, 1, 4), (batch, 37, classes), 3, 6, 0.4, 0.1) for batch in (1, 3) for classes in (2, 9)),
            call((1, 19, 3, 4), (1, 19, 3), 1, 3, 0.5, 0.0),
            call((2, 19, 1, 4), (2, 19, 3), fed(4), fed(9), fed(0.5), fed(0.2)),
            call(((1, 3), 19, 1, 4), ((1, 3), 19, 2), 4, 6, 0.5, 0.1),
        ],
        d.FLOAT32,
        {"boxes": BOXES, "scores": d.UNIT},
        kind=k.JUMPS,
    ),
    suppression("NonMaxSuppressionV2", (fed(8), fed(0.3)), usual=(5, 0.5), strict=(19, 0.1)),
    suppression("NonMaxSuppressionV3", (fed(8), fed(0.3), fed(0.2)), usual=(5, 0.5, 0.0), strict=(19, 0.1, 0.4)),
    suppression("NonMaxSuppressionV4", usual=(12, 0.5, 0.0), strict=(19, 0.1, 0.4), pads=True),
    suppression(
        "NonMaxSuppressionV5", (8, 1.0, 0.2, 0.5), usual=(12, 0.5, 0.0, 0.0), strict=(19, 0.1, 0.4, 0.0), pads=True
    ),
    Op(
        "ResizeArea",
        "images size",
        [call(*size, **sampling) for size in SIZES for sampling in (SAMPLINGS[2], SAMPLINGS[3])],
        d.FLOAT32,
        kind=INTERPOLATES,
    ),
    resize_back("ResizeBilinearGrad", "original_image", frozen, INTERPOLATES),
    resize_back("ResizeNearestNeighborGrad", "size", lambda image: list(image[1:3]), k.AVERAGES),
    Op(
        "ExtractVolumePatches",
        "input",
        [
            sliding((1, 4, 5, 6, 2), ksizes=window(2, 2, 2), strides=(2, 2, 2), padding="VALID", typical=1),
            sliding((2, 3, 4, 5, 1), ksizes=window(3, 2, 3), strides=(1, 2, 1), typical=2),
            sliding((1, 5, 5, 5, 3), ksizes=window(1, 3, 1), strides=(2, 1, 3), typical=3),
        ],
        d.MOVABLE[:4],
        kind=k.MOVES,
    ),
    *without_cases("NonMaxSuppression", k.JUMPS),
)
