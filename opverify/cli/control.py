"""`opverify cancel` and `opverify retry`."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from opverify.cli.options import user_name
from opverify.cli.store import command_store

if TYPE_CHECKING:
    from opverify.workers.client.remote_run import LabClient

_run_argument = click.argument("run_id", metavar="RUN", type=click.IntRange(min=1))
_server_option = click.option("--server", metavar="URL", help="Ask this lab, with OPVERIFY_TOKEN, not the database.")


@click.command()
@_run_argument
@_server_option
def cancel(run_id: int, server: str | None) -> None:
    """Stop a run of the lab. What is left becomes `skipped`."""
    from opverify.workers.queue.control import cancel_run

    if server:
        _client(server).cancel(run_id)
    else:
        cancel_run(command_store(), run_id, user_name())
    click.echo(f"Run {run_id} is over.")


@click.command()
@_run_argument
@_server_option
def retry(run_id: int, server: str | None) -> None:
    """Queue a run's `error` results again, as a new run."""
    from opverify.workers.queue.control import retry_run

    new_id = _client(server).retry(run_id) if server else retry_run(command_store(), run_id, user_name())
    click.echo(f"Run {new_id} repeats the errors of run {run_id}.")


def _client(server: str) -> "LabClient":
    from opverify.pipeline.core.settings import read_settings
    from opverify.workers.client.remote_run import LabClient

    return click.get_current_context().with_resource(closing(LabClient(server, read_settings().token)))
