"""Prepared cases, kept under a hash of all that went into them, so that no budget is measured twice."""

import contextlib
import hashlib
import os
import pickle
import tempfile
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.plan import located
from opverify.pipeline.prepared import Prepared
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.targets.host import installed_versions, processor

_NOT_PREPARED = {"targets", "timeout", "known_issues", "tolerances"}


class PreparedCache:
    """It is only ever a short cut: whatever cannot be read or written is worked out again."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._written = 0

    def key(self, job: Job, sources: Mapping[str, str], precisions: Collection[Precision]) -> str:
        # By content, since a worker gets the same upload under a new path each time. A suffix says how it is read.
        case = located(job.case, lambda path: Path(sources[str(path)], path.name)).model_dump_json(
            exclude=_NOT_PREPARED
        )
        rules = job.tolerances if job.case.expected else ()  # they judge the expected outputs
        made_of = (case, job.name, job.seed, job.trusted, rules, sorted(precisions), _makers())
        return hashlib.sha256(repr(made_of).encode()).hexdigest()

    def get(self, key: str) -> Prepared | None:
        path = self._folder / key
        try:
            prepared: Prepared = pickle.loads(path.read_bytes())
            os.utime(path)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return prepared

    def put(self, key: str, prepared: Prepared) -> None:
        if not self._most_bytes:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                pickle.dump(prepared, file, protocol=5)
                self._written += file.tell()
            Path(file.name).replace(self._folder / key)
        if self._written > self._most_bytes / 10:
            self.trim()

    def trim(self) -> None:
        """Drop what was used longest ago, down to the limit."""
        written, self._written = self._written, 0
        with contextlib.suppress(OSError):
            entries = [(entry.stat(), entry) for entry in (self._folder.iterdir() if written else ())]
            room = self._most_bytes
            for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
                if (room := room - status.st_size) < 0:
                    entry.unlink(missing_ok=True)


@cache
def _makers() -> str:
    # Our source rather than our version, which stays the same while someone works on it.
    source = [(path.name, path.stat().st_mtime_ns) for path in sorted(Path(__file__).parent.glob("**/*.py"))]
    versions = installed_versions(["opverify", "tensorflow", "keras", "numpy", "pillow"])
    return hashlib.sha256(repr((source, versions, processor())).encode()).hexdigest()
