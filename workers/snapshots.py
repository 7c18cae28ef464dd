"""A suite with copies of its files in the store, so that any coordinator can submit it later."""

import os
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.plan import beside, located
from opverify.pipeline.sources import files_of
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import parse_target, spelled
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.references import plain_file_name
from opverify.pipeline.store.uploads import save_upload
from opverify.pipeline.targets.registry import options_of


class Snapshot:
    def __init__(self, store: Store, folder: Path, author: str) -> None:
        """Paths are relative to the folder."""
        self._store, self._locate, self._author = store, beside(folder), author
        self._stored = cache(self._store_a_copy)

    def of_suite(self, suite: Suite) -> Suite:
        cases = [
            located(case, self._stored).model_copy(update={"targets": self.of_targets(case.targets)})
            for case in suite.cases
        ]
        return suite.model_copy(update={"cases": tuple(cases), "targets": self.of_targets(suite.targets)})

    def of_targets(self, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(self._of_target, texts))

    def _of_target(self, text: str) -> str:
        spec = parse_target(text)
        known = options_of(spec.name) if spec.options else {}
        files = {key: Path(value) for key, value in spec.options.items() if key in known and known[key].is_path}
        copies = {key: self._stored(path) for key, path in files.items()}
        return spelled(text.partition(":")[0], {**spec.options, **copies}) if copies else text

    def _store_a_copy(self, given: Path) -> Path:
        """A folder is kept as a zip file, and so is a file that needs its neighbours."""
        path = Path(os.path.normpath(self._locate(given)))
        try:
            if (files := files_of(path)) == [path]:
                with path.open("rb") as file:
                    return Path(save_upload(self._store, file, path.name, self._author).reference)
            name = plain_file_name(path.name)
            with tempfile.TemporaryFile() as archive:
                with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
                    for member in sorted(set(files)):
                        inside = member.is_relative_to(path)
                        packed.write(
                            member, name / member.relative_to(path) if inside else member.relative_to(path.parent)
                        )
                archive.seek(0)
                return Path(save_upload(self._store, archive, "files.zip", self._author).reference, name)
        except OSError as error:
            raise InvalidInput(f"Cannot read {error.filename or path}: {error.strerror}.") from None
