"""Recurrent cells, and decoding what they give."""

from typing import Any

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops.calls import Call, Drawn, Operand, call, frozen
from opverify.pipeline.ops.op import Op

CELL_WEIGHTS = dict.fromkeys(("w", "w_ru", "w_c"), d.WEIGHTS)
LSTM_STATE = "cs_prev h_prev w wci wcf wco b"
LSTM_SETTINGS: tuple[tuple[tuple[int, int, int], dict[str, Any]], ...] = (
    ((2, 5, 3), {"cell_clip": -1.0}),  # no clipping
    ((2, 3, 4), {}),
    ((1, 4, 9), {"forget_bias": 0.0, "cell_clip": 0.5}),
    ((3, 2, 4), {"use_peephole": True}),
)


def lstm(batch: int, inputs: int, units: int, *, steps: int | None = None, **attrs: Any) -> Call:
    weights = map(frozen, ((inputs + units, 4 * units), (units,), (units,), (units,), (4 * units,)))
    state: tuple[Operand, ...] = ((batch, units), (batch, units), *weights)
    return call(steps, (steps, batch, inputs), *state, **attrs) if steps else call((batch, inputs), *state, **attrs)


def gru(batch: int, inputs: int, units: int) -> Call:
    shapes = ((inputs + units, 2 * units), (inputs + units, units), (2 * units,), (units,))
    return call((batch, inputs), (batch, units), *map(frozen, shapes))


# The cells' other outputs are gates, which only TensorFlow's own backward ops read.
OPS = (
    Op(
        "LSTMBlockCell",
        f"x {LSTM_STATE}",
        [lstm(*sizes, **attrs) for sizes, attrs in LSTM_SETTINGS],
        d.FLOAT32,
        CELL_WEIGHTS,
        outputs=("cs", "h"),
    ),
    Op(
        "BlockLSTM",
        f"seq_len_max x {LSTM_STATE}",
        [lstm(*sizes, steps=4, **attrs) for sizes, attrs in LSTM_SETTINGS],
        d.FLOAT32,
        CELL_WEIGHTS,
        outputs=("h",),
    ),
    Op(
        "GRUBlockCell",
        "x h_prev w_ru w_c b_ru b_c",
        [gru(2, 5, 3), gru(1, 4, 9), gru(3, 19, 4), gru(1, 1, 1)],
        d.FLOAT32,
        CELL_WEIGHTS,
        outputs=("h",),
    ),
    Op(
        "CTCGreedyDecoder",
        "inputs sequence_length",
        [
            call((9, 2, 5), [9, 9]),
            call((12, 3, 3), Drawn((3,), d.whole(6, 12).signed), merge_repeated=True),
            call((9, 2, 4), [7, 9], merge_repeated=True, blank_index=0),
            call((19, 1, 2), [19]),
            call((7, 3, 37), [7, 1, 4], merge_repeated=True),
        ],
        d.FLOAT32,
        kind=k.JUMPS,
    ),
)
