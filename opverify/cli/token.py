"""`opverify token`."""

import click

from opverify.cli.printing import print_table
from opverify.cli.store import command_store
from opverify.cli.user import ROLES


@click.group()
def token() -> None:
    """Manage the tokens that open a lab's API."""


@token.command()
@click.argument("name")
@click.option("--role", type=ROLES, help="Default: member, who may submit runs.")
@click.option("--user", "owner", metavar="NAME", help="It acts as this user, and ends with their account.")
@click.option("--worker", is_flag=True, help="For a worker: it reaches batches and their files, and nothing else.")
@click.option("--days", type=click.IntRange(1, 3650), metavar="N", help="It expires after so many; by default never.")
def create(name: str, role: str | None, owner: str | None, worker: bool, days: int | None) -> None:
    """Print a new token that may submit runs. It cannot be shown again."""
    from opverify.pipeline.store.roles import Role
    from opverify.pipeline.store.tokens import create_token

    if worker and (role or owner):
        raise click.UsageError("A worker's token takes neither --role nor --user.")
    click.echo(create_token(command_store(), name, Role.WORKER if worker else Role(role or Role.MEMBER), owner, days))


@token.command("list")
def list_() -> None:
    """List the tokens, without their secrets."""
    from opverify.pipeline.store.tokens import list_tokens

    rows = [
        (
            each.id,
            each.name,
            each.role,
            each.owner or "",
            each.created_at,
            each.revoked_at or "",
            each.prefix or "",
            each.last_used_at or "",
            each.expires_at or "",
        )
        for each in list_tokens(command_store())
    ]
    headings = ("Token", "Name", "Role", "User", "Created", "Revoked", "Starts with", "Last used", "Expires")
    print_table(headings, rows, "No tokens yet. Make one: opverify token create NAME")


@token.command()
@click.argument("name_or_number")
def revoke(name_or_number: str) -> None:
    """End a token at once."""
    from opverify.pipeline.store.tokens import revoke_token

    revoked = revoke_token(command_store(), name_or_number)
    click.echo(f'Revoked token {revoked.id}, "{revoked.name}".')
