"""A lab's reproducers: folders that become zip files of their run, and folders again for the user."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from opverify.pipeline.spec.results import Result

if TYPE_CHECKING:
    from opverify.workers.agent.workspace import Workspace


def with_reproducers_deposited(result: Result, workspace: "Workspace") -> Result:
    """Each is then named by its address on the server."""

    def deposited(folder: str) -> str:
        if not Path(folder).is_relative_to(workspace.folder.absolute()):  # it is of an earlier diagnosis
            return folder
        digest = workspace.deposit(Path(shutil.make_archive(folder, "zip", folder)), keep=True)
        return f"/api/v1/runs/{workspace.lease.run_id}/files/{digest}/{Path(folder).name}.zip"

    return with_reproducers_moved(result, deposited)


def with_reproducers_moved(result: Result, move: Callable[[str], str]) -> Result:
    moved = {place: move(place) for place in result.reproducers}
    if not moved or not result.diagnosis:
        return result
    faults = [f.model_copy(update={"reproducer": moved.get(f.reproducer or "")}) for f in result.diagnosis.faults]
    diagnosis = result.diagnosis.model_copy(update={"faults": tuple(faults)})
    return result.model_copy(update={"reproducers": tuple(moved.values()), "diagnosis": diagnosis})
