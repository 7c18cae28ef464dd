"""The `opverify` command. Commands import what is heavy when they run, so that --help is quick."""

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
from opverify.cli.export import export
from opverify.cli.inspect import inspect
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
from opverify.pipeline.errors import InvalidInput, OpverifyError

COMMANDS = (
    check,
    run,
    sweep,
    compare,
    bisect,
    tune,
    bundle,
    inspect,
    export,
    ops,
    targets,
    runs,
    diff,
    regressions,
    baseline,
    schedule,
    digest,
    rules,
    schema,
    serve,
    worker,
    workers,
    user,
    token,
    cancel,
    retry,
    migrate,
    prune,
    backup,
    restore,
)


class _Opverify(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OpverifyError as error:
            refusal = click.ClickException(str(error))
            refusal.exit_code = 2 if isinstance(error, InvalidInput) else 3  # type: ignore[misc]
            raise refusal from None
        except KeyboardInterrupt:
            ctx.exit(3)  # click's own 1 would read as a finding


@click.group(cls=_Opverify, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opverify")
def main() -> None:
    """Does a TensorFlow op or model compute the same on another runtime?

    Exit status: 0 all is well, 1 a finding, 2 bad usage or an invalid case, 3 something was not compared.
    """
