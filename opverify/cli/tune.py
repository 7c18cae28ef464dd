"""`opverify tune`."""

import itertools
import math
from pathlib import Path
from typing import Any

import click

from opverify.cli.options import case_options, json_option, model_options, seed_option, tolerance_options
from opverify.cli.printing import print_table, say
from opverify.cli.sections import SectionedCommand
from opverify.cli.targets_file import targets_file_option
from opverify.cli.writing import check_output_files, write_json
from opverify.pipeline.core.errors import InvalidInput

_MOST_COMBINATIONS = 1000


@click.command(cls=SectionedCommand)
@click.argument("case", metavar="MODEL")
@click.option("--target", required=True, metavar="SPEC", help="Options in it are kept in every combination.")
@click.option("--option", "options", multiple=True, required=True, metavar="KEY=A,B", help="Values to try; repeatable.")
@model_options
@case_options
@seed_option
@tolerance_options
@json_option
@targets_file_option
def tune(case: str, target: str, options: tuple[str, ...], json_file: str | None, **flags: Any) -> None:
    """Find a target's fastest options that pass.

    Every combination is verified and timed. MODEL may also be the name of a catalogue case.
    The exit status is 0 if some combination passes.
    """
    from opverify.cli.running import verified
    from opverify.cli.selection import single_suite
    from opverify.pipeline.report.exit_status import exit_status

    check_output_files()
    suite = single_suite(case, flags).model_copy(update={"timing": True})
    plan, spooled, _ = verified(suite, Path(), {**flags, "targets": _combinations(target, options)})
    results = list(spooled)
    timed = {result.target: result.timing for result in results if result.timing}
    results.sort(
        key=lambda each: (each.verdict != "pass", timed[each.target].median_ms if each.target in timed else math.inf)
    )
    fastest = results[0].target if results[0].verdict == "pass" and results[0].timing else None
    if json_file:
        write_json(json_file, {"fastest": fastest, "results": [each.model_dump(mode="json") for each in results]})
    rows = [
        (
            each.target,
            each.verdict,
            f"{t.median_ms:.3g} ± {t.spread_ms:.2g}" if (t := each.timing) else "",
            each.message,
        )
        for each in results
    ]
    print_table(("Target", "Verdict", "Run, ms", "Detail"), rows)
    say(f"\nFastest that passes: {fastest}" if fastest else "\nNo combination passes.")
    click.get_current_context().exit(0 if fastest else exit_status(results, plan.named_targets) or 3)


def _combinations(target: str, options: tuple[str, ...]) -> list[str]:
    choices = []
    for option in options:
        key, _, values = option.partition("=")
        if not key.strip() or not values.strip(" ,"):
            raise InvalidInput(f'Cannot read --option "{option}". Write it as, for example, --option threads=1,2')
        choices.append([f"{key.strip()}={value.strip()}" for value in values.split(",") if value.strip()])
    if (count := math.prod(map(len, choices))) > _MOST_COMBINATIONS:
        raise InvalidInput(f"The options make {count:,} combinations, and the limit is {_MOST_COMBINATIONS:,}.")
    return [target + ("," if ":" in target else ":") + ",".join(chosen) for chosen in itertools.product(*choices)]
