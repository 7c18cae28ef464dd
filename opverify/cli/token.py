"""`opverify token`."""

import click

from opverify.cli.listing import command_store, print_table


@click.group()
def token() -> None:
    """Manage the tokens that sign in to a lab and use its API."""


@token.command()
@click.argument("name")
@click.option("--worker", is_flag=True, help="For a worker: it reaches batches and their files, and nothing else.")
def create(name: str, worker: bool) -> None:
    """Print a new token that may submit runs. It cannot be shown again."""
    from opverify.pipeline.store.roles import Role
    from opverify.pipeline.store.tokens import create_token

    click.echo(create_token(command_store(), name, Role.WORKER if worker else Role.MEMBER))


@token.command("list")
def list_() -> None:
    """List the tokens, without their secrets."""
    from opverify.pipeline.store.tokens import list_tokens

    rows = [
        (each.id, each.name, each.role, each.created_at, each.revoked_at or "")
        for each in list_tokens(command_store())
    ]
    headings = ("Token", "Name", "For", "Created", "Revoked")
    print_table(headings, rows, "No tokens yet. Make one: opverify token create NAME")


@token.command()
@click.argument("name_or_number")
def revoke(name_or_number: str) -> None:
    """End a token at once, and the sessions that were opened with it."""
    from opverify.pipeline.store.tokens import revoke_token

    revoked = revoke_token(command_store(), name_or_number)
    click.echo(f'Revoked token {revoked.id}, "{revoked.name}".')
