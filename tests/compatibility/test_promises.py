"""A program that follows the manual of a release keeps working."""

import click
import pytest
from pydantic import Field, create_model

from opverify import plugin
from opverify.cli.main import main
from tests.compatibility.offers import SURFACES, broken, commands, promised, python
from tests.compatibility.schemas import facts_of_schema


@pytest.mark.parametrize("surface", SURFACES)
def test_nothing_that_a_release_showed_is_gone_or_needs_more(surface):
    assert promised(surface)
    assert broken(promised(surface), set(SURFACES[surface]())) == []


def test_a_promised_flag_or_name_is_missed_and_no_other(monkeypatch):
    bisect = main.commands["bisect"]
    monkeypatch.setattr(bisect, "params", [each for each in bisect.params if each.name not in ("every", "cosine")])
    monkeypatch.setattr(plugin, "__all__", [name for name in plugin.__all__ if name != "BadOutputs"])
    assert broken(promised("commands"), set(commands())) == [("opverify bisect", "--every alone")]
    assert broken(promised("python"), set(python())) == [("opverify.plugin", "BadOutputs")]


def a_command(*options):
    return set(commands(click.Command("any", params=list(options))))


def a_schema(name="Any", **fields):
    outer = create_model("Outer", inner=(create_model(name, **fields), ...))
    return set(facts_of_schema("suite", outer.model_json_schema(), is_input=True))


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
        (a_schema(seed=(int, 0)), a_schema(seed=(int, Field(0, le=9))), True),
        (a_schema(seed=(int, 0)), a_schema(seed=(int, 0), more=(int, Field(0, le=9))), False),
        (a_schema(seed=(int, ...)), a_schema(seed=(int | str, 0), more=(int, 0)), False),
        (a_schema(seed=(int, 0)), a_schema("Renamed", seed=(int, 0)), False),
    ],
)
def test_a_break_is_told_from_an_addition(before, after, is_broken):
    assert bool(broken(before, after)) == is_broken
