"""The folder in which a batch's uploads become local files."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.uploads import Upload
from opverify.workers.ledger import Lease, Ledger


class Workspace:
    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._folder, self._ledger = folder, ledger
        self._own_paths = re.compile(re.escape(str(folder)) + r"/[0-9a-f]{64}/")

    def locate(self, reference: Path) -> Path:
        upload = Upload.parse(reference)
        path = self._folder / upload.digest / upload.name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            self._ledger.fetch(upload.digest, path)
        return path

    def as_the_user_knows_it(self, result: Result) -> Result:
        """With files called by the names they were sent under, since this folder will be gone."""
        return Result.model_validate(self._renamed(result.model_dump(exclude_unset=True)))

    def _renamed(self, value: object) -> object:
        if isinstance(value, str):
            return self._own_paths.sub("", value)
        if isinstance(value, dict):
            return {self._renamed(key): self._renamed(item) for key, item in value.items()}
        return [self._renamed(item) for item in value] if isinstance(value, list | tuple) else value


@contextmanager
def workspace_for(lease: Lease, ledger: Ledger, home: Path) -> Iterator[Workspace]:
    parent = home / "work"
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in range(1, lease.attempt):  # a worker that was killed could not clear up
        for abandoned in parent.glob(f"{lease.batch_id}-{attempt}-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
    prefix = f"{lease.batch_id}-{lease.attempt}-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as folder:
        yield Workspace(Path(folder), ledger)
