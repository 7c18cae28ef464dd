"""Flags that several commands share."""

import getpass
from pathlib import Path

import click

from opverify.cli.sections import F, section
from opverify.cli.targets_file import targets_file_option

PATH = click.Path(path_type=Path)
_OUTPUT_FILE = click.Path(dir_okay=False, allow_dash=True)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name; the store then asks for an author
        return ""


author_option = click.option("--author", metavar="NAME", default=user_name, help="By default your user name.")
json_option = click.option("--json", "json_file", type=_OUTPUT_FILE, help="Write JSON to FILE; - prints it.")
csv_option = click.option("--csv", "csv_file", type=_OUTPUT_FILE, help="Write CSV to FILE; - prints it.")
suite_option = click.option("--suite", type=PATH, metavar="FILE", help="The suite file that has the case.")
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="For generated data; by default the suite's, or 0."
)

# These are named after their keys in a suite.
model_options = section(
    "Inputs and outputs of a model (a flag that names a tensor can be repeated)",
    click.option("--input-shape", "input_shapes", multiple=True, metavar="NAME:SIZES", help="Such as x:1,224,224,3."),
    click.option("--inputs", type=PATH, help="A tensor file, a folder of samples or pictures, or an MNN test folder."),
    click.option("--expected", type=PATH, help="Outputs for --inputs, which must agree with the reference's."),
    click.option("--labels", type=PATH, help="The right answers for --inputs, to measure accuracy or PSNR with."),
    click.option("--classes", type=PATH, help="The names of the classes in their order, if --labels has names."),
    click.option("--value", "values", multiple=True, metavar="NAME=VALUE", help="Fill an input with a value."),
    click.option(
        "--data",
        multiple=True,
        metavar="NAME=KIND:ARGS",
        help="Such as x=uniform:0,1, ids=integers:0,99 or image=images:photos,scale=1/255.",
    ),
    click.option("--constant", "constants", multiple=True, metavar="NAME", help="Freeze an input into the graph."),
    click.option("--output", "outputs", multiple=True, metavar="NAME", help="Any tensor; by default the model's own."),
    click.option("--steps", type=int, metavar="N", help="Calls in a row, with the state that each leaves to the next."),
    click.option(
        "--carry",
        multiple=True,
        metavar="OUTPUT=INPUT",
        help="From each step to the next; * is any text.",
    ),
    click.option("--rows", multiple=True, metavar="OUTPUTS:HOW", help="Such as boxes,scores:unordered or y:mask=ids."),
    click.option("--signature", metavar="NAME", help="Of a SavedModel; '*' is all of them, in one result."),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Of a SavedModel; repeatable."),
    click.option("--trust-code", is_flag=True, help="Run the Python in a Keras file, as in a Lambda layer."),
    click.option(
        "--custom-layers", type=PATH, multiple=True, metavar="FILE", help="Python that defines its layers; repeatable."
    ),
)
name_option = click.option("--name", metavar="NAME", help="What a model's case is called; by default its file name.")
onnx_option = click.option("--onnx", is_flag=True, help="The ONNX standard's ops, whose names begin with onnx::.")
draws_option = click.option(
    "--draws", type=int, metavar="N", help="Sets of generated inputs for each size.  [default: 3]"
)
timeout_option = click.option(
    "--timeout", type=float, metavar="SECONDS", help="For a conversion, for loading, and for each call.  [default: 120]"
)
case_options = section("Options", name_option, draws_option, timeout_option)

tolerance_options = section(
    "A tolerance rule, which replaces the error budget",
    click.option("--atol", type=float, help="Accept this absolute error."),
    click.option("--rtol", type=float, help="Accept this relative error."),
    click.option("--budget", type=float, help="Accept this multiple of the error budget."),
    click.option("--cosine", type=float, help="Accept this cosine similarity or more."),
    click.option("--outliers", type=float, help="Accept this share of wrong elements."),
    click.option("--of-largest", type=float, help="Accept this share of the largest value, as MNN does with 0.01."),
)
loss_options = section(
    "Limits on what rounding costs over all samples; the first four replace the default ones",
    click.option("--min-snr", type=float, metavar="DB", help="The least signal-to-noise ratio."),
    click.option("--min-agreement", type=float, metavar="SHARE", help="The least top-1 agreement with the source."),
    click.option("--max-accuracy-drop", type=float, metavar="SHARE", help="With labels; 0.01 is one point."),
    click.option("--max-psnr-drop", type=float, metavar="DB", help="With labels."),
    click.option("--max-clipped", type=float, metavar="SHARE", help="Of any one layer's values; 0.01 is 1%."),
    click.option("--max-layer-share", type=float, metavar="SHARE", help="Of the loss, that any one layer causes."),
)

run_options = section(
    "Options",
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="SPEC",
        help="Such as mnn or litert:precision=float16; repeatable. By default every installed runtime.",
    ),
    targets_file_option,
    seed_option,
    click.option("--timing", is_flag=True, help="Also time conversion, loading and execution."),
)

report_options = section(
    "Reports and exit status",
    click.option("--json", "json_file", type=_OUTPUT_FILE, help="Write the JSON report; - prints it."),
    click.option("--junit", "junit_file", type=_OUTPUT_FILE, help="Write a JUnit report."),
    click.option("--html", "html_file", type=_OUTPUT_FILE, help="Write a self-contained HTML report."),
    click.option("--markdown", "markdown_file", type=_OUTPUT_FILE, help="Write what broke and what was mended."),
    click.option(
        "--fail-on",
        type=click.Choice(["finding", "regression"], case_sensitive=False),
        default="finding",
        show_default=True,
        help="With regression, only what got worse since earlier runs fails, and so does having none.",
    ),
    click.option(
        "--start-history",
        is_flag=True,
        help="With --fail-on regression: take what has no history as the starting point. Give it once.",
    ),
)

diagnosis_options = section(
    "Diagnosis",
    click.option("--diagnose", is_flag=True, help="Name the nodes behind each finding, and write reproducers."),
    click.option("--layers", is_flag=True, help="List each layer's error, alone and accumulated, and its time."),
    click.option("--diagnose-seconds", type=float, metavar="N", help="Time limit for each result.  [default: 600]"),
    click.option("--reproducers", type=PATH, metavar="FOLDER", help="By default reproducers/ in OPVERIFY_HOME."),
    click.option("--fix", type=PATH, metavar="FOLDER", help="Search for a conversion that is right, and put it here."),
    click.option("--fix-seconds", type=float, metavar="N", help="Time limit of each search.  [default: 600]"),
)

lab_options = section(
    "In a lab",
    click.option("--server", metavar="URL", help="Have this lab do the work; it needs OPVERIFY_TOKEN."),
    click.option("--device", metavar="NAME", help="Execute on this device worker, or on `any`."),
    click.option("--label", metavar="LABEL", help="Execute on a worker with this label."),
    click.option(
        "--priority",
        type=click.Choice(["interactive", "background"], case_sensitive=False),
        help="Other runs overtake a background run. By default, one of over 1,000 results is one.",
    ),
)


def verifying_options(command: F) -> F:
    """Those that `check`, `run`, `sweep` and `explore` share."""
    return run_options(report_options(diagnosis_options(tolerance_options(loss_options(lab_options(command))))))
