"""A cell of the latest state goes by the latest comparison of each of its cases."""

from datetime import timedelta

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select, update

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.latest import forget_run
from opverify.pipeline.history.matrix import MatrixFilter, matrix_of
from opverify.pipeline.store.database import database_time, open_store
from opverify.pipeline.store.engines import connect, database_url
from opverify.pipeline.store.history_tables import ScheduledRunRow
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.schema import MIGRATIONS
from opverify.pipeline.store.tables import Base, RunRow
from opverify.workers.periodic.schedules import Schedule, save_schedule
from tests.support.history import Nights, a_result


def cells(store):
    """By the column's device: the run that the cell opens, and its verdicts."""
    matrix = matrix_of(store, MatrixFilter())
    (row,) = matrix.rows
    return {column.device: (cell.run_id, cell.verdicts) for column, cell in zip(matrix.columns, row.cells, strict=True)}


def test_easy_cases_leave_a_cell_failing_until_the_failing_case_passes(store):
    nights = Nights(store)
    nights.run(a_result("mismatch", "hard"), a_result("pass", "a"), a_result("pass", "b"))
    with store.writing() as session:
        session.execute(update(RunRow).values(created_at=database_time(session) - timedelta(days=365)))
    nights.run(a_result("pass", "a"), a_result("pass", "b"), a_result("pass", "c"))
    prune(store, keep_days=0)
    assert cells(store) == {"cpu": (1, {"mismatch": 1, "pass": 3})}
    nights.run(a_result("pass", "hard"))
    assert cells(store) == {"cpu": (3, {"pass": 4})}
    nights.run(a_result("crash", "a", device=None))
    assert cells(store) == {"cpu": (4, {"crash": 1, "pass": 3})}


@pytest.mark.parametrize(
    "later",
    [
        a_result("error", "net.pb", device=None),
        a_result("inconclusive", "net.pb"),
        a_result("pass", "net.pb", seed=7),
        a_result("pass", "net.pb", setup={"input_shapes": "smaller"}),
        a_result("pass", "net.pb", files={"/another/net.pb": "2" * 64}),
        a_result("pass", "net.pb", "mnn@0.9"),
        a_result("pass", "net.pb", device="npu"),
    ],
    ids=["error", "inconclusive", "seed", "shape", "namesake", "older release", "device"],
)
def test_a_finding_stands_when_its_question_was_not_answered_again(store, later):
    Nights(store).each(a_result("mismatch", "net.pb", files={"/models/net.pb": "1" * 64}), later)
    run_id, verdicts = cells(store)["cpu"]
    assert (run_id, verdicts["mismatch"]) == (1, 1)


def test_a_retrained_model_and_a_newer_release_answer_for_the_old(store):
    nights, old, new = Nights(store), *({"/models/net.pb": digit * 64} for digit in "12")
    nights.each(a_result("mismatch", "net.pb", files=old), a_result("pass", "net.pb", "mnn@2.0", files=new))
    assert cells(store) == {"cpu": (2, {"pass": 1})}
    nights.run(a_result("crash", "net.pb", files=new))
    assert cells(store) == {"cpu": (3, {"crash": 1})}


def test_a_late_run_a_cancelled_one_and_a_fresh_seed_move_no_cell(store):
    save_schedule(store, Schedule(name="nightly", cron="@daily", time_zone="UTC", suite="smoke"), "me")
    nights = Nights(store)
    late = nights.start("pass")
    nights.run("mismatch")
    nights.finish(late)
    nights.run("pass", cancelled=True)
    fresh = nights.start(a_result("pass", seed=7))
    with store.writing() as session:
        session.add(ScheduledRunRow(run_id=fresh[0], schedule_id=1, twin_id=2))
    nights.finish(fresh)
    assert cells(store) == {"cpu": (2, {"mismatch": 1})}


def test_a_case_that_was_never_compared_is_counted_until_it_is(store):
    nights = Nights(store)
    nights.run(a_result("pass", "a"), a_result("error", "b", device=None), a_result("invalid", "junk", op="Junk"))
    assert cells(store) == {"cpu": (1, {"error": 1, "pass": 1})}
    nights.run(a_result("pass", "b"))
    assert cells(store) == {"cpu": (2, {"pass": 2})}


def test_a_case_that_will_never_run_again_can_be_forgotten(store):
    nights = Nights(store)
    nights.run(a_result("mismatch", "removed"), a_result("pass", "kept"))
    nights.run(a_result("pass", "kept"))
    with store.writing() as session:
        assert forget_run(session, 1) == 1
    assert cells(store) == {"cpu": (2, {"pass": 1})}


def test_the_migration_works_the_state_out_from_the_first_releases_results(store_settings, tmp_path):
    with open_store(Settings(home=tmp_path / "today", database_url=None)) as today:
        nights = Nights(today)
        nights.run(a_result("crash", "fixed", device=None))
        nights.run(a_result("mismatch", "hard"), a_result("pass", "a"), a_result("pass", "fixed"))
        nights.run(a_result("pass", "a"), a_result("pass", "b"), a_result("error", "hard"))
        nights.run(a_result("pass", "hard"), cancelled=True)
        for verdict, folder, content in (("crash", "a", "1"), ("imprecise", "a", "2"), ("pass", "namesake", "3")):
            nights.run(a_result(verdict, "net.pb", files={f"/{folder}/net.pb": content * 64}))
        store_settings.home.mkdir()
        engine, config, then = connect(database_url(store_settings), 60), Config(), MetaData()
        config.set_main_option("script_location", MIGRATIONS)
        with engine.begin() as connection, today.reading() as session:
            config.attributes["connection"] = connection
            command.upgrade(config, "0001")
            then.reflect(connection)
            for table in (then.tables[name] for name in ("runs", "reviews", "results")):
                columns = (Base.metadata.tables[table.name].c[column.name] for column in table.c)
                connection.execute(insert(table), list(map(dict, session.execute(select(*columns)).mappings())))
        engine.dispose()
        with open_store(store_settings) as migrated:
            assert cells(migrated) == cells(today) == {"cpu": (6, {"mismatch": 1, "imprecise": 1, "pass": 4})}
