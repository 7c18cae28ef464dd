"""Sparse and ragged tensors."""

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops.calls import Drawn, call, fed, frozen, indices, int64, several
from opverify.pipeline.ops.op import Op

ENTRIES = [[0, 1], [0, 4], [2, 0], [2, 3], [3, 3]]  # of a 4 by 5 matrix whose second row is empty
SIZES = [4, 5]
VALUES = ("float32", "int32")
BY_SPLITS = ["ROW_SPLITS"]
BY_ROW_IDS = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]

OPS = (
    Op(
        "SparseTensorDenseMatMul",
        "a_indices a_values a_shape b",
        [
            call(ENTRIES, (5,), SIZES, (5, 7), typical=1),
            call(fed(ENTRIES), (5,), SIZES, frozen((4, 3)), adjoint_a=True, typical=2),
            call(ENTRIES, frozen((5,)), SIZES, (9, 5), adjoint_b=True, typical=3),
            call(ENTRIES, (5,), SIZES, (5, 1)),
            call(ENTRIES, (5,), fed(SIZES), frozen((5, 37))),
            call(ENTRIES, (5,), SIZES, (3, 4), adjoint_a=True, adjoint_b=True),
            call(ENTRIES, (5,), SIZES, (5, (1, 9))),
        ],
        d.WIDE_FLOATS,
        edges=(e.LARGE, e.TINY),
    ),
    Op(
        "SparseTensorDenseAdd",
        "a_indices a_values a_shape b",
        [
            call(ENTRIES, (5,), SIZES, (4, 5), typical=1),
            call(fed(ENTRIES), (5,), SIZES, frozen((4, 5)), typical=2),
            call([[1], [7], [18]], (3,), [19], (19,)),
            call([[0, 1, 2], [1, 0, 0]], frozen((2,)), [2, 3, 4], (2, 3, 4)),
        ],
        (*VALUES, "int64", "float64"),
        edges=(e.LARGE, *e.LARGE_INTEGERS),
    ),
    Op(
        "SparseFillEmptyRows",
        "indices values dense_shape default_value",
        [
            call(ENTRIES, (5,), SIZES, (), typical=1),
            call(fed(ENTRIES), (5,), [6, 5], 7, typical=2),
            call([[0, 0], [1, 2]], (2,), [2, 3], ()),
            call([[3, 1], [3, 2]], (2,), fed(SIZES), 1),
        ],
        (*VALUES, "int64", "string"),
        edges=(e.NOT_FINITE, *e.LARGE_INTEGERS),
        outputs=("output_indices", "output_values", "empty_row_indicator"),
    ),
    Op(
        "SparseReshape",
        "input_indices input_shape new_shape",
        [
            *(call(indices(7, 2, below=4), SIZES, each) for each in ([2, 10], [20], [-1], [2, 2, 5], [4, 5], [5, -1])),
            *(call(indices(7, 3, below=3), [3, 4, 5], each) for each in (fed([-1, 4]), [60, 1], [5, 4, 3])),
            call(indices((1, 9), 2, below=4), fed(SIZES), [10, 2]),
        ],
        ("int64",),
    ),
    Op(
        "RaggedRange",
        "starts limits deltas",
        [
            call(Drawn((4,), d.whole(-3, 2)), Drawn((4,), d.whole(3, 9)), 1, typical=1),
            call(9, Drawn((3,), d.whole(-3, 5)), [-1, -2, -3], Tsplits="int32", typical=2),
            call(0, Drawn((5,), d.whole(0, 6)), 1),
            call(Drawn((3,), d.whole(0, 4)), 12, [1, 2, 5]),
            call(Drawn((3,), d.whole(5, 9)), Drawn((3,), d.whole(0, 14)), fed(2), profile="boundary"),
            call(0, Drawn(((2, 6),), d.whole(1, 6)), 1),
            call(Drawn((), d.whole(-9, 0)), Drawn((), d.whole(1, 9)), 1),
        ],
        ("int32", "float32", "int64", "float64"),
    ),
    Op(
        "RaggedTensorToTensor",
        "shape values default_value row_partition_tensors",
        [
            call([-1, -1], (7,), (), several(int64([0, 3, 3, 7])), row_partition_types=BY_SPLITS, typical=1),
            call([4, 2], (7,), 0, several(int64([0, 3, 4, 7])), row_partition_types=BY_SPLITS, typical=2),
            call([3, 4], (5,), 9, several(3, [0, 0, 2, 2, 2]), row_partition_types=BY_ROW_IDS, typical=3),
        ],
        (*VALUES, "int64", "string"),
        edges=(e.NOT_FINITE, *e.LARGE_INTEGERS),
    ),
)
