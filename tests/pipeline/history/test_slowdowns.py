"""A short form of benchmarks/slowdowns.py."""

import pytest

from benchmarks.slowdowns import NOISES, false_alarm_share, share_caught_in_two_nights

SERIES = 200


@pytest.mark.parametrize("noise", ["5%", "3%, with busy nights"])
def test_a_hundred_nights_of_noise_trouble_at_most_one_series_in_a_hundred(noise):
    assert false_alarm_share(NOISES[noise], SERIES) <= 0.01


@pytest.mark.parametrize(("noise", "least"), [("3%", 1), ("3%, with busy nights", 0.99), ("5%", 0.95)])
def test_a_step_of_thirty_percent_is_caught_within_two_nights(noise, least):
    assert share_caught_in_two_nights(NOISES[noise], SERIES) >= least
