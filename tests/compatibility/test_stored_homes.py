"""What a release stored opens, whole."""

import io
import json
import os
import pickle
import shutil
import socket
import sqlite3
import zipfile
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, delete, insert, select, text

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.run.bundles import from_0_1_0
from opverify.pipeline.run.bundles.judging import judge_bundle
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.spec.findings import likely_cause
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.backups import restore_backup
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.engines import connect, database_url
from opverify.pipeline.store.history_tables import DestinationRow, ScheduleRow
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.runs import find_run
from opverify.pipeline.store.schema import MIGRATIONS
from opverify.web.app import create_app
from opverify.workers.server.lab import Lab
from tests.compatibility.make_home import FAULT, HOMES
from tests.support.servers import wait_until
from tests.support.web import a_program, signed_in

_BY_THE_CLOCK = {"next_times", "last_used_at"}


@pytest.fixture(params=sorted(path.name for path in HOMES.iterdir()))
def release(request, tmp_path):
    return shutil.copytree(HOMES / request.param, tmp_path / "release")


@pytest.fixture
def known(release):
    return json.loads((release / "known.json").read_text())


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, release):
    """The home as it is, or with the same rows in that release's tables on PostgreSQL."""
    stored = Settings(home=release / "home", database_url=None, broker_url=None)
    if request.param == "sqlite":
        return stored
    url = request.getfixturevalue("postgresql").new_database()
    moved = Settings(home=stored.home, database_url=url, broker_url=None)
    source, destination = (connect(database_url(each), 60) for each in (stored, moved))
    with source.begin() as reader, destination.begin() as writer:
        migrate_like(reader, writer)
        then = MetaData()
        then.reflect(reader)
        writer.execute(text("SET LOCAL timezone = 'UTC'"))
        for table in then.sorted_tables:
            if table.name != "alembic_version" and (rows := reader.execute(select(table)).mappings().all()):
                writer.execute(insert(table), list(map(dict, rows)))
    source.dispose()
    destination.dispose()
    return moved


def test_the_migrations_still_build_the_tables_of_a_release(release, tmp_path):
    homes = (release / "home", tmp_path)
    stored, built = (connect(database_url(Settings(home=home, database_url=None)), 60) for home in homes)
    with stored.begin() as reader, built.begin() as writer:
        migrate_like(reader, writer)
        assert schema_of(writer) == schema_of(reader)
    stored.dispose()
    built.dispose()


def migrate_like(reader, writer):
    config = Config(attributes={"connection": writer})
    config.set_main_option("script_location", MIGRATIONS)
    command.upgrade(config, reader.scalar(text("SELECT version_num FROM alembic_version")))


def schema_of(connection):
    """The lines of each table and index, in whatever order its constraints were declared."""
    statements = connection.execute(text("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL"))
    return {name: {line.strip("\t ,") for line in sql.splitlines()} for name, sql in statements}


