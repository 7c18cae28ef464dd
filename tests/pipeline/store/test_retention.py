import os
import time
from io import BytesIO

from opverify.pipeline.history.baselines import pin_baseline
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.folders import note_judged
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.run_files import add_run_files
from opverify.pipeline.store.runs import find_run
from opverify.pipeline.store.uploads import save_upload
from opverify.workers.periodic.reviews import review_finished_runs
from opverify.workers.queue.batches import submit_run
from tests.support.history import Nights, a_result
from tests.support.stores import a_job, a_ledger, a_plan, results_of


def left(store, nights):
    return [[result.verdict for result in read_results(store, run_id)] for run_id in nights]


def run_each(nights, *verdicts):
    run_ids = []
    for verdict in verdicts:
        nights.run(verdict)
        run_ids.append(nights.last)
    return run_ids


def test_old_results_go_but_for_findings_their_last_good_result_and_the_latest(store):
    nights = Nights(store)
    runs = run_each(nights, "pass", "error", "pass", "mismatch", "mismatch", "pass", "pass", "pass", "error")
    assert prune(store, keep_days=1).results == 0
    assert prune(store, keep_days=0).results == 4
    assert left(store, runs) == [[], [], ["pass"], ["mismatch"], ["mismatch"], ["pass"], [], ["pass"], []]
    assert (find_run(store, runs[0]).pruned, len(nights.regressions())) == (1, 1)
    assert nights.run("mismatch") == ["broke"]


def test_a_baseline_is_kept_whole(store):
    runs = run_each(Nights(store), "pass", "pass", "pass")
    pin_baseline(store, runs[0], "me")
    prune(store, keep_days=0)
    assert left(store, runs) == [["pass"], [], ["pass"]]


def test_a_run_of_the_lab_is_kept_whole_until_the_history_has_counted_it(store):
    run_id, ledger = submit_run(store, a_plan([a_job()]), "ci"), a_ledger(store)
    ledger.report(ledger.claim("worker", None).ticket, results_of([a_job()], Verdict.ERROR))
    assert prune(store, keep_days=0).results == 0
    review_finished_runs(store)
    assert (prune(store, keep_days=0).results, find_run(store, run_id).verdicts) == (1, {"error": 1})


def test_a_file_goes_once_no_finding_and_no_unfinished_run_needs_it(store):
    nights, files = Nights(store), {}
    passed, failed = run_each(nights, "pass")[0], nights.start(a_result("crash", "other"))
    for name, run_id in {"of a pass": passed, "of a finding": failed[0], "unused": None}.items():
        files[name] = save_upload(store, BytesIO(name.encode()), name, "ci").digest
        with store.writing() as session:
            add_run_files(session, run_id, [files[name]] if run_id else [], keep=True)
    files["parcel"] = store.artifacts.put(BytesIO(b"parcel")).digest
    with store.writing() as session:
        add_run_files(session, failed[0], [files["parcel"]], keep=False)
    for digest in files.values():
        os.utime(store.artifacts.path_of(digest), (0, 0))
    files["just stored"] = store.artifacts.put(BytesIO(b"its row is still to come")).digest

    def after_pruning(keep_days):
        prune(store, keep_days)
        return {name for name, digest in files.items() if store.artifacts.has(digest)}

    assert after_pruning(None) == files.keys()
    nights.finish(failed)
    assert after_pruning(None) == files.keys() - {"parcel"}
    assert after_pruning(0) == {"of a finding", "just stored"}


def a_folder(path, days_old, file="reproduce.py"):
    path.mkdir(parents=True)
    (path / file).write_text("12345")
    for each in (path / file, path):
        os.utime(each, (time.time() - days_old * 24 * 3600,) * 2)
    return path


def test_a_bundle_is_kept_from_when_it_was_judged_and_much_longer_while_it_is_out(store):
    ages = {"0" * 16: 100, "1" * 16: 100, "2" * 16: 80, "mine": 100}
    judged, forgotten, out, mine = (a_folder(store.home / "bundles" / name, age, "any") for name, age in ages.items())
    note_judged(store.home, judged.name)
    assert [prune(store, days).folders for days in (None, 120)] == [0, 0]
    assert (prune(store, 7).size, forgotten.exists(), judged.exists()) == (5, False, True)
    prune(store, 0)
    assert sorted(out.parent.iterdir()) == [out, mine]


def test_a_reproducer_goes_unless_a_result_or_the_user_has_named_it(store, tmp_path):
    parent = store.home / "reproducers"
    named, unnamed = (a_folder(parent / f"net-mnn-Relu-{digit * 8}", 10) for digit in "01")
    recent, mine = a_folder(parent / "net-mnn-Relu-22222222", 1), a_folder(parent / "mine", 10)
    dated = a_folder(parent / "night-20260101", 10, "notes.txt")
    elsewhere = a_folder(tmp_path / "net-mnn-Relu-33333333", 10)
    (link := parent / elsewhere.name).symlink_to(elsewhere)
    Nights(store).run(a_result("mismatch", reproducers=[f"/before/the/home/was/moved/{named.name}"]))
    being_diagnosed = a_folder(parent / "net-mnn-Relu-44444444", 0)  # by the command that has this store
    assert (prune(store, 7).folders, unnamed.exists(), recent.exists()) == (1, False, True)
    prune(store, 0)
    assert set(parent.iterdir()) == {named, mine, dated, link, being_diagnosed}
    assert (elsewhere / "reproduce.py").exists()
