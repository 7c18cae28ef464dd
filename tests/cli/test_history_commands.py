import csv
import json
import shlex

import pytest
from click.testing import CliRunner

from opverify.cli.main import main
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.known import with_known_issues
from opverify.pipeline.history.standing import standing_of
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.rules import active_rules
from opverify.workers.periodic.schedules import list_schedules
from tests.support.history import Nights, a_result, webhook
from tests.support.stores import a_job, a_plan

FORMULA = "=SUM(A1)"
CASES = (FORMULA, "b", "c")


@pytest.fixture
def store_settings(tmp_path):
    return Settings(home=tmp_path, database_url=None)


@pytest.fixture
def opverify(tmp_path):
    def invoke(line, status=0):
        environment = {"OPVERIFY_HOME": str(tmp_path), "OPVERIFY_DATABASE_URL": None}
        outcome = CliRunner().invoke(main, shlex.split(line), env=environment, catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome.output

    return invoke


def broken():
    return [a_result("mismatch", case, version="2.0") for case in CASES[:2]] + [a_result("crash", "c")]


@pytest.fixture
def nights(store):
    nights = Nights(store)
    nights.run(*(a_result("pass", case) for case in CASES), name=FORMULA)
    nights.run(*broken(), name=FORMULA)
    return nights


def test_open_regressions_are_listed_in_groups_and_as_json(opverify, nights):
    assert opverify("regressions").splitlines()[:2] == [
        "BROKE  2 cases (Neg) on mnn; MNN 1.0 → 2.0",
        f"  #1  {FORMULA} (since run 2, open): pass → mismatch: it is mismatch",
    ]
    listed = json.loads(opverify("regressions --json -"))["regressions"]
    assert [(each["case"], each["target"], each["kind"]) for each in listed] == [(c, "mnn", "broke") for c in CASES]
    assert (listed[0]["last_good"]["version"], listed[0]["first_bad"]["run_id"]) == ("1.0", 2)
    assert "Broke: c on mnn" in opverify("runs show 2")
    nights.run(*(a_result("pass", case) for case in CASES))
    assert json.loads(opverify("regressions --json -")) == {"regressions": []}
    assert opverify("regressions --all").count("fixed in run 3") == 3
    assert [line.split()[4] for line in opverify("regressions show 3").splitlines()[-3:]] == ["pass", "crash", "pass"]


@pytest.mark.parametrize(
    ("command", "column"), [("regressions", "case"), ("runs", "name"), ("runs show 2", "case"), ("diff 1 2", "case")]
)
def test_a_name_that_looks_like_a_formula_stays_text_in_csv(opverify, nights, tmp_path, command, column):
    opverify(f"{command} --csv {tmp_path}/out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))[column] == f"'{FORMULA}"
    assert FORMULA in json.dumps(json.loads(opverify(f"{command} --json -")))


def test_triage_keeps_who_and_when_and_only_a_known_issue_stops_failing_runs(opverify, nights, store):
    opverify("regressions acknowledge 3 --author first")
    opverify("regressions known 1 --group --link https://example.com/7 --author second")
    nights.run(*broken())
    assert [each.id for each in standing_of(store, nights.last).regressions] == [3]
    steps = [each["triage"][0] for each in json.loads(opverify("regressions --json -"))["regressions"]]
    assert [(step["action"], step["author"]) for step in steps] == [("known", "second")] * 2 + [
        ("acknowledged", "first")
    ]
    assert all(step["created_at"] for step in steps)
    assert "Known by second" in opverify("regressions show 2")

    def expected():
        jobs = with_known_issues(store, a_plan([a_job(case, ["mnn"]) for case in CASES])).jobs
        return [bool(job.known_issue_for(job.targets[0], Verdict.MISMATCH)) for job in jobs]

    assert expected() == [True, True, False]
    nights.run(a_result("pass", "b"))
    assert expected() == [True, False, False]


def test_accepting_closes_a_regression_and_stores_its_rule(opverify, nights, store):
    assert "No tolerance covers regression 3" in opverify("regressions accept 2 3 --atol 1 --reason r --author me", 2)
    opverify("regressions accept 2 --budget 2000 --reason 'a faster kernel' --author me")
    opverify("regressions accept 3 --reason dropped --author me")
    assert [(rule.case, rule.target, rule.budget) for rule in active_rules(store)] == [("b", "mnn", 2000)]
    assert nights.run(a_result("pass", "b", units=1000, rule="budget 2000"), a_result("crash", "c")) == []
    assert [each.state for each in nights.regressions()] == ["open", "accepted", "accepted"]
    assert "is closed" in opverify("regressions acknowledge 2 --author me", 2)


def test_any_two_runs_can_be_compared_with_what_differs(opverify, nights):
    nights.run(a_result("pass", "b", "mnn@1.5", units=9, seed=7), a_result("error", "c"), a_result("pass", "new"))
    assert [each["kind"] for each in json.loads(opverify("diff 2 1 --json -"))["changes"]] == ["fixed"] * 3
    lines = opverify("diff 1 3").splitlines()
    assert lines[0] == "ACCURACY DRIFTED  b on mnn@1.5; MNN 1.0 → 1.5, seed 0 → 7"
    assert lines[3].startswith("OTHER VERDICT  c on mnn")
    assert lines[-1] == "2 changed, 0 unchanged, 1 only in run 1, 1 only in run 3"


def test_a_local_runs_digest_waits_until_it_is_sent(opverify, nights):
    with webhook() as hook:
        assert "secret-path" not in opverify(f"digest add team {hook.url}")
        nights.run(a_result("pass", "c"))
        assert "waiting" in opverify("digest list")
        hook.status = 500
        assert "did not reach" in opverify("digest test team", 3)
        opverify("digest send", 3)
        hook.status = 200
        opverify("digest send")
    assert [each["title"] for each in hook.received] == ["opverify run 3, suite: 1 fixed"]
    assert [each["state"] for each in json.loads(opverify("digest list --json -"))["deliveries"]] == ["delivered"]


def test_a_schedule_keeps_copies_of_its_suites_files(opverify, store, tmp_path):
    (tmp_path / "net").mkdir()
    for name in ("net/saved_model.pb", "x.npz", "y.npz"):
        (tmp_path / name).write_text(name)
    (tmp_path / "models.yaml").write_text("targets: ['recorded:outputs=y.npz']\ncases: [{model: net, inputs: x.npz}]")
    added = opverify(f"schedule add nightly {tmp_path}/models.yaml --cron '0 2 * * *' --time-zone asia/tokyo")
    assert "02:00 JST" in added
    assert str(tmp_path) not in repr(list_schedules(store))
    (tmp_path / "x.npz").unlink()
    assert "paused" in opverify("schedule pause nightly")
    assert opverify("schedule run nightly") == "Run 1 is queued.\n"
    (listed,) = json.loads(opverify("schedule list --json -"))["schedules"]
    assert (listed["suite"], listed["paused"], listed["last_run_id"]) == ("models", True, 1)
    opverify("schedule remove nightly")
    assert "No schedules" in opverify("schedule list")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("regressions show 99999999999999999999", "no regression"),
        ("regressions known 1 --link javascript:x --author me", "not a web address"),
        ("regressions accept 1 --reason ' ' --author me", "needs a reason"),
        ("regressions --json - --csv -", "both write"),
        ("diff 1 9", "no run 9"),
        ("runs show 0", "no run 0"),
        ("baseline unpin 1", "not a baseline"),
        ("digest remove team", 'no destination "team"'),
        ("schedule pause nightly", 'no schedule "nightly"'),
        ("schedule add n smok --cron @daily", 'Did you mean "smoke"'),
        ("schedule add n smoke --cron 2am", "cron expression"),
        ("schedule add n smoke --cron @daily --target mmn", 'no target "mmn"'),
    ],
)
def test_a_mistake_gets_a_message(opverify, nights, line, cause):
    assert cause in opverify(line, 2)


def test_baselines_are_listed_as_json_in_a_folder_that_is_made_for_it(opverify, nights, tmp_path):
    opverify("baseline pin 1 --author me")
    opverify(f"baseline list --json {tmp_path}/new/baselines.json")
    (pinned,) = json.loads((tmp_path / "new/baselines.json").read_text())["baselines"]
    assert (pinned["run_id"], pinned["author"]) == (1, "me")
