"""`opverify serve`."""

from contextlib import suppress

import click

from opverify.cli.targets_file import targets_file_option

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
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name under which users reach this server.")
@click.option(
    "--trust-proxy",
    multiple=True,
    metavar="ADDRESS",
    help="The address or network of a proxy on another host, whose X-Forwarded-For and -Proto count.",
)
@targets_file_option
def serve(host: str, port: int, workers: int | None, allow_host: tuple[str, ...], trust_proxy: tuple[str, ...]) -> None:
    """Serve the pages and the API, and coordinate the workers."""
    from opverify.cli.service import interrupt_on_signals, start_logging
    from opverify.pipeline.core.settings import core_count, read_settings
    from opverify.pipeline.store.database import open_store
    from opverify.web.server import WebServer
    from opverify.workers.server.lab import Lab

    settings = read_settings()
    if workers is None:
        workers = 0 if settings.broker_url else min(core_count(), _MOST_DEFAULT_WORKERS)
    if not workers and not settings.broker_url:
        click.echo("With no local workers and no OPVERIFY_BROKER_URL, runs will only wait.", err=True)
    with open_store(settings) as store, suppress(KeyboardInterrupt):
        lab = Lab(settings, store, workers)
        server = WebServer(lab, host, port, allow_host, trust_proxy)
        start_logging(settings)
        interrupt_on_signals()
        with lab:
            click.echo(f"Serving {server.url}, with {workers} local worker{'s' * (workers != 1)}. Ctrl-C stops it.")
            if settings.broker_url:
                click.echo("Batches go through the broker, to each `opverify worker`.")
            click.echo(f"Sign in: {server.sign_in_link}")
            server.run()
