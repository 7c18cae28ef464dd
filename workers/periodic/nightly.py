"""The nightly suite of a lab, which grows with the faults that it finds."""

import tempfile
from pathlib import Path

from opverify.pipeline.history.faults import NIGHTLY
from opverify.pipeline.history.smallest_cases import smallest_cases
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.database import Store
from opverify.workers.periodic.snapshots import Snapshot


def with_smallest_cases(store: Store, built_in: Suite) -> Suite:
    """Any other built-in suite stays as it is."""
    if built_in.name != NIGHTLY:
        return built_in
    with tempfile.TemporaryDirectory() as scratch:
        found = built_in.model_copy(update={"cases": smallest_cases(store, Path(scratch))})
        added = Snapshot(store, Path(scratch), "opverify").of_suite(found).cases
    return built_in.model_copy(update={"cases": (*built_in.cases, *added)})
