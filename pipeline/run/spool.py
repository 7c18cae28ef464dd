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
        self._places = {job.name: place for place, job in enumerate(plan.outline)}
        self._firsts = array("q", itertools.accumulate((len(job.targets) for job in plan.outline), initial=0))
        self._offsets = array("q", [_MISSING]) * plan.total
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def job_of(self, result: Result) -> Job:
        return self._plan.jobs[self._places[result.case]]

    def position_of(self, result: Result) -> int:
        place = self._places[result.case]
        return self._firsts[place] + [target.text for target in self._plan.outline[place].targets].index(result.target)

    def add(self, result: Result) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(f"{to_document(result)}\n".encode())
        self._offsets[self.position_of(result)] = offset

    def missing(self) -> Iterator[tuple[Job, TargetSpec]]:
        pairs = ((place, target) for place, job in enumerate(self._plan.outline) for target in job.targets)
        for (place, target), offset in zip(pairs, self._offsets, strict=True):
            if offset == _MISSING:
                yield self._plan.jobs[place], target

    def __iter__(self) -> Iterator[Result]:
        for offset in self._offsets:
            if offset != _MISSING:
                self._file.seek(offset)
                yield from_document(Result, self._file.readline().decode())
