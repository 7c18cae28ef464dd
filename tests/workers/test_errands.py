"""Inspections, diagnoses and fixes on demand, as the ledger and the coordinator see them."""

from datetime import timedelta
from io import BytesIO

import pytest
from sqlalchemy import func, select, update

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.core.errors import InvalidInput, NotFound
from opverify.pipeline.ops.layers import layer_cases
from opverify.pipeline.run.inspection import Inspected
from opverify.pipeline.run.plan import plan_suite
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.diagnoses import Diagnosis, DiagnosisRequest, Fault, Layer
from opverify.pipeline.spec.fixes import FixSearch
from opverify.pipeline.spec.op_cases import Sweep
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.one_result import find_result
from opverify.pipeline.store.references import Upload
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.runs import finish_run, list_runs, record_results, start_run
from opverify.pipeline.store.tables import BatchRow, ErrandRow
from opverify.pipeline.store.uploads import save_upload
from opverify.workers.agent.presence import Presence
from opverify.workers.agent.slot import Slot
from opverify.workers.protocol.routing import ANY_DEVICE, Placement, Step
from opverify.workers.queue.batches import submit_run
from opverify.workers.queue.coordinator import MOST_LOSSES, Coordinator
from opverify.workers.queue.diagnoses import ask_for_diagnosis, cancel_diagnosis, diagnosis_of, fix_of
from opverify.workers.queue.inspections import ask_for_inspection, find_inspection
from tests.support.fixes import fixed
from tests.support.stores import a_job, a_ledger, a_plan, a_worker, results_of

FOUND = Diagnosis(faults=[Fault(nodes=["y"], ops=["Neg"], verdict="mismatch", message="off")])


@pytest.fixture
def model(store):
    return ModelCase(model=save_upload(store, BytesIO(b"a model"), "net.pb", "ann").reference)


def a_finding(store, ledger, **details):
    """Result 1, of a lab's run that is over."""
    submit_run(store, a_plan([a_job()]), "ann")
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(lease.jobs, Verdict.MISMATCH, **details))


def recorded_by_a_command(store, entry, target="xla"):
    plan = plan_suite(Suite(cases=[entry], targets=[target], seed=5), locate=lambda path: path, default_targets=())
    job = plan.jobs[0].model_copy(update={"command": "opverify run suite.yaml"})
    record_results(store, run_id := start_run(store, plan), results_of([job], Verdict.MISMATCH))
    finish_run(store, run_id)
    return job


def test_an_inspection_waits_for_a_cpu_worker_and_is_no_run(store, model, tmp_path):
    ledger = a_ledger(store, a_worker("board", is_device=True))
    asked = ask_for_inspection(store, model, "ann")
    assert (asked.state, asked.reason) == ("waiting", "No worker with TensorFlow is there to open the model.")
    assert ledger.claim("board", None) is None

    a_ledger(store)
    assert find_inspection(store, asked.id).state == "queued"
    lease = ledger.claim("worker", None)
    assert (lease.need.step, lease.jobs[0].case, lease.jobs[0].trusted) == (Step.INSPECT, model, False)
    assert find_inspection(store, asked.id).state == "running"
    (answer := tmp_path / "answer").write_text(to_document(Inspected(problem="It is damaged.")))
    ledger.forward(lease.ticket, ledger.deposit(lease.ticket, answer))

    again = ask_for_inspection(store, model, "bob")
    assert (again.id, again.state, again.problem) == (asked.id, "finished", "It is damaged.")
    assert list_runs(store, 10) == []


def test_an_inspector_reads_only_that_model(store, model, tmp_path):
    other = save_upload(store, BytesIO(b"a secret"), "other.pb", "bob")
    ask_for_inspection(store, model, "ann")
    ledger = a_ledger(store)
    lease = ledger.claim("worker", None)
    with pytest.raises(MissingFile):
        ledger.fetch(lease.ticket, other.digest, tmp_path / "other")
    for case in (ModelCase(model=__file__), model.model_copy(update={"op_libraries": (model.model,)})):
        with pytest.raises(InvalidInput):
            ask_for_inspection(store, case, "ann")


def test_an_inspection_that_kills_its_workers_is_given_up_and_later_forgotten(store, model):
    asked, ledger = ask_for_inspection(store, model, "ann"), a_ledger(store, lease_seconds=-1)
    for _ in range(MOST_LOSSES):
        assert ledger.claim("worker", None)
        Coordinator(store, None, 600).step()
    assert ask_for_inspection(store, model, "ann").state == "failed"

    with store.writing() as session:
        session.execute(update(ErrandRow).values(finished_at=database_time(session) - timedelta(days=2)))
    assert ask_for_inspection(store, model, "ann").state == "queued"
    prune(store, None)
    with pytest.raises(NotFound):
        find_inspection(store, asked.id)
    with store.reading() as session:
        assert session.scalar(select(func.count(BatchRow.id))) == 1


