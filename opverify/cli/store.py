"""The store of the command that is running."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from opverify.pipeline.store.database import Store


def command_store() -> "Store":
    """It stays open until the command ends."""
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.history.killed import close_killed_runs
    from opverify.pipeline.store.database import open_store

    store = click.get_current_context().with_resource(open_store(read_settings(), may_be_read_only=True))
    close_killed_runs(store)
    return store
