"""`opverify workers`."""

import time

import click

from opverify.cli.options import json_option
from opverify.cli.printing import print_table
from opverify.cli.store import command_store
from opverify.cli.writing import write_json


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def workers(context: click.Context, json_file: str | None) -> None:
    """List a lab's workers, or take one out of service."""
    if context.invoked_subcommand:
        return
    from opverify.workers.queue.roster import list_workers

    found = list_workers(command_store())
    if json_file:
        write_json(json_file, {"workers": [member.as_json() for member in found]})
    rows = [
        (
            member.profile.name,
            "device" if member.profile.is_device else "CPU",
            member.state,
            member.batches,
            " ".join(offer.text for offer in member.profile.runs),
            " ".join(member.profile.labels),
            member.seen_at,
            member.sickness or "",
        )
        for member in found
    ]
    headings = ("Worker", "Kind", "State", "Batches", "Targets", "Labels", "Seen", "Cause")
    print_table(headings, rows, "No workers. Start one: opverify worker")


@workers.command()
@click.argument("name")
@click.option("--wait", is_flag=True, help="Until it holds no batch.")
def drain(name: str, wait: bool) -> None:
    """Let a worker finish its batches, and give it no more, even after a restart."""
    from opverify.workers.queue.roster import list_workers, set_drained

    store = command_store()
    set_drained(store, name, True)
    while wait and any(member.batches for member in list_workers(store) if member.profile.name == name):
        time.sleep(0.5)
    click.echo(f'"{name}" is drained. `opverify workers resume` undoes that.')


@workers.command()
@click.argument("name")
def resume(name: str) -> None:
    """Give work to a drained worker again."""
    from opverify.workers.queue.roster import set_drained

    set_drained(command_store(), name, False)
    click.echo(f'"{name}" is no longer drained.')
