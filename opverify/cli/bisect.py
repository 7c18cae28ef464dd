"""`opverify bisect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opverify.cli.options import case_options, json_option, model_options, seed_option, suite_option, tolerance_options
from opverify.cli.printing import print_table, say
from opverify.cli.sections import SectionedCommand
from opverify.cli.targets_file import targets_file_option
from opverify.cli.writing import check_output_files, write_json
from opverify.pipeline.core.errors import InvalidInput, Unavailable

if TYPE_CHECKING:
    from opverify.pipeline.diagnose.bisect import Bisection
    from opverify.pipeline.spec.results import Result


@click.command(cls=SectionedCommand)
@click.argument("case", metavar="MODEL")
@click.option("--target", required=True, metavar="SPEC", help="A runtime and its options, without a version.")
@click.option("--versions", required=True, multiple=True, metavar="A,B,...", help="Releases, in any order.")
@click.option("--every", is_flag=True, help="Try every version, also when there are more than eight.")
@suite_option
@model_options
@case_options
@seed_option
@tolerance_options
@targets_file_option
@json_option
def bisect(case: str, target: str, suite: Path | None, json_file: str | None, **flags: Any) -> None:
    """Find the releases at which the verdict changes.

    MODEL may also be the name of a catalogue case, or with --suite the name of a case in it. Old releases stay out of
    the history. The exit status is 0 if two versions or more could be compared.
    """
    from opverify.cli.flags import tolerance_rules
    from opverify.cli.selection import single_job
    from opverify.cli.service import interrupt_on_signals
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.diagnose import bisect as search
    from opverify.pipeline.run.plan import beside, read_target
    from opverify.pipeline.run.verify import Verifier
    from opverify.pipeline.store.database import open_store
    from opverify.pipeline.store.rules import active_rules

    check_output_files()
    name, colon, options = target.partition(":")
    if "@" in name:
        raise InvalidInput(f'Leave the version out of "{target}"; --versions gives them.')
    versions = search.in_order(",".join(flags["versions"]).split(","))
    specs = {each: read_target(f"{name}@{each}{colon}{options}", beside(Path())) for each in versions}
    job, settings = single_job(case, suite, flags), read_settings()
    with open_store(settings) as store:
        rules = (*tolerance_rules(flags), *job.tolerances, *active_rules(store))
    interrupt_on_signals()
    with Verifier(settings, slots=1) as verifier:

        def verify(version: str) -> "Result":
            click.echo(f"Trying {name} {version}", err=True)
            (result,) = verifier.verify([job.model_copy(update={"targets": (specs[version],), "tolerances": rules})])
            return result

        found = search.bisect(versions, verify, flags["every"])
    _report(found, versions, json_file)
    if len(found.results) < 2:
        raise Unavailable("Fewer than two of the versions could be tried.")


def _report(found: "Bisection", versions: list[str], json_file: str | None) -> None:
    results = found.results
    changes = [
        {"before": old, "after": new, "from": results[old].verdict, "to": results[new].verdict}
        for old, new in found.changes
    ]
    if json_file:
        skipped = [{"version": version, "message": cause} for version, cause in found.skipped.items()]
        tried = [{"version": version, **result.model_dump(mode="json")} for version, result in results.items()]
        write_json(json_file, {"changes": changes, "skipped": skipped, "results": tried})
    rows = {version: (result.verdict.value, result.message) for version, result in results.items()}
    rows |= {version: ("skipped", cause) for version, cause in found.skipped.items()}
    print_table(("Version", "Verdict", "Detail"), ((each, *rows.get(each, ("not tried", ""))) for each in versions))
    for change in changes:
        say("It changes from {from} to {to} between {before} and {after}.".format_map(change))
    if not changes and len(results) > 1:
        say("The verdict does not change.")
