import json
import shlex

import pytest
from click.testing import CliRunner

from opverify.cli.rules import rules
from opverify.cli.runs import runs
from opverify.cli.token import token
from opverify.cli.user import user
from opverify.cli.worker import worker
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.store.tokens import valid_token
from opverify.pipeline.store.users import user_with_password
from tests.support.stores import a_job, a_plan, results_of


@pytest.fixture
def store_settings(tmp_path):
    return Settings(home=tmp_path, database_url=None)


@pytest.fixture
def output_of(tmp_path):
    def invoke(command, line="", typed=None):
        environment = {"OPVERIFY_HOME": str(tmp_path), "OPVERIFY_DATABASE_URL": None, "OPVERIFY_BROKER_URL": None}
        outcome = CliRunner().invoke(command, shlex.split(line), typed, env=environment, catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    return invoke


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_a_password_is_read_from_standard_input_as_files_hold_it(output_of, store, saved):
    output_of(user, "add Ada --role admin", saved.format(" crème brûlée ").encode())
    assert user_with_password(store, "ada", " crème brûlée ").role == "admin"


def test_the_operator_changes_and_removes_an_account_and_its_tokens_follow(output_of, store):
    with pytest.raises(InvalidInput, match="10 to 200 characters"):
        output_of(user, "add ada", "")
    output_of(user, "add ada", "the first password")
    secret = output_of(token, "create laptop --user ada")
    output_of(user, "password ada", "the second password")
    output_of(user, "role ada viewer")
    assert user_with_password(store, "ada", "the second password")
    assert [each["role"] for each in json.loads(output_of(user, "list --json -"))["users"]] == ["viewer"]
    assert valid_token(store, secret).role == "viewer"
    with pytest.raises(InvalidInput, match='Did you mean "ada"'):
        output_of(user, "remove adda")
    output_of(user, "remove ada")
    assert valid_token(store, secret) is None


def test_a_token_is_printed_alone_listed_without_its_secret_and_revoked(output_of, store):
    (secret,) = output_of(token, "create nightly").splitlines()
    assert valid_token(store, secret).name == "nightly"
    assert "nightly" in (listed := output_of(token, "list"))
    assert secret not in listed
    with pytest.raises(InvalidInput, match='Did you mean "nightly"'):
        output_of(token, "revoke nighty")
    output_of(token, "revoke nightly")
    assert valid_token(store, secret) is None


def test_of_two_tokens_with_one_name_one_is_revoked_by_its_number(output_of, store):
    old, new = output_of(token, "create ci"), output_of(token, "create ci")
    with pytest.raises(InvalidInput, match="number of one: 1, 2"):
        output_of(token, "revoke ci")
    output_of(token, "revoke 1")
    assert (valid_token(store, old), valid_token(store, new).id) == (None, 2)


def test_runs_are_listed_as_plain_text_and_as_json(output_of, store, tmp_path):
    assert "No runs yet" in output_of(runs)
    jobs = [a_job(targets=["mnn", "xla"])]
    run_id = start_run(store, a_plan(jobs, "[bold]net\x1b]0;title\x07"))
    record_results(store, run_id, results_of(jobs))
    finish_run(store, run_id)
    row = output_of(runs, f"--json {tmp_path}/runs.json").splitlines()[1]
    assert all(part in row for part in (r"[bold]net\x1b]0;title\x07", "finished", "2/2", "2 pass"))
    (listed,) = json.loads((tmp_path / "runs.json").read_text())["runs"]
    assert (listed["id"], listed["state"], listed["verdicts"]) == (run_id, "finished", {"pass": 2})
    with pytest.raises(InvalidInput, match="Cannot write"):
        output_of(runs, f"--json {tmp_path}/runs.json/inner.json")


def test_a_rule_is_added_changed_and_retired_and_its_history_tells_it_all(output_of):
    output_of(rules, "add --target mnn --op 'Conv*' --of-largest 0.01 --reason Winograd --author first")
    output_of(rules, "change 1 --unset of-largest --budget 8 --reason tighter --author second")
    assert "target mnn, op Conv*  budget 8.0" in output_of(rules)
    output_of(rules, "retire 1 --reason fixed --author third")
    assert "No stored rules" in output_of(rules)
    assert "3 (retired)" in output_of(rules, "--all")
    history = json.loads(output_of(rules, "history 1 --json -"))["revisions"]
    assert [(step["author"], step["reason"], step.get("of_largest"), step.get("budget")) for step in history] == [
        ("first", "Winograd", 0.01, None),
        ("second", "tighter", None, 8),
        ("third", "fixed", None, 8),
    ]


@pytest.mark.parametrize(
    ("limits", "cause"), [("", "at least one of"), ("--atol nan", "atol"), ("--cosine 2", "cosine")]
)
def test_a_rule_that_makes_no_sense_is_refused(output_of, limits, cause):
    with pytest.raises(InvalidInput, match=cause):
        output_of(rules, f"add {limits} --reason because --author me")


def test_a_worker_without_a_broker_says_what_to_set(output_of):
    with pytest.raises(InvalidInput, match="needs OPVERIFY_BROKER_URL"):
        output_of(worker)
