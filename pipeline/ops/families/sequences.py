"""Recurrent cells, and decoding what they give."""

from functools import partial
from typing import Any

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops.calls import Call, Drawn, Operand, call, fed, frozen
from opverify.pipeline.ops.op import Op

CELL_WEIGHTS = dict.fromkeys(("w", "w_ru", "w_c"), d.WEIGHTS)
GRU_SIZES = (
    (2, 5, 3),
    (1, 4, 9),
    (3, 19, 4),
    (1, 1, 1),
    (4, 16, 16),
    (5, 37, 2),
    (1, 8, 8),
    (2, 2, 33),
    (9, 3, 5),
    (1, 67, 1),
)
LSTM_STATE = "cs_prev h_prev w wci wcf wco b"


def lstm(batch: int, inputs: int, units: int, steps: int | None, **attrs: Any) -> Call:
    weights = map(frozen, ((inputs + units, 4 * units), (units,), (units,), (units,), (4 * units,)))
    state: tuple[Operand, ...] = ((batch, units), (batch, units), *weights)
    return call(steps, (steps, batch, inputs), *state, **attrs) if steps else call((batch, inputs), *state, **attrs)


def lstm_calls(steps: int | None = None) -> list[Call]:
    return [
        lstm(2, 5, 3, steps, cell_clip=-1.0),  # no clipping
        lstm(2, 3, 4, steps),
        lstm(1, 4, 9, steps, forget_bias=0.0, cell_clip=0.5),
        lstm(3, 2, 4, steps, use_peephole=True),
        lstm(1, 1, 1, steps),
        lstm(4, 19, 16, steps),
        lstm(5, 37, 2, steps, forget_bias=-1.0),
        lstm(1, 8, 8, steps, use_peephole=True, cell_clip=0.25),
        lstm(2, 2, 33, steps, forget_bias=0.0, cell_clip=-1.0),
        lstm(9, 3, 5, steps, forget_bias=4.0, cell_clip=1.0),
    ]


def gru(batch: int, inputs: int, units: int) -> Call:
    shapes = ((inputs + units, 2 * units), (inputs + units, units), (2 * units,), (units,))
    return call((batch, inputs), (batch, units), *map(frozen, shapes))


# A cell's other outputs are gates, which only TensorFlow's own backward ops read.
cell = partial(Op, dtypes=d.FLOAT32, domain=CELL_WEIGHTS, outputs=("h",))

OPS = (
    cell("LSTMBlockCell", f"x {LSTM_STATE}", lstm_calls(), outputs=("cs", "h"), checks_matrices=False),
    cell("BlockLSTM", f"seq_len_max x {LSTM_STATE}", lstm_calls(steps=4)),
    cell("GRUBlockCell", "x h_prev w_ru w_c b_ru b_c", [gru(*sizes) for sizes in GRU_SIZES]),
    Op(
        "CTCGreedyDecoder",
        "inputs sequence_length",
        [
            call((9, 2, 5), [9, 9]),
            call((12, 3, 3), Drawn((3,), d.whole(6, 12).signed), merge_repeated=True),
            call((9, 2, 4), [7, 9], merge_repeated=True, blank_index=0),
            call((19, 1, 2), [19]),
            call((7, 3, 37), [7, 1, 4], merge_repeated=True),
            call((9, 2, 5), fed([9, 4])),
            call((12, 1, 4), [12], blank_index=1),
            call((67, 2, 3), [67, 30], merge_repeated=True),
            call((9, 3, 5), [9, 0, 9], profile="boundary"),
            call(((9, 27), 2, 5), [9, 6]),
        ],
        d.FLOAT32,
        kind=k.JUMPS,
    ),
)
