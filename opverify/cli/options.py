"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from opverify.cli.targets_file import targets_file_option

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
REPORT = click.Path(dir_okay=False, allow_dash=True, path_type=Path)


def _all(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# Each is named after its key in a suite.
model_options = _all(
    click.option("--input-shape", "input_shapes", multiple=True, metavar="NAME:SIZES", help="Such as x:1,224,224,3."),
    click.option("--value", "values", multiple=True, metavar="NAME=VALUE", help="Fill an input with a value."),
    click.option("--data", multiple=True, metavar="NAME=KIND:ARGS", help="Such as x=uniform:0,1 or ids=integers:0,99."),
    click.option("--constant", "constants", multiple=True, metavar="NAME", help="Freeze an input into the graph."),
    click.option("--output", "outputs", multiple=True, metavar="NAME", help="Any tensor; by default the model's own."),
    click.option("--inputs", type=PATH, help="Real data: a tensor file, a folder of samples or an MNN test folder."),
    click.option("--expected", type=PATH, help="Outputs for --inputs, which must agree with TensorFlow's."),
    click.option("--signature", help="Of a SavedModel."),
    click.option("--tag", "tags", multiple=True, help="Of a SavedModel."),
    click.option("--name", help="What the case is called; by default the model's file name."),
    click.option("--draws", type=int, help="Sets of generated inputs for each size.  [default: 3]"),
    click.option("--timeout", type=float, help="Seconds, for each of convert and execute.  [default: 120]"),
)

tolerance_options = _all(
    click.option("--atol", type=float, help="Accept this absolute error instead of the budget."),
    click.option("--rtol", type=float, help="Accept this relative error instead of the budget."),
    click.option("--budget", type=float, help="Accept this multiple of the budget."),
    click.option("--cosine", type=float, help="Accept this cosine similarity or more."),
    click.option("--outliers", type=float, help="Accept this share of wrong elements."),
    click.option("--of-largest", type=float, help="Accept this share of the largest value, as MNN does with 0.01."),
)

seed_option = click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="For generated data.")

lab_options = _all(
    click.option("--server", metavar="URL", help="Have this lab do the work; it needs OPVERIFY_TOKEN."),
    click.option("--device", metavar="NAME", help="With --server: execute on this device, or on `any`."),
    click.option("--label", help="With --server: execute on a worker with this label."),
    click.option(
        "--priority",
        type=click.Choice(["interactive", "background"], case_sensitive=False),
        help="With --server: background lets other runs overtake it.",
    ),
)

run_options = _all(
    click.option("--target", "targets", multiple=True, metavar="SPEC", help="By default every installed runtime."),
    targets_file_option,
    seed_option,
    click.option("--timing", is_flag=True, help="Also time conversion, loading and execution."),
    click.option("--diagnose", is_flag=True, help="Name the nodes behind each finding, and write reproducers."),
    click.option("--layers", is_flag=True, help="List each layer's error, alone and accumulated, and its time."),
    click.option("--diagnose-seconds", type=float, metavar="N", help="Time budget for each result.  [default: 600]"),
    click.option("--reproducers", type=PATH, metavar="FOLDER", help="By default reproducers/ in OPVERIFY_HOME."),
    click.option(
        "--fail-on",
        type=click.Choice(["finding", "regression"], case_sensitive=False),
        default="finding",
        help="With regression, findings that were always there do not give exit status 1.",
    ),
    click.option("--json", "json_file", type=REPORT, help="Write the JSON report; - prints it."),
    click.option("--junit", "junit_file", type=REPORT, help="Write a JUnit report."),
    click.option("--html", "html_file", type=REPORT, help="Write a self-contained HTML report."),
    tolerance_options,
    lab_options,
)
