from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.latest import latest_cells
from opverify.pipeline.spec.rules import KnownIssue
from opverify.pipeline.store.backups import back_up
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.runs import find_run
from opverify.pipeline.store.tallies import pass_rate, run_cells, run_totals
from tests.support.history import Nights, a_result

MIXED = (
    a_result("pass", "a", units=1.5, ms=1.0),
    a_result("pass", "b", units=0.25, ms=3.0),
    a_result("mismatch", "c", known_issue=KnownIssue(reason="old")),
    a_result("crash", "d", device=None),
    a_result("unsupported", "net.pb", op=None, device=None),
    a_result("pass", "a", "xla"),
)


def tallies(store, run_id):
    with store.reading() as session:
        return run_totals(session, run_id), run_cells(session, run_id)


def latest(store):
    with store.reading() as session:
        return {(each.subject, each.target, each.device): each.run_id for each in latest_cells(session)}


def test_a_run_is_counted_alike_while_it_goes_and_once_it_is_concluded(store):
    nights = Nights(store)
    going = tallies(store, (started := nights.start(*MIXED))[0])
    nights.finish(started)
    assert tallies(store, nights.last) == going
    (mnn, xla), cells = going
    assert list(mnn.verdicts.items()) == [("crash", 1), ("mismatch", 1), ("unsupported", 1), ("pass", 2)]
    assert (mnn.known, mnn.units, mnn.mean_ms, pass_rate(mnn.verdicts), xla.mean_ms) == (1, 1.5, 2.0, 0.5, None)
    assert [(each.subject, each.is_op, each.target, each.device) for each in cells] == [
        ("Neg", True, "mnn", "cpu"),
        ("net.pb", False, "mnn", "cpu"),
        ("Neg", True, "xla", "cpu"),
    ]


def test_tallies_outlive_retention_and_are_in_a_backup(store, tmp_path):
    nights = Nights(store)
    nights.run(*MIXED), nights.run(*MIXED)
    before = tallies(store, 1), find_run(store, 1).verdicts, latest(store)
    assert prune(store, keep_days=0).results == 4
    back_up(store, tmp_path / "backup")
    with open_store(Settings(home=tmp_path / "backup", database_url=None)) as backup:
        for each in (store, backup):
            assert (tallies(each, 1), find_run(each, 1).verdicts, latest(each)) == before
