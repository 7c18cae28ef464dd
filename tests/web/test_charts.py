import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opverify.pipeline.spec.verdicts import Verdict
from opverify.web.charts import Reading, chart_of
from opverify.web.formatting import percent


def readings(values, **columns):
    return [
        Reading(
            number + 1, datetime(2026, 1, 1, tzinfo=UTC), value, **{key: each[number] for key, each in columns.items()}
        )
        for number, value in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("scale", "values", "levels", "heights"),
    [
        ("linear", [1, 3.5], ["0", "1", "2", "3", "4"], [75, 12.5]),
        ("log", [0.5, 1000], ["0.1", "1", "10", "100", "1,000"], [82.53, 0]),
        ("log", [0, 10, 1000], ["≤1", "10", "100", "1,000"], [100, 66.67, 0]),
        ("percent", [0.85, 1], ["85%", "90%", "95%", "100%"], [100, 0]),
    ],
)
def test_values_stand_between_round_levels(scale, values, levels, heights):
    chart = chart_of("", readings(values), scale=scale)
    assert ([each.text for each in chart.levels], [dot.y for dot in chart.dots]) == (levels, heights)


@given(st.lists(st.floats(min_value=0) | st.none() | st.just(math.nan)), st.sampled_from(["linear", "log"]))
def test_a_larger_value_is_never_lower_nor_outside_the_plot(values, scale):
    dots = sorted(chart_of("", readings(values), scale=scale).dots, key=lambda dot: dot.reading.value)
    heights = [100, *(dot.y for dot in dots), 0]
    assert heights == sorted(heights, reverse=True)


def test_a_new_version_is_marked_between_two_runs_and_an_unknown_one_is_no_change():
    chart = chart_of("", readings([1] * 5, version=["1", None, "1", "2", "3"]))
    assert [(each.x, each.before, each.after, each.has_room) for each in chart.changes] == [
        (60, "1", "2", False),
        (80, "2", "3", True),
    ]


def test_a_failure_without_a_figure_still_shows():
    verdicts = [Verdict.PASS, Verdict.CRASH]
    for values in ([1, None], [None, None]):
        assert [dot.reading.verdict for dot in chart_of("", readings(values, verdict=verdicts)).dots] == verdicts
    assert not chart_of("", readings([None])).dots


def test_a_pass_rate_is_never_rounded_to_all_or_none():
    assert list(map(percent, (0, 0.00001, 0.5, 0.99999, 1))) == ["0%", "0.1%", "50.0%", "99.9%", "100%"]
