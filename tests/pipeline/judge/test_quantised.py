"""A quantised output is judged by its rows and channels too, however its samples are divided into draws."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import Judge
from opverify.pipeline.judge.standing import overall


def stepped(values):
    step = (max(values.max(), 0) - min(values.min(), 0)) / 255
    return np.rint(values / step) * step


@pytest.fixture(params=["one batch", "a draw for each row"])
def judged(request):
    def judge(expected, actual):
        together = Judge(lambda _: None)
        for rows in [slice(None)] if request.param == "one batch" else ([row] for row in range(len(expected))):
            ours, theirs = (np.float32(each[rows]) for each in (expected, actual))
            together.add([Expectation("y", ours, "int8")], {"y": theirs})
        return overall(together.draws())

    return judge


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


HONEST = {
    "features": ((200, 96), lambda logits: logits),
    "one number": ((500, 1), lambda logits: logits),
    "two classes": ((500, 2), lambda logits: softmax(logits * 4, -1)),
    "a thousand classes": ((100, 1000), lambda logits: softmax(logits * 4, -1)),
    "one picture's classes": ((1, 1000), lambda logits: softmax(logits * 4, -1)),
    "rare labels": ((200, 20), lambda logits: expit(logits * 3 - 4)),
    "sparse features": ((30, 512), lambda logits: np.maximum(logits + np.linspace(-4, 1, 512), 0)),
    "one sparse vector": ((1, 512), lambda logits: np.maximum(logits - 0.5, 0)),
    "tokens": ((8, 20, 32), lambda logits: logits),
    "a mask": ((4, 24, 24, 3), lambda logits: softmax(logits * 4, -1)),
    "features of many sizes": ((50, 64), lambda logits: logits * np.geomspace(1e-3, 1, 64)),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_rounding_passes(judged, rng, kind):
    shape, head = HONEST[kind]
    logits, noise = rng.normal(size=(2, *shape))
    assert judged(head(logits), stepped(head(logits + noise * 0.04)))[0] == "pass"


@pytest.mark.parametrize(
    ("shape", "place", "factor", "verdict", "named"),
    [
        ((200, 96), np.s_[:, 17], 0, "mismatch", "channel 17"),
        ((200, 96), np.s_[:, 17], 0.6, "imprecise", "channel 17"),
        ((3, 500), np.s_[:, 499], 0, "mismatch", "channel 499"),
        ((2, 12, 12, 64), np.s_[..., 63], 0, "mismatch", "channel 63"),
        ((2, 80, 80, 3), np.s_[:, 79], 0, "mismatch", "position 79 of axis 1"),
        ((200, 32), np.s_[40], -1, "mismatch", "signal-to-noise ratio is -6"),
        ((8, 50, 32), np.s_[3, 7], 0, "mismatch", " 7]"),
    ],
)
def test_one_ruined_slice_is_a_finding_that_names_it(judged, rng, shape, place, factor, verdict, named):
    values = rng.normal(size=shape)
    actual = stepped(values)
    actual[place] *= factor
    found, message = judged(values, actual)
    assert (found, named in message) == (verdict, True)


def test_a_dead_channel_of_probabilities_is_a_finding(judged, rng):
    scores = expit(rng.normal(size=(100, 80)) - 2)
    assert judged(scores, stepped(scores) * (np.arange(80) != 5))[0] == "mismatch"


@pytest.mark.parametrize("classes", [2, 10, 30_000])
@pytest.mark.parametrize("head", [lambda logits: softmax(logits, -1), lambda logits: logits + 50])
def test_a_sure_class_that_flips_is_a_finding(judged, rng, classes, head):
    logits = rng.normal(size=(200 if classes < 100 else 4, classes))
    logits[np.arange(len(logits)), rng.integers(classes, size=len(logits))] += 14
    scores = head(logits)
    actual = stepped(scores)
    best, worst = scores[1].argmax(), scores[1].argmin()
    actual[1, [best, worst]] = actual[1, [worst, best]]
    assert judged(scores, actual)[0].is_finding


@pytest.mark.parametrize("layout", [lambda rows: rows, lambda rows: rows[None], lambda rows: rows.T[None]])
@pytest.mark.parametrize("bias", [0, -5])
def test_scores_that_drown_beside_their_boxes_are_imprecise(judged, rng, layout, bias):
    boxes, scores = expit(rng.normal(size=(64, 4))) * 640, expit(rng.normal(size=(64, 20)) * 2 + bias)
    joined = layout(np.hstack([boxes, scores]))
    verdict, message = judged(joined, stepped(joined))
    assert (verdict, "share the output" in message) == ("imprecise", True)
    assert judged(layout(boxes), stepped(layout(boxes)))[0] == "pass"


@pytest.mark.parametrize("loudness", [[1000], [60], np.geomspace(1, 300, 10)])
def test_quiet_rows_that_a_loud_one_ruins_are_imprecise(judged, rng, loudness):
    rows = rng.normal(size=(40, 32))
    rows[: len(loudness)] *= np.reshape(loudness, (-1, 1))
    assert judged(rows, stepped(rows))[0] == "imprecise"
