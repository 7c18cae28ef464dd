"""`opverify worker`."""

import sys
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from opverify.cli.store import command_store
from opverify.cli.targets_file import targets_file_option
from opverify.pipeline.core.errors import InvalidInput

if TYPE_CHECKING:
    from opverify.pipeline.core.settings import Settings
    from opverify.workers.protocol.ledger import Ledger


@click.command()
@click.option("--target", "targets", multiple=True, metavar="SPEC", help="Repeatable. By default what is installed.")
@click.option("--device", metavar="NAME", help="Be the worker of this device: only execute and judge.")
@click.option("--device-class", metavar="NAME", help="What kind of device it is; histories are kept by class.")
@click.option("--label", "labels", multiple=True, help="Something that a run may ask for.")
@click.option("--name", help="Of a CPU worker. By default the host's name.")
@click.option("--slots", type=click.IntRange(1, 256), metavar="N", help="Batches at a time. By default one a core.")
@targets_file_option
def worker(
    targets: tuple[str, ...],
    device: str | None,
    device_class: str | None,
    labels: tuple[str, ...],
    name: str | None,
    slots: int | None,
) -> None:
    """Take a lab's work through Celery and Redis.

    It reports to OPVERIFY_SERVER_URL with OPVERIFY_TOKEN if that is set, and to the database otherwise.
    """
    from opverify.cli.service import interrupt_on_signals, start_logging
    from opverify.pipeline.core.settings import core_count, prepare_home, read_settings
    from opverify.workers.agent.celery_worker import run_worker
    from opverify.workers.agent.presence import Presence
    from opverify.workers.agent.profiles import cpu_worker, device_worker

    settings = read_settings()
    if not settings.broker_url:
        raise InvalidInput(
            "A worker needs OPVERIFY_BROKER_URL, such as redis://localhost:6379/0, as does its server. "
            "Without a broker, `opverify serve` does the work itself."
        )
    if device is None:
        if device_class is not None:
            raise InvalidInput("--device-class says what kind a device is, so it needs --device NAME.")
        profile = cpu_worker(targets, name=name, labels=labels, slots=slots or core_count())
    elif name is not None:
        raise InvalidInput("A device worker is named after its device. Leave out --name.")
    else:
        if (slots or 1) > 1:
            click.echo("A device runs one case at a time, so this worker has one slot.", err=True)
        profile = device_worker(device, targets, labels=labels, device_class=device_class)
    prepare_home(settings.home)
    start_logging(settings)
    interrupt_on_signals()
    sys.exit(run_worker(Presence(settings, _ledger(settings), profile), settings.broker_url))


def _ledger(settings: "Settings") -> "Ledger":
    from opverify.pipeline.core.limits import GIB
    from opverify.workers.agent.http_ledger import HttpLedger

    if settings.server_url:
        remote = HttpLedger(
            settings.server_url, settings.token, settings.home / "fetched", int(settings.cache_gb * GIB)
        )
        return click.get_current_context().with_resource(closing(remote))
    if find_spec("sqlalchemy") is None:
        raise InvalidInput("This host cannot use the database. Set OPVERIFY_SERVER_URL and OPVERIFY_TOKEN.")
    from opverify.workers.queue.database_ledger import DatabaseLedger

    return DatabaseLedger(command_store(), settings.lease_seconds)
