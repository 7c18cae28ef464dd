"""Matrix products, solvers and diagonals."""

from collections.abc import Sequence
from functools import partial

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Operand, call, fed, frozen, int64, several
from opverify.pipeline.ops.op import Op, without_cases

SAME_BATCHES = (
    call((3, 5, 19), (3, 19, 7), typical=1),
    call((2, 3, 9, 5), (2, 3, 9, 4), adj_x=True, typical=2),
    call((2, 5, 9), frozen((2, 6, 9)), adj_y=True, typical=3),
    call((2, 6, 6), (2, 6, 6), adj_x=True, adj_y=True),
    call((5, 9), (9, 3)),
    call((4, 1, 33), (4, 33, 1)),
    call((2, 1, 2, 3, 4), (2, 1, 2, 4, 5)),
    call((2, 3, 0), (2, 0, 4)),
)
BROADCAST_BATCHES = (
    call((2, 1, 5, 9), (1, 3, 9, 4)),
    call((3, 5, 19), frozen((19, 7))),
    call(frozen((5, 9)), (2, 3, 9, 4)),
    call((1, 9, 5), (3, 4, 9), adj_x=True, adj_y=True),
    call(((1, 3), (1, 12), 19), frozen((19, 7))),
    call(((2, 7), 5, 9), ((1, 7), 9, 4)),
)
EQUATIONS = (
    call(several((5, 19), (19, 7)), equation="ij,jk->ik", typical=1),
    call(several((2, 5, 3, 8), (2, 6, 3, 8)), equation="bqhd,bkhd->bhqk", typical=2),
    call(several((2, 5, 9), frozen((9, 3, 4))), equation="abc,cde->abde", typical=3),
    call(several((2, 3, 4, 5), (3, 5, 2)), equation="...ij,...jk->...ik"),
    call(several((7,), (5,)), equation="i,j->ji"),
    call(several((19,), (19,)), equation="i,i->"),
    call(several((3, 4, 5), (4, 6)), equation="ijk,jl->li"),
    call(several((3, 4, 5)), equation="ijk->kij"),
    call(several((3, 4, 5)), equation="ijk->j"),
    call(several((2, 5, 5)), equation="bii->bi"),
    call(several((5, 5)), equation="ii->"),
)
SQUARES = [call((5, 5), typical=1), call((3, 2, 2), typical=2), call((2, 3, 4, 4), typical=3)]
SQUARES += [call((1, 1)), call((17, 17)), call((3, 3)), call((5, 1, 1)), call(((1, 4), 3, 3)), call((2, 1, 2, 8, 8))]
SYSTEMS = (
    call((5, 5), (5, 3), typical=1),
    call((2, 4, 4), (2, 4, 1), adjoint=True, typical=2),
    call(frozen((9, 9)), (9, 2), typical=3),
    call((2, 3, 2, 2), (2, 3, 2, 5)),
    call((1, 1), (1, 4)),
    call(((1, 4), 3, 3), ((1, 4), 3, 2)),
)
MATRICES = (call((5, 5), typical=1), call((2, 3, 7), typical=2), call((2, 3, 6, 4), typical=3), call((1, 1)))
FROM_DIAGONALS = (
    call((2, 5), 0, -1, -1, 0, typical=1),
    call((2, 4), 1, -1, -1, 9, typical=2),
    call((3,), -1, 4, 6, 2, typical=3),
    call((2, 1, 4), [0, 0], 4, 5, 0),
)
OF_DIAGONALS = (call((2, 5, 5), 0, 0, typical=1), call((3, 4, 6), 2, 0, typical=2), call((6, 4), -1, 0, typical=3))
INTO_DIAGONALS = (
    call((2, 5, 5), (2, 5), 0, typical=1),
    call((3, 4, 6), (3, 4), 1, typical=2),
    call((6, 4), frozen((3,)), -3, typical=3),
)
# The sizes that are summed over can be open only where no constant fixes them.
OPEN_FACTORS = (o.ALL.on(1, 2), o.BUT_CHANNELS.on(3))
DECOMPOSITION = k.Kind(vectors_up_to_sign=True)


def product(
    name: str,
    arguments: str,
    calls: Sequence[Call],
    dtypes: Sequence[str],
    kind: k.Kind = k.PRODUCT,
    open_sizes: Sequence[o.Opening] = (),
) -> Op:
    edges = (*e.LARGE_FACTORS, e.LARGE, e.TINY, *e.RARE_SPECIALS)
    return Op(name, arguments, calls, dtypes, edges=edges, gradient=True, kind=kind, open_sizes=open_sizes)


