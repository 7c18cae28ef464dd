"""What is computed exactly gets no noise, and a budget that is wide all the same passes nothing."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.verifying import normal, through_half, write_graph

MASK = np.float32([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [1, 1, 0, 0, 0, 0]])
BIASES = {
    "one less": lambda mask, large: (1 - mask) * large,
    "less one": lambda mask, large: (mask - 1) * -large,
    "expanded": lambda mask, large: mask * -large + large,
    "from ids": lambda mask, large: (1 - tf.cast(tf.not_equal(mask, 0), tf.float32)) * large,
    "two masks": lambda mask, large: (1 - mask * tf.minimum(mask, tf.ones([3, 6]))) * large,
    "outer product": lambda mask, large: (1 - tf.matmul(tf.ones([3, 1, 1]), mask[:, None])[:, 0]) * large,
    "einsum": lambda mask, large: (1 - tf.einsum("ab,b->ab", mask, tf.ones(6))) * large,
    "halved": lambda mask, large: (1 - (mask + mask) / 2) * large,
    "by position": lambda mask, large: (
        (1 - tf.cast(tf.range(6.0) < tf.reduce_sum(mask, 1)[:, None], "float32")) * large
    ),
    "beside inexact values": lambda mask, large: (1 - tf.concat([mask, tf.exp(mask)], 1))[:, :6] * large,
}


@pytest.mark.parametrize("large", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("form", BIASES)
def test_a_mask_does_not_widen_the_budget(subject, form, large):
    x = normal(3, 6)
    masked = subject(lambda x, mask: tf.nn.softmax(x * 1.1 + BIASES[form](mask, large)), x=x, mask=MASK)
    right = np.exp(x.astype(np.float64) * np.float32(1.1)) * MASK
    right /= right.sum(axis=1, keepdims=True)
    assert masked.verdict(right) == "pass"
    assert masked.verdict(right * (1 + 1e-4)) == "imprecise"
    assert masked.verdict(tf.nn.softmax(x * 1.1)) == "mismatch"


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float16-weights"])
def test_a_mask_is_exact_at_every_precision(subject, precision):
    x = normal(3, 6)
    masked = subject(lambda x, mask: tf.nn.softmax(x + (1 - mask) * -1e4), precision, x=x, mask=MASK)
    assert (masked.verdict(masked.expected), masked.verdict(masked.expected * 1.2)) == ("pass", "mismatch")


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16-weights"])
@pytest.mark.parametrize(
    "masked", [lambda x, mask: x + (1 - mask) * -1e9, lambda x, mask: tf.where(mask > 0, x, tf.fill([8, 90], -1e9))]
)
def test_rows_in_which_every_score_is_masked_are_compared_too(subject, masked, precision):
    x, mask = normal(8, 90), np.float32(np.arange(8) < 2)[:, None].repeat(90, axis=1)
    attention = subject(lambda x, mask: tf.nn.softmax(masked(x * 1.1, mask)), precision, x=x, mask=mask)
    assert attention.verdict(attention.expected) == "pass"
    assert attention.verdict(attention.expected * (1.1 - mask / 10)).is_finding


def test_whole_numbers_stay_exact_through_a_large_offset(subject):
    x = normal(50, scale=20).round()
    shifted = subject(lambda x: (x + 1e6) - 1e6, x=x)
    assert (shifted.verdict(x), shifted.verdict(x + 0.001).is_finding) == ("pass", True)


@pytest.mark.parametrize("target", ["litert", "openvino"])
def test_a_converter_may_fold_the_mean_of_an_input_into_the_next_bias(verify_case, tmp_path, target):
    model = write_graph(tmp_path / "years.pb", lambda x: ((x - 2000) / 7.3) @ normal(32, 8), x=(50, 32))
    case = {"name": "years", "model": model, "data": {"x": {"integers": [1980, 2020]}}}
    assert verify_case(case, target)[0].verdict == "pass"


def test_a_long_sum_of_exact_terms_is_not_exact(subject):
    x = np.float32([[1e8, 1, -1e8, 0], [1, 2, 3, 4.5], [5, 6, 7, 8.5]])
    total = subject(lambda x: tf.reduce_sum(x, 1), x=x)
    assert not any(total.verdict([first, 10.5, 26.5]).is_finding for first in (0, 1))


def test_exact_operands_still_round_inside_the_next_op(subject):
    x = normal(50, 400).round(0) / 4 + 100
    x[:, 200:] *= -1
    total = subject(lambda x: tf.reduce_sum(tf.concat([x * 2, x * 1.1], 0), 1), x=x / np.float32(3))
    terms = np.concatenate([x / np.float32(3) * 2, x / np.float32(3) * np.float32(1.1)])
    assert total.verdict(np.cumsum(terms, 1, dtype=np.float32)[:, -1]) == "pass"


class TestWideBudgets:
    def test_one_that_would_excuse_any_fault_is_inconclusive_even_for_the_same_values(self, subject):
        drowned = subject(lambda x: (x + 2e5) - 2e5, x=normal(200))
        judged = drowned.judge(drowned.expected)
        assert (judged.verdict, "too wide" in judged.message) == ("inconclusive", True)
        assert not any("smaller faults pass" in note for note in drowned.prepared.notes)

    def test_a_large_error_that_only_its_width_excuses_is_no_pass(self, subject):
        x = np.sign(normal(200)) + normal(200, scale=0.1, seed=1)
        blurred = subject(lambda x: (x + 3e4) - 3e4, x=x)
        widest = np.arange(200) == blurred.expectation.budget.own.argmax()
        assert [blurred.verdict(x + widest * off) for off in (0.1, 0.23, 5)] == ["pass", "inconclusive", "imprecise"]

    @pytest.mark.parametrize("size", [60, 3000])
    def test_nor_is_one_in_the_few_places_where_it_is_wide(self, subject, size):
        x, offset = normal(size) / 10 + 1, np.float32(np.arange(size) == 7) * 1e7
        partly = subject(lambda x: (x * 1.1 + offset) - offset, x=x)
        assert (partly.verdict(x * 1.1), partly.verdict(x * 1.1 * (offset == 0))) == ("pass", "inconclusive")


class TestFloat16Weights:
    def test_they_admit_their_own_rounding_in_any_or_all_layers(self, subject):
        x, first, bias, second = normal(64, 32), normal(32, 32, seed=1) / 5, normal(32, seed=2), normal(32, 9, seed=3)

        def network(x, stored=lambda each: each, stored_bias=lambda each: each):
            return tf.nn.softmax(tf.tanh(x @ stored(first) + stored_bias(bias)) @ stored(second))

        judged = subject(network, "float16-weights", x=x)
        ways = [(through_half, through_half), (through_half,), ()]
        assert [judged.verdict(network(x, *way)) for way in ways] == ["pass"] * 3
        assert judged.judge(judged.expected).judged_by == "float32 error budget with float16 weights"
        assert judged.verdict(network(x, lambda each: each * 1.05)) == "mismatch"

    @pytest.mark.parametrize(
        "weights", [np.eye(16, dtype=np.float32), through_half(normal(16, 16) / 4), normal(16, 16) / 4]
    )
    def test_they_do_not_excuse_float16_arithmetic(self, subject, weights):
        x = normal(32, 16)
        as_weights, as_half = (subject(lambda x: tf.tanh(x @ weights), p, x=x) for p in ("float16-weights", "float16"))
        half = through_half(np.tanh(through_half(x) @ weights))
        assert (as_weights.verdict(half), as_half.verdict(half)) == ("imprecise", "pass")

    @pytest.mark.parametrize("target", ["mnn:weights=float16", "litert:precision=float16", "openvino:weights=float16"])
    def test_real_converters_pass_whichever_way_they_round(self, verify_case, tmp_path, target):
        def network(x):
            for layer in range(6):
                x = tf.nn.relu(x @ (normal(64, 64, seed=layer) / 6) + normal(64, seed=layer) / 10)
            return tf.nn.softmax(x @ (normal(64, 10) / 4))

        model = write_graph(tmp_path / "deep.pb", network, x=(100, 64))
        (result,) = verify_case({"name": "deep", "model": model}, target)
        assert (result.verdict, result.environment.precision) == ("pass", "float16-weights")

    @pytest.mark.parametrize("op", ["Conv2D", "BiasAdd", "Selu"])
    def test_a_cases_constants_and_those_of_a_converters_formula_are_weights(self, verify_case, op):
        names = {"Conv2D": "c310ee55", "BiasAdd": "60cf523f", "Selu": "530fa626"}
        (result,) = verify_case({"sweep": f"{op}/float32-ordinary-{names[op]}"}, "litert:precision=float16")
        assert result.verdict == "pass"

    def test_what_a_converter_folds_is_rounded_after_that(self, subject):
        x, ones = normal(1, 4, 4, 8), tf.ones
        scaled = subject(lambda x: x / 3, "float16-weights", x=x)
        assert scaled.verdict(x * through_half(1 / 3)) == "pass"
        normalise = tf.compat.v1.nn.fused_batch_norm
        normalised = subject(
            lambda x: normalise(x, ones(8), ones(8), ones(8), ones(8) * 2, is_training=False)[0], "float16-weights", x=x
        )
        scale = 2.001**-0.5
        assert normalised.verdict(x * through_half(scale) + through_half(1 - scale)) == "pass"

    def test_weights_that_are_only_looked_up_or_handed_out_are_rounded_too(self, subject):
        table, ids = normal(50, 40), np.int32([3, 7, 49])
        rows = subject(lambda ids: tf.gather(table, ids), "float16-weights", ids=ids)
        assert (rows.verdict(through_half(table[ids])), rows.verdict(table[ids] * 1.005)) == ("pass", "imprecise")
        anchors = subject(lambda ids: tf.constant(table), "float16-weights", ids=ids)
        assert anchors.verdict(through_half(table)) == "pass"


class TestBetweenOutcomes:
    AT_THE_EDGE = np.log(np.float32([3, 4.5, 7]))

    @pytest.mark.parametrize(
        ("function", "outcomes", "between"),
        [
            (lambda x: tf.floor(tf.exp(x)), (2, 3), 2.5),
            (lambda x: tf.floor(tf.exp(x)) * 10 + 1, (21, 31), 25),
            (lambda x: tf.where(tf.exp(x) >= 3, 10.5, -1.5), (10.5, -1.5), 4.25),
            (lambda x: tf.where(tf.exp(x) >= 3, 10, 20), (10, 20), 15),
            (lambda x: tf.cast(tf.exp(x), tf.int32) * 4, (8, 12), 10),
            (lambda x: tf.tanh(tf.cast(tf.exp(x) >= 3, tf.float32)), (0, np.tanh(1)), 0.3),
            (lambda x: tf.math.floormod(tf.exp(x), 3.0), (1e-7, 2.9999998), 1.5),
            (lambda x: tf.sign(tf.exp(x) - 3), (-1, 0, 1), 0.5),
        ],
    )
    def test_only_the_outcomes_of_a_flip_pass(self, subject, function, outcomes, between):
        jump = subject(function, x=self.AT_THE_EDGE)
        verdicts = [jump.verdict(np.array([first, *jump.expected[1:]])) for first in (*outcomes, between)]
        assert verdicts == ["pass"] * len(outcomes) + ["mismatch"]

    @pytest.mark.parametrize(("op", "y"), [("FloorMod", 0.7), ("FloorMod", -0.7), ("Mod", 0.7), ("TruncateMod", -0.7)])
    def test_a_remainder_near_its_wrap_may_be_that_of_the_rounded_operands(self, subject, op, y):
        def remainder(x, divisor):
            return getattr(tf.raw_ops, op)(x=x, y=divisor)

        x, y = np.float32(np.arange(-20, 21)[:, None] * 0.7 + [-0.004, 0.001, 0.3]), np.float32([y])
        near = subject(remainder, "float16", x=x, divisor=y)
        assert near.verdict(remainder(through_half(x), through_half(y)).numpy()) == "pass"
        assert near.verdict(np.where(np.arange(3) == 1, near.expected / 2, near.expected)) == "mismatch"

    def test_fake_quantisation_may_round_a_near_tie_either_way_and_a_true_one_only_one(self, subject):
        near, true = np.float32([35.499994, 10.2]) * np.float32(6 / 255), np.float32([2.5, 10.25])
        quantise = tf.quantization.fake_quant_with_min_max_args
        odd, whole = subject(lambda x: quantise(x, 0, 6), x=near), subject(lambda x: quantise(x, 0, 255), x=true)
        steps = ([35, 10], [36, 10], [35, 11])
        assert [odd.verdict(np.float32(each) * 6 / 255) for each in steps] == ["pass", "pass", "mismatch"]
        assert (whole.verdict([3, 10]), whole.verdict([2, 10])) == ("pass", "mismatch")

    def test_a_short_number_between_two_steps_that_are_rounded_themselves_may_go_either_way(self, subject):
        tie = subject(lambda x: tf.quantization.fake_quant_with_min_max_args(x, 0, 6), x=np.float32([1]))
        assert [tie.verdict(np.float32([step]) * 6 / 255) for step in (42, 43, 44)] == ["pass", "pass", "mismatch"]

    def test_a_row_that_is_picked_on_a_tie_is_one_of_the_rows(self, subject):
        table = np.float32([[1.5, 10.25], [5.5, 20.25], [9.5, 40.25]])
        x = np.float32([[0.7, 0.70000005, 0.7], [0.1, 0.2, 0.9]])
        picked = subject(lambda x: tf.gather(table, tf.argmax(tf.exp(x), 1)), x=x)
        verdicts = [picked.verdict([each, table[2]]) for each in (*table[:2], table[:2].mean(axis=0))]
        assert verdicts == ["pass", "pass", "mismatch"]

    def test_one_flip_goes_through_a_sum_whole(self, subject):
        w = normal(3, 4)
        mixed = subject(lambda x: tf.floor(tf.exp(x)) @ w, x=np.log(np.float32([[3, 4.5, 7.5]])))
        verdicts = [mixed.verdict(np.float32([[first, 4, 7]]) @ w) for first in (2, 3, 2.5)]
        assert verdicts == ["pass", "pass", "mismatch"]

    def test_no_way_to_flip_many_terms_of_a_sum_is_blamed_and_a_row_without_flips_still_is(self, subject):
        w, x = normal(4, 60), np.log(np.float32([[3] * 4] * 19 + [[4.5] * 4]))
        mixed = subject(lambda x: tf.floor(tf.exp(x)) @ w, x=x)
        floors = [np.vstack([np.random.default_rng(seed).integers(2, 4, (19, 4)), [4] * 4]) for seed in range(20)]
        assert {mixed.verdict(np.float32(each) @ w) for each in floors} <= {"pass", "inconclusive"}
        assert mixed.verdict(np.float32([*floors[0][:-1], [4, 4, 4, 3]]) @ w) == "mismatch"

    def test_a_fake_quantiser_may_leave_its_rounding_of_a_zero_but_no_part_of_a_step(self, subject):
        zeros = subject(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -2, 3.1), x=np.float32([0.001, 0]))
        assert [zeros.verdict(np.float32([each, 0])) for each in (-1.2e-7, 0.002)] == ["pass", "imprecise"]

    def test_a_count_of_flips_may_be_any_whole_number_in_their_range(self, subject):
        x = np.log(np.float32([[3] * 40, [9] * 40, [1] * 40]))
        count = subject(lambda x: tf.reduce_sum(tf.cast(tf.exp(x) >= 3, tf.float32), 1), x=x)
        some = count.expected[0] + (3 if count.expected[0] < 20 else -3)
        assert (count.verdict([some, 40, 0]), count.verdict([some + 0.5, 40, 0])) == ("pass", "mismatch")
