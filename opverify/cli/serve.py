"""`opverify serve`."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from opverify.cli.targets_file import targets_file_option

if TYPE_CHECKING:
    from opverify.pipeline.core.settings import Settings
    from opverify.pipeline.store.database import Store
    from opverify.web.server import WebServer

_MOST_DEFAULT_WORKERS = 4  # each holds its own TensorFlow


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on; 0.0.0.0 is all.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@click.option(
    "--workers",
    type=click.IntRange(0, 256),
    metavar="N",
    help=f"Local workers. Default: one a core, up to {_MOST_DEFAULT_WORKERS}; none with OPVERIFY_BROKER_URL.",
)
@click.option(
    "--processes",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Answer and record in so many processes, for a lab with hundreds of workers.",
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name under which users reach this server.")
@click.option(
    "--trust-proxy",
    multiple=True,
    metavar="ADDRESS",
    help="The address or network of a proxy on another host, whose X-Forwarded-For and -Proto count.",
)
@targets_file_option
def serve(
    host: str, port: int, workers: int | None, processes: int, allow_host: tuple[str, ...], trust_proxy: tuple[str, ...]
) -> None:
    """Serve the pages and the API, and coordinate the workers."""
    from opverify.cli.service import interrupt_on_signals, start_logging
    from opverify.pipeline.core.settings import core_count, read_settings
    from opverify.pipeline.store.database import open_store
    from opverify.web.processes import keep_running
    from opverify.web.server import WebServer

    settings = read_settings()
    if workers is None:
        workers = 0 if settings.broker_url else min(core_count(), _MOST_DEFAULT_WORKERS)
    if not workers and not settings.broker_url:
        click.echo("With no local workers and no OPVERIFY_BROKER_URL, runs will only wait.", err=True)
    with open_store(settings) as store:
        if processes > 1:
            _check_that_it_can_be_shared(settings, store, workers)
        server = WebServer(host, port, allow_host, trust_proxy)
        greeting = [f"Serving {server.url}, with {workers} local worker{'s' * (workers != 1)}. Ctrl-C stops it."]
        greeting += ["Batches go through the broker, to each `opverify worker`."] if settings.broker_url else []
        greeting += [f"Sign in: {server.sign_in_link(store)}"]
    with suppress(KeyboardInterrupt):
        if processes == 1:
            _serve(server, workers, "\n".join(greeting))
        else:
            start_logging(settings)
            interrupt_on_signals()
            click.echo("\n".join(greeting))
            keep_running(processes, partial(_serve, server, workers, ""))


def _serve(server: "WebServer", workers: int, greeting: str) -> None:
    from opverify.cli.service import interrupt_on_signals, start_logging
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.store.database import open_store
    from opverify.workers.server.lab import Lab

    with open_store(settings := read_settings()) as store:
        server.prepare(lab := Lab(settings, store, workers))
        start_logging(settings)
        interrupt_on_signals()
        with lab:
            click.echo(greeting, nl=bool(greeting))
            server.run()


def _check_that_it_can_be_shared(settings: "Settings", store: "Store", workers: int) -> None:
    from opverify.pipeline.core.errors import InvalidInput
    from opverify.pipeline.store.users import has_had_an_admin
    from opverify.workers.protocol.broker_url import for_celery

    if workers or not settings.broker_url or store.engine.dialect.name != "postgresql":
        raise InvalidInput("--processes is for a lab on PostgreSQL, with OPVERIFY_BROKER_URL and no local workers.")
    for_celery(settings.broker_url)  # a mistake in it would end each process, again and again
    if not has_had_an_admin(store):  # the printed link's session would be known to one process only
        raise InvalidInput("--processes needs an admin. Add one first: opverify user add NAME --role admin")
