"""A suite with copies of its files in the store, so that any coordinator can submit it later."""

from functools import cache
from pathlib import Path

from opverify.pipeline.run.plan import beside, located
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import parse_target, spelled
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.uploads import save_upload
from opverify.pipeline.targets.registry import options_of
from opverify.workers.protocol.sending import uploaded


class Snapshot:
    def __init__(self, store: Store, folder: Path, author: str) -> None:
        """Paths are relative to the folder."""
        self._store, self._locate, self._author = store, beside(folder), author
        self._stored = cache(lambda given: uploaded(self._locate(given), self._save))

    def of_suite(self, suite: Suite) -> Suite:
        cases = [located(case, self._stored) for case in suite.cases]
        # A key that was left out stays so, since the schedule's page shows the suite.
        cases = [
            case.model_copy(update={"targets": self.of_targets(case.targets)}) if case.targets else case
            for case in cases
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

    def _save(self, path: Path, name: str) -> str:
        with path.open("rb") as file:
            return save_upload(self._store, file, name, self._author).reference