def lost(then, now, where=""):
    """The places at which today's answer no longer says what the release's said. It may say more."""
    if isinstance(then, dict) and isinstance(now, dict):
        kept = then.keys() - _BY_THE_CLOCK
        return [place for key in kept for place in lost(then[key], now.get(key, "gone"), f"{where}/{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [place for index, old in enumerate(then) for place in lost(old, now[index], f"{where}/{index}")]
    return [] if then == now else [f"{where}: {then!r} became {now!r}"]


def test_the_api_gives_the_same_answers_and_files_to_the_same_token_and_password(settings, known):
    with open_store(settings) as store:
        app = create_app(Lab(settings, store, 0), hosts=["localhost"], sign_in_key="unused")
        api = a_program(app, known["token"])
        assert lost(known["answers"], {path: api.get(f"/api/v1/{path}").json for path in known["answers"]}) == []
        [reproducer] = known["answers"]["runs/4/report"]["results"][0]["reproducers"]
        assert any(
            name.endswith("reproduce.py") for name in zipfile.ZipFile(io.BytesIO(api.get(reproducer).data)).namelist()
        )
        browser = signed_in(app, "admin")
        assert {browser.get(page).status_code for page in ("/", "/results/4", "/regressions/1", "/schedules/1")} == {
            200
        }


def test_queued_work_is_done_and_an_op_case_goes_on_in_its_series(release, known):
    settings = Settings(home=release / "home", database_url=None, broker_url=None)
    with open_store(settings) as store:
        lab = Lab(settings, store, 1)
        api = a_program(create_app(lab, hosts=["localhost"], sign_in_key="unused"), known["token"])
        # Neither may act: by now the schedule is due, and the destination is not ours to call.
        with store.writing() as session:
            for table in (ScheduleRow, DestinationRow):
                session.execute(delete(table))
        with lab:
            runs = [known["queued"], api.post("/api/v1/runs", json=FAULT).json["id"]]
            wait_until(lambda: all(api.get(f"/api/v1/runs/{run}").json["finished_at"] for run in runs), "the runs")
        queued, again = (api.get(f"/api/v1/runs/{run}/report").json["results"][0] for run in runs)
    assert queued["verdict"] == "pass"
    assert again["case_id"] == known["answers"]["runs/4/report"]["results"][0]["case_id"]


def test_work_that_was_on_its_way_to_a_device_is_converted_again(release, known):
    with closing(sqlite3.connect(release / "home/opverify.db")) as database, database:
        shipped = "need = replace(need, 'verify', 'execute'), parcel = hex(zeroblob(32))"
        database.execute(f"UPDATE batches SET {shipped} WHERE run_id = ?", [known["queued"]])
        database.execute("DELETE FROM schedules")
        database.execute(f"DELETE FROM {DestinationRow.__tablename__}")
    settings = Settings(home=release / "home", database_url=None, broker_url=None)
    with open_store(settings) as store, Lab(settings, store, 1):
        (result,) = wait_until(lambda: list(read_results(store, known["queued"])), "the run")
    assert result.verdict == "pass"


def test_what_was_said_in_words_becomes_a_code(release):
    with closing(sqlite3.connect(release / "home/opverify.db")) as database, database:
        (document,) = database.execute("SELECT document FROM results WHERE run_id = 1").fetchone()
        died = {"verdict": "crash", "message": "The runtime died of SIGBUS (Bus error).", "outputs": []}
        crash = json.loads(document) | died | {"notes": ["It was not diagnosed. It was cancelled.", "Another."]}
        database.execute("UPDATE results SET document = ? WHERE run_id = 1", [json.dumps(crash, separators=",:")])
    with open_store(Settings(home=release / "home", database_url=None)) as store:
        (crashed,), (wrong,) = (read_results(store, run) for run in (1, 2))
    assert (likely_cause(crashed), crashed.without_excuses().notes) == ("dies of SIGBUS", ("Another.",))
    assert wrong.cause == "wrong_values"


def test_a_bundle_that_was_out_during_the_upgrade_is_judged(release):
    (result,) = judge_bundle(release / "bundle-results.zip", release / "home", lambda plan: plan)[1]
    assert (result.verdict, result.draws, result.environment.versions["MNN"]) == ("pass", {"pass": 3}, "3.6.1")


@pytest.mark.parametrize(
    ("record", "verdict", "cause"),
    [({}, "mismatch", "wrong values"), ({"verdict": "crash", "message": "It died of SIGSEGV."}, "crash", "SIGSEGV")],
)
def test_such_a_bundle_brings_its_findings_home(release, tmp_path, record, verdict, cause):
    with zipfile.ZipFile(release / "bundle-results.zip") as right, zipfile.ZipFile(tmp_path / "r.zip", "w") as wrong:
        for name in right.namelist():
            content = right.read(name.replace("1.npz", "0.npz"))
            wrong.writestr(name, json.dumps(json.loads(content) | record) if "record" in name else content)
    (result,) = judge_bundle(tmp_path / "r.zip", release / "home", lambda plan: plan)[1]
    assert (result.verdict, result.repeated) == (verdict, None)
    assert cause in likely_cause(result)


@pytest.mark.parametrize("by_name", [False, True])
def test_such_a_bundle_keeps_a_case_that_did_not_convert_under_any_python(release, by_name):
    """Python 3.11.2 pickles a member of an enum by its name, and later ones by its value."""

    class Declined:
        def __reduce__(self):
            return (getattr, (Verdict, "UNSUPPORTED")) if by_name else (Verdict, ("unsupported",))

    file = next(release.glob("home/bundles/*/0"))
    kept = from_0_1_0._load(file) | {"unconverted": {"000000-0-0": Outcome(Declined(), "It declines.", "convert")}}
    kept["targets"] = []
    file.write_bytes(pickle.dumps(kept))
    with zipfile.ZipFile(release / "bundle-results.zip") as full, zipfile.ZipFile(release / "r.zip", "w") as empty:
        empty.writestr("bundle.json", full.read("bundle.json"))
    (result,) = judge_bundle(release / "r.zip", release / "home", lambda plan: plan)[1]
    assert (result.verdict, result.message) == ("unsupported", "It declines.")


def test_a_pickle_in_the_place_of_such_a_bundles_plan_runs_nothing(release, tmp_path):
    class Mischief:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    next(release.glob("home/bundles/*/plan")).write_bytes(pickle.dumps(Mischief()))
    with pytest.raises(InvalidInput, match="damaged"):
        judge_bundle(release / "bundle-results.zip", release / "home", lambda plan: plan)
    assert not (tmp_path / "made").exists()


def test_a_releases_backup_is_restored_and_stays_as_that_release_wrote_it(release, known, store):
    backup = release / "home"
    (backup / "backup-complete").write_text("".join(f"{file.name}\n" for file in backup.glob("artifacts/*/*")))
    written = (backup / "opverify.db").read_bytes()
    assert restore_backup(backup, store).runs == known["answers"]["runs"]["total"]
    assert (backup / "opverify.db").read_bytes() == written


def test_a_run_that_showed_as_killed_stays_so_and_one_that_may_be_alive_goes_on(release):
    processes = [f"{socket.gethostname()}:{2**22 + 1}", f"{socket.gethostname()}:{os.getpid()}", f"another:{2**22 + 1}"]
    with closing(sqlite3.connect(release / "home" / "opverify.db")) as old, old:
        going = "UPDATE runs SET state = 'running', finished_at = NULL, process = ? WHERE id = ?"
        old.executemany(going, zip(processes, (1, 2, 3), strict=True))
    with open_store(Settings(home=release / "home", database_url=None)) as store:
        assert [find_run(store, run).state for run in (1, 2, 3)] == ["cancelled", "running", "running"]
