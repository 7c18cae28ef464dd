"""`opverify user`."""

import sys

import click

from opverify.cli.options import json_option
from opverify.cli.printing import print_table, say
from opverify.cli.store import command_store
from opverify.cli.writing import write_json

ROLES = click.Choice(["viewer", "member", "admin"], case_sensitive=False)


@click.group()
def user() -> None:
    """Manage the accounts that sign in to a lab."""


@user.command()
@click.argument("name")
@click.option("--role", type=ROLES, default="member", show_default=True)
@click.option("--single-sign-on", is_flag=True, help="No password: they sign in through the lab's provider.")
def add(name: str, role: str, single_sign_on: bool) -> None:
    """Add an account. Its password is asked for, or read from standard input."""
    from opverify.pipeline.store.roles import Role
    from opverify.pipeline.store.users import add_user

    added = add_user(command_store(), name, Role(role), None if single_sign_on else _password())
    say(f'Added "{added.name}", with the role {added.role}.')


@user.command("list")
@json_option
def list_(json_file: str | None) -> None:
    """List the accounts."""
    from opverify.pipeline.store.users import list_users

    users = list_users(command_store())
    if json_file:
        listed = [{"name": each.name, "role": each.role, "created_at": each.created_at} for each in users]
        write_json(json_file, {"users": listed})
    rows = [(each.name, each.role, each.created_at) for each in users]
    print_table(("User", "Role", "Created"), rows, "No accounts. Add one: opverify user add NAME --role admin")


@user.command()
@click.argument("name")
def password(name: str) -> None:
    """Set a new password, asked for or read from standard input. The user's sessions end."""
    from opverify.pipeline.store.users import change_user

    say(f'"{change_user(command_store(), name, password=_password()).name}" has a new password.')


@user.command("role")
@click.argument("name")
@click.argument("role", type=ROLES)
def role_(name: str, role: str) -> None:
    """Give a user another role. Their sessions end, and no token of theirs stays above it."""
    from opverify.pipeline.store.roles import Role
    from opverify.pipeline.store.users import change_user

    say(f'"{change_user(command_store(), name, role=Role(role)).name}" has the role {role}.')


@user.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove an account, with its sessions and tokens. Its schedules are paused; its runs and rules stay."""
    from opverify.pipeline.store.users import remove_user

    remove_user(command_store(), name)
    say(f'Removed "{name}".')


def _password() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    try:
        return sys.stdin.buffer.readline().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise click.UsageError("The password on standard input is not UTF-8 text.") from None
