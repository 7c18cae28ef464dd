"""A bundle's results as a run of the history."""

import json
import zipfile
from pathlib import Path

from opverify.pipeline.history.conclusion import conclude
from opverify.pipeline.history.known import with_known_issues, without_outgrown_issues
from opverify.pipeline.history.review import review_run
from opverify.pipeline.run.bundles.judging import judge_bundle
from opverify.pipeline.run.bundles.runner import IDENTITY
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.folders import note_judged
from opverify.pipeline.store.runs import finish_run, record_results, start_run


def record_bundle(store: Store, file: Path, home: Path) -> tuple[int, Plan, list[Result]]:
    """The device is out of reach, so there is no re-run: the repeats that the bundle carried confirm a regression."""
    plan, results = judge_bundle(file, home, lambda plan: with_known_issues(store, plan))
    with store.reading() as session:
        results = without_outgrown_issues(session, results)
    run_id = start_run(store, plan)
    record_results(store, run_id, results)
    finish_run(store, run_id)
    review_run(store, run_id)
    conclude(store, run_id)
    with zipfile.ZipFile(file) as archive:
        note_judged(home, json.loads(archive.read(IDENTITY))["bundle"])
    return run_id, plan, results
