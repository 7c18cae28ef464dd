"""`opverify digest`."""

import sys

import click

from opverify.cli.options import json_option
from opverify.cli.printing import print_table, say
from opverify.cli.store import command_store
from opverify.cli.writing import write_json
from opverify.pipeline.core.errors import InvalidInput, Unavailable

_LONGEST_NAME = 100


@click.group()
def digest() -> None:
    """Send what a run changed to a webhook, chat or e-mail."""


@digest.command()
@click.argument("name")
@click.argument("url")
def add(name: str, url: str) -> None:
    """Add a destination: an Apprise URL, such as jsons://HOST/PATH. With - it is read from standard input."""
    from opverify.pipeline.store.deliveries import add_destination
    from opverify.workers.periodic.digests import without_secrets

    if not 0 < len(name.strip()) <= _LONGEST_NAME:
        raise InvalidInput(f"A destination's name has 1 to {_LONGEST_NAME} characters.")
    url = (sys.stdin.read() if url == "-" else url).strip()
    add_destination(command_store(), name, url, shown := without_secrets(url))
    say(f"Digests go to {shown}. Try it: opverify digest test {name}")


@digest.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a destination, with its deliveries."""
    from opverify.pipeline.store.deliveries import remove_destination

    remove_destination(command_store(), name)


@digest.command()
@click.argument("name")
def test(name: str) -> None:
    """Send a trial message to a destination."""
    from opverify.pipeline.store.deliveries import destination_url
    from opverify.workers.periodic import digests

    if problem := digests.send(destination_url(command_store(), name), "opverify", "Digests will arrive here."):
        raise Unavailable(f'The message did not reach "{name}". {problem}')
    say("Delivered.")


@digest.command("list")
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, help="At most this many.")
@json_option
def list_(limit: int, json_file: str | None) -> None:
    """List the destinations and the latest deliveries."""
    from opverify.pipeline.store.deliveries import list_deliveries, list_destinations

    store = command_store()
    destinations, deliveries = list_destinations(store), list_deliveries(store, limit)
    if json_file:
        named = [{"name": each.name, "url": each.shown} for each in destinations]
        listed = [vars(each) | {"state": each.state} for each in deliveries]
        write_json(json_file, {"destinations": named, "deliveries": listed})
    empty = "No destinations. Add one: opverify digest add NAME URL"
    print_table(("Destination", "URL"), ((each.name, each.shown) for each in destinations), empty)
    say("")
    rows = ((d.created_at, d.destination, d.state, d.attempts, d.title, d.problem or "") for d in deliveries)
    print_table(("Date", "Destination", "State", "Attempts", "Digest", "Problem"), rows, "No digests yet.")


@digest.command()
def send() -> None:
    """Deliver what is waiting, and try again what has failed. A running server does this by itself."""
    from opverify.pipeline.store.deliveries import make_failed_deliveries_due
    from opverify.workers.periodic.digests import deliver_due

    store = command_store()
    make_failed_deliveries_due(store)
    problems = list(deliver_due(store))
    say(f"Delivered {problems.count(None)} of {len(problems)}.")
    if any(problems):
        raise Unavailable("Some digests did not arrive. See: opverify digest list")
