"""What release 0.1.0 stored only in words keeps its meaning."""

import json
import shutil
import sqlite3
from contextlib import closing

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.known import expected_regression
from opverify.pipeline.history.peers import results_by_id
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.series_columns import rules_of
from opverify.pipeline.store.tables import BatchRow
from opverify.workers.queue.batch_rows import all_jobs
from tests.compatibility.make_home import HOMES

LINK = "https://example.com/7"
TRIAGED = {"target": "mnn", "verdict": "mismatch", "reason": "regression 1, by zoë: 100% wrong", "link": LINK}
LOOKALIKE = {"reason": "regression 1, by the look of it"}
RULES = [{"atol": 1, "origin": "the suite"}, {"atol": 2, "origin": "stored rule 12, revision 3, by ann"}]


def test_known_regressions_and_rules_become_data(tmp_path):
    home = shutil.copytree(HOMES / "0.1.0" / "home", tmp_path / "home")
    with closing(sqlite3.connect(home / "opverify.db")) as old, old:

        def store_as(table, column, row_id, document):
            text = json.dumps(document, separators=(",", ":"))
            old.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", (text, row_id))

        columns = "regression_id, action, author, reason, link, created_at"
        old.execute(f"INSERT INTO triage ({columns}) VALUES (1, 'known', 'zoë', '100% wrong', ?, '2026-01-01')", [LINK])
        result = json.loads(old.execute("SELECT document FROM results WHERE verdict = 'mismatch'").fetchone()[0])
        for row_id, issue, judged_by in ((1, TRIAGED, "rule atol 1 (the suite)"), (2, LOOKALIKE, "int8 rule (15 dB)")):
            outputs = [result["outputs"][0] | {"judged_by": judged_by}]
            store_as("results", "document", row_id, result | {"known_issue": issue, "outputs": outputs})
        batch_id, job = old.execute("SELECT id, jobs FROM batches ORDER BY id DESC").fetchone()
        planned = {"known_issues": [LOOKALIKE, TRIAGED], "tolerances": RULES}
        store_as("batches", "jobs", batch_id, json.loads(job) | planned)

    with open_store(Settings(home=home, database_url=None)) as store, store.reading() as session:
        results = results_by_id(session, [1, 2])
        (job,) = all_jobs(session.get_one(BatchRow, batch_id))
    facts = [(expected_regression(each), rules_of(each), each.outputs[0].quantised) for each in results.values()]
    assert facts == [(1, ["rule atol 1"], False), (None, [], True)]
    assert [each.reason for each in job.known_issues] == [LOOKALIKE["reason"]]
    assert [(each.regression, each.reason) for each in job.known_regressions] == [(1, TRIAGED["reason"])]
    assert [getattr(rule, "number", None) for rule in job.tolerances] == [None, 12]
