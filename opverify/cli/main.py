"""The `opverify` command. Commands import what is heavy when they run, so that --help is quick."""

import atexit
import gc
from typing import Any

import click

from opverify.cli.baseline import baseline
from opverify.cli.bisect import bisect
from opverify.cli.bundle import bundle
from opverify.cli.check import check
from opverify.cli.compare import compare
from opverify.cli.control import cancel, retry
from opverify.cli.diff import diff
from opverify.cli.digest import digest
from opverify.cli.explore import explore
from opverify.cli.export import export
from opverify.cli.faults import faults
from opverify.cli.inspect import inspect
from opverify.cli.installing import show_installations
from opverify.cli.ops import ops
from opverify.cli.regressions import regressions
from opverify.cli.rules import rules
from opverify.cli.run import run
from opverify.cli.runs import runs
from opverify.cli.schedule import schedule
from opverify.cli.schema import schema
from opverify.cli.serve import serve
from opverify.cli.sweep import sweep
from opverify.cli.targets import targets
from opverify.cli.token import token
from opverify.cli.tune import tune
from opverify.cli.upkeep import backup, migrate, prune, restore
from opverify.cli.user import user
from opverify.cli.worker import worker
from opverify.cli.workers import workers
from opverify.pipeline.core.errors import InvalidInput, OpverifyError

SECTIONS = {
    "Verify": (check, run, sweep, explore, compare, bisect, tune, bundle),
    "Look things up": (inspect, export, ops, targets, schema),
    "History": (runs, diff, regressions, faults, baseline, rules, digest),
    "Lab": (serve, worker, workers, schedule, cancel, retry, user, token),
    "Upkeep": (migrate, prune, backup, restore),
}
_COMMANDS = [command for commands in SECTIONS.values() for command in commands]
_OBJECTS_BETWEEN_COLLECTIONS = 400_000  # more than the imports make: collecting was a fifth of a short command's time


class _Opverify(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{each.name:{width}}", each.get_short_help_str(64)) for each in commands])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        is_a_guess = cmd_name == "verify" or "." in cmd_name or "/" in cmd_name
        if is_a_guess and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. Verify a model with `check MODEL`, or a suite with `run SUITE`.")
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        show_installations()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # or the interpreter walks every module's objects once more as it ends
        try:
            return super().invoke(ctx)
        except OpverifyError as error:
            refusal = click.ClickException(str(error))
            refusal.exit_code = 2 if isinstance(error, InvalidInput) else 3  # type: ignore[misc]
            raise refusal from None
        except KeyboardInterrupt:
            ctx.exit(3)  # click's own 1 would read as a finding


@click.group(cls=_Opverify, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opverify")
def main() -> None:
    """Does a TensorFlow or ONNX op or model compute the same on another runtime?

    Start with: opverify check MODEL

    Exit status: 0 all is well, 1 a finding, 2 bad usage or an invalid case, 3 something was not compared.
    """
