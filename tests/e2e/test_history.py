"""The history through the real commands, with real releases, workers and servers."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from sqlalchemy import update

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.host import installed_version
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.local_run import LocalRun
from opverify.pipeline.history.standing import standing_of
from opverify.pipeline.history.triage import accept, chosen_regressions, mark_known
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.database import database_time, open_store
from opverify.pipeline.store.history_tables import ScheduleRow
from opverify.pipeline.store.rules import active_rules
from tests.support.history import negator, webhook
from tests.support.lab import running_lab
from tests.support.servers import wait_until
from tests.support.stores import a_plan
from tests.support.verifying import job_of, write_arrays, write_graph


def listed(lab, *command):
    return json.loads(lab.command(*command, "--json", "-").stdout)


def open_regressions(lab):
    return [(each["case"], each["target"], each["kind"]) for each in listed(lab, "regressions")["regressions"]]


def test_real_releases_break_the_sign_of_a_large_integer_and_fix_select(tmp_path):
    write_graph(tmp_path / "sign.pb", lambda x: tf.sign(x), x=(large := np.int64([3_000_000_000, -3_000_000_000, 5])))
    write_arrays(tmp_path / "sign.npz", x=large)
    rows = {"c": np.float32([1, -1, 1]), "x": np.arange(1, 10, dtype=np.float32).reshape(3, 3)}
    write_graph(tmp_path / "select.pb", lambda c, x: tf.raw_ops.Select(condition=c > 0, x=x, y=-x), **rows)
    write_arrays(tmp_path / "select.npz", **rows)
    cases = [{"name": name, "model": f"{name}.pb", "inputs": f"{name}.npz"} for name in ("sign", "select")]
    (tmp_path / "suite.json").write_text(json.dumps({"cases": cases}))

    with running_lab(tmp_path) as lab:

        def replay(openvino, mnn, *flags, status):
            targets = ("--target", openvino, "--target", mnn, *flags)
            return lab.command("run", "suite.json", *targets, "--fail-on", "regression", status=status, cwd=tmp_path)

        assert "MISMATCH  select" in replay("openvino@2025.1.0", "mnn@3.2.0", "--start-history", status=0).stdout
        assert replay("openvino", "mnn@3.4.0", status=1).stdout.splitlines()[-3:-1] == [
            f"Broke: sign on openvino; openvino 2025.1.0 → {installed_version('openvino')}",
            "Fixed: select on mnn@3.4.0; MNN 3.2.0 → 3.4.0",
        ]
        assert "Fixed" not in replay("openvino@2025.1.0", "mnn@3.2.0", status=0).stdout
        assert open_regressions(lab) == [("sign", "openvino", "broke")]


def test_a_runtime_that_is_rebuilt_under_one_name_breaks_loses_support_and_is_fixed(tmp_path):
    cases = [{"name": op, "op": op, "input_shapes": {"x": [8]}, "draws": 1} for op in ("Neg", "Abs")]
    (tmp_path / "suite.json").write_text(json.dumps({"targets": ["negator"], "cases": cases}))
    with running_lab(tmp_path, targets_file=negator(tmp_path)) as lab:

        def with_build(build, *flags, status):
            (tmp_path / "build").write_text(build)
            lab.command("run", "suite.json", "--fail-on", "regression", *flags, status=status, cwd=tmp_path)
            return open_regressions(lab)

        assert with_build("right", "--start-history", status=0) == []  # though Abs has always been wrong
        assert with_build("wrong", status=1) == [("Neg", "negator", "broke")]
        assert with_build("right", status=0) == []
        assert with_build("declines", status=1) == [("Neg", "negator", "lost_support")]
        rerun = listed(lab, "runs")["runs"][0]
        assert (rerun["name"], rerun["verdicts"]) == ("re-run to confirm run 4", {"unsupported": 1})


def test_a_changed_recording_is_named_as_the_cause_and_other_inputs_are_another_question(tmp_path, warm_verifier):
    model, recording = write_graph(tmp_path / "net.pb", lambda x: -x, x=[2]), tmp_path / "y.npz"
    first, other = (write_arrays(tmp_path / f"x{n}.npz", x=np.float32([1, n])) for n in (2, 3))
    with open_store(Settings(home=tmp_path, database_url=None)) as store:

        def news(inputs, outputs):
            write_arrays(recording, y=np.float32(outputs))
            job = job_of({"model": model, "inputs": inputs}, [f"recorded:outputs={recording}"])
            list(run := LocalRun(a_plan([job]), store, warm_verifier))
            run.finish()
            return "".join(standing_of(store, run.id).news)

        assert news(first, [-1, -2]) + news(other, [-1, -2]) == ""
        assert re.fullmatch(r"Broke: net.pb on recorded:\S+; y.npz \w{8} → \w{8}", news(first, [-1, 2]))
        assert news(first, [-1, -2]).startswith("Fixed")


def test_a_scheduled_sweep_goes_through_celery_and_its_digest_arrives(tmp_path, postgresql, redis_server):
    services = {"database_url": postgresql.new_database(), "broker_url": redis_server.url}
    (tmp_path / "ops.yaml").write_text("cases: [{sweep: Neg, cases: 1}]")
    with running_lab(tmp_path, targets_file=negator(tmp_path), **services) as lab, webhook() as hook:
        lab.start("serve", "--port", "0")  # a second coordinator
        lab.serve()
        lab.worker()
        lab.command("digest", "add", "team", hook.url)
        lab.command("schedule", "add", "yearly", "ops.yaml", "--cron", "0 0 1 1 *", "--target", "negator", cwd=tmp_path)
        lab.command("schedule", "run", "yearly")
        assert [result["verdict"] for result in lab.results(1)] == ["pass"]

        (tmp_path / "build").write_text("wrong")
        with open_store(Settings(home=lab.home, **services)) as store, store.writing() as session:
            session.execute(update(ScheduleRow).values(next_due=database_time(session)))  # instead of the wait
        (digest,) = wait_until(lambda: hook.received, "the digest")
        assert digest["title"] == "opverify run 2, ops: 1 broke"
        assert "on negator; no version, file or setting changed" in digest["message"]
        runs = [(run["name"], run["submitted_by"]) for run in listed(lab, "runs")["runs"]]
        assert runs[:2] == [("re-run to confirm run 2", "opverify"), ("ops", "schedule yearly")]
        assert (len(runs), len(hook.received), len(open_regressions(lab))) == (3, 1, 1)


def test_triage_excuses_a_real_finding_only_as_far_as_it_went(tmp_path, warm_verifier):
    x = np.float32([0.5, 1, 2])
    case = {"model": write_graph(tmp_path / "net.pb", tf.tanh, x=[3]), "inputs": write_arrays(tmp_path / "x.npz", x=x)}
    with open_store(Settings(home=tmp_path, database_url=None)) as store:

        def fails(error):
            job = job_of(case, [f"recorded:outputs={write_arrays(tmp_path / 'y.npz', y=np.tanh(x) + error)}"])
            job = job.model_copy(update={"tolerances": tuple(active_rules(store))})
            (seen,) = run = LocalRun(a_plan([job]), store, warm_verifier)
            assert list(run.finish()) == [seen]
            return seen.fails_the_run, [each.id for each in standing_of(store, run.id).regressions]

        signed = {"author": "ann", "reason": "It is close enough."}
        assert [fails(0), fails(1e-3)] == [(False, []), (True, [1])]
        mark_known(store, chosen_regressions(store, [1]), "https://example.com/1", **signed)
        assert [fails(1e-3), fails(0.1), fails(1e-3)] == [(False, []), (True, [2]), (False, [])]
        with pytest.raises(InvalidInput, match="does not cover") as refusal:
            accept(store, chosen_regressions(store, [1]), ToleranceRule(budget=8), **signed)
        advised = float(re.search(r"take budget (.+)\.$", str(refusal.value))[1])
        accept(store, chosen_regressions(store, [1]), ToleranceRule(budget=advised), **signed)
        assert [fails(1e-3), fails(np.nan)] == [(False, []), (True, [3])]