def test_a_damaged_copy_fails_an_inspection_and_is_not_remembered_as_the_models_problem(store, store_settings, model):
    store.artifacts.path_of(Upload.parse(model.model).digest).write_bytes(b"rot")
    asked = ask_for_inspection(store, model, "ann")
    presence = Presence(store_settings, a_ledger(store), a_worker(is_only_worker=True))
    slot = Slot(presence)
    try:
        assert slot.claim_and_run()
    finally:
        slot.end_children()
        presence.stop()
    failed = find_inspection(store, asked.id)
    assert (failed.state, failed.problem, "Upload it again" in failed.reason) == ("failed", None, True)

    with store.writing() as session:
        session.execute(update(ErrandRow).values(finished_at=database_time(session) - timedelta(minutes=2)))
    assert ask_for_inspection(store, model, "ann").state == "queued"


def test_a_diagnosis_joins_its_result_and_leaves_the_run_as_it_was(store):
    excuse = "It was not diagnosed, since other stands for it."
    a_finding(store, ledger := a_ledger(store), notes=("A note.", excuse), undiagnosed=(excuse,))
    runs = list_runs(store, 10)
    for _ in range(2):
        ask_for_diagnosis(store, 1, "bob", seconds=7)
    lease = ledger.claim("worker", None)
    assert ledger.claim("worker", None) is None
    assert (lease.need.step, lease.run_id, lease.jobs[0].diagnosis.seconds) == (Step.DIAGNOSE, 1, 7)
    assert (diagnosis_of(store, 1).errand.state, diagnosis_of(store, 1).can_ask) == ("running", False)
    assert list_runs(store, 10) == runs

    assert ledger.report(lease.ticket, [lease.finding.model_copy(update={"diagnosis": FOUND})])
    result = find_result(store, 1)
    assert (result.diagnosis, result.notes, result.verdict) == (FOUND, ("A note.",), "mismatch")
    assert (diagnosis_of(store, 1).errand.state, list_runs(store, 10)) == ("finished", runs)
    with pytest.raises(InvalidInput, match="nothing more"):
        ask_for_diagnosis(store, 1, "bob")


def test_a_diagnosis_that_fails_says_why_and_can_be_asked_for_again(store):
    a_finding(store, ledger := a_ledger(store))
    ask_for_diagnosis(store, 1, "bob")
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, [lease.finding.noted("It could not be diagnosed. The disk is full.")])
    found = diagnosis_of(store, 1)
    assert (found.errand.state, found.can_ask, find_result(store, 1).notes) == ("failed", True, ())
    assert "disk is full" in found.errand.reason

    ask_for_diagnosis(store, 1, "bob")
    ledger.check_out("worker")
    assert "No worker serves xla" in diagnosis_of(store, 1).errand.reason
    for _ in range(2):
        Coordinator(store, None, -1).step()
    assert "Nobody took it" in diagnosis_of(store, 1).errand.reason


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_fix_and_a_diagnosis_that_are_sought_at_once_both_join_their_result(store, order):
    a_finding(store, ledger := a_ledger(store))
    runs, layers = list_runs(store, 10), (Layer(node="y", op="Neg"),)
    for fix in (True, True, False):
        ask_for_diagnosis(store, 1, "bob", seconds=7, fix=fix)
    leases = [ledger.claim("worker", None) for _ in range(2)]
    assert ledger.claim("worker", None) is None
    assert [(each.jobs[0].diagnosis.fix, each.jobs[0].diagnosis.fix_seconds) for each in leases] == [
        (True, 7),
        (False, 600),
    ]
    unfinished = Diagnosis(complete=False)
    gains = [{"diagnosis": unfinished, **fixed("/fix")}, {"diagnosis": FOUND, "culprits": ("y",), "layers": layers}]
    for at in order:
        ledger.report(leases[at].ticket, [leases[at].finding.model_copy(update=gains[at])])
    result = find_result(store, 1)
    assert (result.fix.folder, result.diagnosis, result.culprits, result.layers) == ("/fix", FOUND, ("y",), layers)
    assert (fix_of(store, 1).errand.state, result.verdict, list_runs(store, 10)) == ("finished", "mismatch", runs)
    with pytest.raises(InvalidInput, match="has none yet"):
        ask_for_diagnosis(store, 1, "bob", fix=True)


def test_a_search_in_vain_is_an_answer_and_one_that_fails_leaves_it_standing(store):
    why = "No node fails alone."
    a_finding(store, ledger := a_ledger(store), diagnosis=Diagnosis(), notes=(why,), undiagnosed=(why,))
    in_vain, states = FixSearch(message="Nothing helps."), []
    for brought in ({"fix_search": in_vain}, {"notes": ("The disk is full.",)}):
        ask_for_diagnosis(store, 1, "bob", fix=True)
        lease = ledger.claim("worker", None)
        ledger.report(lease.ticket, [lease.finding.model_copy(update=brought)])
        found = fix_of(store, 1)
        states.append((found.errand.state, found.errand.reason, found.fix_search, found.can_ask))
    assert states == [("finished", None, in_vain, True), ("failed", "The disk is full.", in_vain, True)]
    assert (find_result(store, 1).notes, diagnosis_of(store, 1).errand) == ((why,), None)


