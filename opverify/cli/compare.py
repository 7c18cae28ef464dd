"""`opverify compare`."""

from pathlib import Path
from typing import Any

import click

from opverify.cli.options import PATH, REPORT, tolerance_options


@click.command()
@click.argument("expected", type=PATH)
@click.argument("actual", type=PATH)
@click.option("--dtype", help="Of raw and text files, when the other side does not tell.")
@click.option("--shape", metavar="SIZES", help="Likewise.")
@click.option("--precision", default="float32", show_default=True, help="What ACTUAL was computed in.")
@click.option("--json", "json_file", type=REPORT, help="Write the JSON report; - prints it.")
@tolerance_options
def compare(
    expected: Path,
    actual: Path,
    dtype: str | None,
    shape: str | None,
    precision: str,
    json_file: Path | None,
    **flags: Any,
) -> None:
    """Compare two tensor files or folders.

    With no graph there is no error budget, so a fixed tolerance for each dtype judges. To get the budget, use
    `check MODEL --inputs FILE --target recorded:outputs=ACTUAL`.
    """
    from opverify.cli.flags import tolerance_rules
    from opverify.cli.running import refuse_unwritable, write_report
    from opverify.pipeline.comparing import compare_tensors, read_pair
    from opverify.pipeline.errors import InvalidInput
    from opverify.pipeline.report.exit_status import exit_status
    from opverify.pipeline.report.json_report import report_json
    from opverify.pipeline.report.terminal import new_console, print_comparisons
    from opverify.pipeline.spec.shapes import parse_shape

    if json_file:
        refuse_unwritable(json_file)
    try:
        sizes = None if shape is None else tuple(size if isinstance(size, int) else -1 for size in parse_shape(shape))
    except ValueError as error:
        raise InvalidInput(f"--shape is wrong: {error}.") from None
    pair = read_pair(expected, actual, dtype, sizes)
    result = compare_tensors(
        *pair, precision=precision, rules=tolerance_rules(flags), names=(str(expected), str(actual))
    )
    if json_file:
        write_report(json_file, report_json([result]))
    print_comparisons(new_console(stderr=json_file == Path("-")), result)
    click.get_current_context().exit(exit_status([result], ()))
