"""The results of a run, waiting on disk for its reports, so that memory does not grow with their number."""

import itertools
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec

_IN_MEMORY_BYTES = 1 << 20
_MISSING = -1


class Spool:
    """It takes them in any order, and gives them in the plan's, any number of times."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        firsts = itertools.accumulate((len(job.targets) for job in plan.jobs), initial=0)
        self._jobs = {job.name: (job, first) for job, first in zip(plan.jobs, firsts, strict=False)}
        self._offsets = array("q", [_MISSING]) * plan.total
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def job_of(self, result: Result) -> Job:
        return self._jobs[result.case][0]

    def position_of(self, result: Result) -> int:
        job, first = self._jobs[result.case]
        return first + [target.text for target in job.targets].index(result.target)

    def add(self, result: Result) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(f"{to_document(result)}\n".encode())
        self._offsets[self.position_of(result)] = offset

    def missing(self) -> Iterator[tuple[Job, TargetSpec]]:
        pairs = ((job, target) for job in self._plan.jobs for target in job.targets)
        return (pair for pair, offset in zip(pairs, self._offsets, strict=True) if offset == _MISSING)

    def __iter__(self) -> Iterator[Result]:
        for offset in self._offsets:
            if offset != _MISSING:
                self._file.seek(offset)
                yield from_document(Result, self._file.readline().decode())