def test_the_slices_of_a_device_s_finding_go_to_its_class_after_a_restart_too(store, tmp_path):
    board = a_worker("board", is_device=True, device_class="Rock")
    ledger = a_ledger(store, a_worker(), board)
    (parcel := tmp_path / "parcel").write_text("cargo")
    submit_run(store, a_plan([a_job()]), "ann", placement=Placement(device=ANY_DEVICE))
    ticket = ledger.claim("worker", None).ticket
    ledger.forward(ticket, ledger.deposit(ticket, parcel))
    lease = ledger.claim("board", None)
    ledger.report(lease.ticket, results_of(lease.jobs, Verdict.MISMATCH))
    ledger.check_out("board")
    a_ledger(store, board.model_copy(update={"id": "again"}), a_worker("other", is_device=True, device_class="Pi"))

    ask_for_diagnosis(store, 1, "bob")
    ticket = ledger.claim("worker", None).ticket
    digest = ledger.deposit(ticket, parcel)
    assert not ledger.slice(ticket, digest).is_over
    prune(store, None)  # the run is over, but what passes between these workers must stay
    assert ledger.claim("other", None) is None
    asked = ledger.claim("again", None)
    ledger.fetch(asked.ticket, asked.parcel, tmp_path / "received")
    ledger.forward(asked.ticket, digest)
    assert ledger.slice(ticket, digest).answer == digest
    assert diagnosis_of(store, 1).errand.state == "running"


@pytest.mark.parametrize("suite", ["catalogue", "layers"])
def test_the_server_finds_a_command_s_built_in_case_again(store, suite):
    entry = Sweep(sweep="Pow", cases=1, draws=7) if suite == "catalogue" else layer_cases()[0]
    job = recorded_by_a_command(store, entry)
    ask_for_diagnosis(store, 1, "bob")
    (sent,) = a_ledger(store).claim("worker", None).jobs
    assert (sent.name, sent.case, sent.seed, sent.trusted) == (job.name, job.case, 5, False)


@pytest.mark.parametrize(
    ("entry", "target"),
    [
        ({"model": "/home/ann/net.pb"}, "xla"),
        ({"op": "Neg", "name": "Neg/float32-ordinary-b985f16e", "input_shapes": {"x": [2]}}, "xla"),
        ({"sweep": "Neg", "cases": 1}, "mnn:python=/bin/sh"),
    ],
)
def test_what_only_a_command_has_gets_the_command_that_diagnoses_it(store, entry, target):
    recorded_by_a_command(store, entry, target)
    found = diagnosis_of(store, 1)
    assert (found.can_ask, found.command) == (
        False,
        f"opverify run suite.yaml --target {target} --seed 5 --diagnose --layers",
    )
    assert fix_of(store, 1).command == f"opverify run suite.yaml --target {target} --seed 5 --fix fixes"
    with pytest.raises(InvalidInput, match="made on the command line"):
        ask_for_diagnosis(store, 1, "bob")


@pytest.mark.parametrize("fix", [False, True])
def test_a_cancelled_search_loses_its_lease_and_can_be_asked_for_again(store, fix):
    a_finding(store, ledger := a_ledger(store))
    state_of = fix_of if fix else diagnosis_of
    ask_for_diagnosis(store, 1, "ann", fix=fix)
    lease = ledger.claim("worker", None)
    cancel_diagnosis(store, 1, "bob", fix=not fix)
    assert state_of(store, 1).errand.state == "running"

    cancel_diagnosis(store, 1, "bob", fix=fix)
    assert not ledger.report(lease.ticket, results_of(lease.jobs, Verdict.MISMATCH, diagnosis=FOUND))
    after = state_of(store, 1)
    assert (after.errand.reason, after.can_ask) == ("It was cancelled by bob.", True)
    assert find_result(store, 1).diagnosis is None


def test_a_run_ends_with_its_finding_when_the_diagnosis_that_it_asked_for_is_cancelled(store):
    ledger = a_ledger(store)
    submit_run(store, a_plan([a_job()]).with_diagnosis(DiagnosisRequest()), "ann")
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(lease.jobs, Verdict.MISMATCH))
    assert diagnosis_of(store, 1).in_its_run.state == "queued"
    cancel_diagnosis(store, 1, "bob")
    result = find_result(store, 1)
    assert (result.verdict, list_runs(store, 1)[0].state) == ("mismatch", "finished")
    assert "It was not diagnosed. It was cancelled by bob." in result.notes