def aligned(*operands: Operand) -> list[Call]:
    return [call(*operands, align=align) for align in ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")]


def copying(name: str, arguments: str, *calls: Call, open_sizes: Sequence[o.Opening] = ()) -> Op:
    edges = (e.RARE_INFINITIES,)
    return Op(name, arguments, calls, d.MOVABLE[:4], edges=edges, gradient=True, kind=k.MOVES, open_sizes=open_sizes)


solver = partial(Op, dtypes=d.WIDE_FLOATS, domain=d.INVERTIBLE, gradient=True)
# The signs of eigenvectors and singular vectors are arbitrary, so only the values are taken.
decomposition = partial(Op, dtypes=d.WIDE_FLOATS, kind=DECOMPOSITION)

OPS = (
    product(
        "MatMul",
        "a b",
        [
            call((5, 19), (19, 7), typical=1),
            call((9, 5), (9, 13), transpose_a=True, typical=2),
            call((3, 37), frozen((6, 37)), transpose_b=True, typical=3),
            call((6, 6), (6, 6), transpose_a=True, transpose_b=True),
            call((4, 17), frozen((17, 9))),
            call((17, 4), frozen((17, 9)), transpose_a=True),
            call(frozen((4, 17)), (17, 9)),
            call((1, 67), frozen((67, 10))),
            call((9, 33), (33, 1)),
            call((7, 1), (1, 5)),
            call((33, 65), (65, 35)),
            call((2, 2051), frozen((2051, 3))),
            call((3, 0), (0, 4)),
            call((0, 3), (3, 4)),
        ],
        d.REAL + d.BFLOAT + d.COMPLEX,
        open_sizes=OPEN_FACTORS,
    ),
    product("BatchMatMul", "x y", SAME_BATCHES, d.FLOATS),
    product("BatchMatMulV2", "x y", SAME_BATCHES + BROADCAST_BATCHES, d.REAL + d.COMPLEX, open_sizes=[o.ALL.on(1, 2)]),
    product(
        "BatchMatMulV3",
        "x y",
        [
            call((3, 5, 19), (3, 19, 7), Tout="float32", typical=1),
            call((2, 1, 9, 5), (3, 9, 4), Tout="float32", adj_x=True, typical=2),
            call((2, 5, 9), frozen((6, 9)), Tout="float32", adj_y=True, typical=3),
            call((3, 5, 19), (3, 19, 7), dtype="int8", Tout="int32"),
            call((3, 5, 19), (3, 19, 7), dtype="int32", Tout="int32"),
        ],
        d.FLOAT32,
    ),
    product(
        "Einsum",
        "inputs",
        EQUATIONS,
        d.REAL,
        k.Kind(k.by_equation, exact_on_whole_numbers=True),
        open_sizes=OPEN_FACTORS,
    ),
    Op(
        "Cross",
        "a b",
        [call((5, 3), (5, 3), typical=1), call((2, 4, 3), frozen((2, 4, 3)), typical=2), call((3,), (3,), typical=3)],
        d.REAL,
        gradient=True,
    ),
    solver("Cholesky", "input", SQUARES, domain=d.POSITIVE_DEFINITE),
    solver("MatrixInverse", "input", (*SQUARES, call((4, 4), adjoint=True))),
    solver("MatrixDeterminant", "input", SQUARES),
    solver("LogMatrixDeterminant", "input", SQUARES, gradient=False),
    solver("MatrixSolve", "matrix rhs", SYSTEMS, domain={"matrix": d.INVERTIBLE}),
    solver(
        "MatrixTriangularSolve",
        "matrix rhs",
        (*SYSTEMS, call((5, 5), (2, 5, 3), lower=False), call((5, 5), (5, 3), lower=False, adjoint=True)),
        domain={"matrix": d.STRONG_DIAGONAL},
    ),
    decomposition(
        "SelfAdjointEigV2",
        "input",
        (*SQUARES, call((4, 4), compute_v=False)),
        domain=d.POSITIVE_DEFINITE,
        outputs=("e",),
    ),
    decomposition(
        "Svd",
        "input",
        [
            call((5, 5), compute_uv=False, typical=1),
            call((2, 3, 7), typical=2),
            call((6, 4), full_matrices=True, typical=3),
            *map(call, ((3, 2, 2), (2, 3, 4, 4), (1, 1), (17, 17), (9, 1), ((1, 4), 3, 5))),
        ],
        outputs=("s",),
    ),
    copying(
        "MatrixBandPart",
        "input num_lower num_upper",
        call((5, 5), -1, 0, typical=1),
        call((2, 4, 7), 1, 2, typical=2),
        call((2, 3, 6, 4), 0, -1, typical=3),
        call((5, 5), 0, 0),
        call((4, 6), int64(2), int64(0)),
        call((4, 4), -1, -1),
        call((5, 6), fed(1), fed(0)),
        open_sizes=[o.ALL.on(1), o.ALL.growing().on(2)],
    ),
    copying("Diag", "diagonal", call((7,), typical=1), call((2, 3), typical=2), call((19,), typical=3)),
    copying("DiagPart", "input", call((7, 7), typical=1), call((2, 3, 2, 3), typical=2), call((19, 19), typical=3)),
    copying(
        "MatrixDiag",
        "diagonal",
        call((7,), typical=1),
        call((2, 5), typical=2),
        call((2, 3, 4), typical=3),
        open_sizes=[o.ALL.on(2)],
    ),
    copying("MatrixDiagPart", "input", *MATRICES),
    copying(
        "MatrixSetDiag",
        "input diagonal",
        call((5, 5), (5,), typical=1),
        call((2, 3, 7), (2, 3), typical=2),
        call((6, 4), frozen((4,)), typical=3),
    ),
    copying("MatrixDiagV2", "diagonal k num_rows num_cols padding_value", *FROM_DIAGONALS),
    copying(
        "MatrixDiagV3",
        "diagonal k num_rows num_cols padding_value",
        *FROM_DIAGONALS,
        *aligned((2, 3, 4), [-1, 1], -1, -1, 7),
    ),
    copying("MatrixDiagPartV2", "input k padding_value", *OF_DIAGONALS, call((2, 4, 5), [-1, 2], 9)),
    copying("MatrixDiagPartV3", "input k padding_value", *OF_DIAGONALS, *aligned((2, 4, 5), [-1, 2], 9)),
    copying("MatrixSetDiagV2", "input diagonal k", *INTO_DIAGONALS, call((2, 4, 4), (2, 3, 4), [-1, 1])),
    copying("MatrixSetDiagV3", "input diagonal k", *INTO_DIAGONALS, *aligned((2, 4, 4), (2, 3, 4), [-1, 1])),
    *without_cases("Eig", DECOMPOSITION),
)
