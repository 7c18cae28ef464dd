"""`opverify worker`."""

import sys

import click


@click.command()
@click.option("--slots", type=click.IntRange(1, 256), metavar="N", help="Batches at a time. Default: one a core.")
def worker(slots: int | None) -> None:
    """Take a lab's work through Celery and Redis."""
    from opverify.cli.service import start_logging
    from opverify.pipeline.errors import InvalidInput
    from opverify.pipeline.settings import core_count, read_settings
    from opverify.pipeline.store.database import open_store
    from opverify.workers.celery_worker import run_worker
    from opverify.workers.database_ledger import DatabaseLedger

    settings = read_settings()
    if not settings.broker_url:
        raise InvalidInput(
            "A worker needs OPVERIFY_BROKER_URL, such as redis://localhost:6379/0, as does its server. "
            "Without a broker, `opverify serve` does the work itself."
        )
    with open_store(settings) as store:
        start_logging()
        ledger = DatabaseLedger(store, settings.lease_seconds)
        sys.exit(run_worker(settings, settings.broker_url, ledger, slots or core_count()))
