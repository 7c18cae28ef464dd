"""A program that was written against a release keeps working."""

import click
import pytest
from pydantic import create_model

from tests.compatibility.offers import SURFACES, broken, commands, promised
from tests.compatibility.schemas import facts_of_schema


@pytest.mark.parametrize("surface", SURFACES)
def test_nothing_that_was_offered_is_gone_or_demands_more(surface):
    assert promised(surface)
    assert broken(promised(surface), set(SURFACES[surface]())) == []


@pytest.mark.parametrize("surface", SURFACES)
def test_what_is_new_is_written_down(surface):
    new = set(SURFACES[surface]()) - promised(surface)
    assert not new, "If these are meant to stay for good, run: python -m tests.compatibility.offers"


def a_command(*options):
    return set(commands(click.Command("any", params=list(options))))


def a_schema(**fields):
    return set(facts_of_schema("suite", create_model("Any", **fields).model_json_schema(), is_input=True))


SEED = click.Option(["--seed"], default=0)


@pytest.mark.parametrize(
    ("before", "after", "is_broken"),
    [
        (a_command(SEED), a_command(), True),
        (a_command(SEED), a_command(click.Option(["--seed"], default=1)), True),
        (a_command(SEED), a_command(SEED, click.Option(["--more"], required=True)), True),
        (a_command(SEED), a_command(SEED, click.Option(["--more"])), False),
        (a_schema(seed=(int, 0)), a_schema(), True),
        (a_schema(seed=(int | str, 0)), a_schema(seed=(int, 0)), True),
        (a_schema(seed=(int, 0)), a_schema(seed=(int, 0), more=(int, ...)), True),
        (a_schema(seed=(int, ...)), a_schema(seed=(int | str, 0), more=(int, 0)), False),
    ],
)
def test_a_break_is_told_from_an_addition(before, after, is_broken):
    assert bool(broken(before, after)) == is_broken
