from pathlib import Path

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.run.plan import read_target
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.runs import find_run
from opverify.workers.protocol.routing import ANY_DEVICE, Offer, Placement, Priority, Step, wanted_as
from opverify.workers.queue.batches import submit_run
from opverify.workers.queue.control import cancel_run, waits_of
from opverify.workers.queue.coordinator import Coordinator
from opverify.workers.queue.database_ledger import DatabaseLedger
from opverify.workers.queue.roster import list_workers, set_drained
from tests.support.stores import a_job, a_ledger, a_plan, a_worker, results_of

PARCEL = "0" * 64
CPU = a_worker("cpu", ["xla"], device_class="Some CPU")
BOARD = a_worker("board", ["mnn"], is_device=True, labels=["arm"], device_class="Board")
PHONE = a_worker("phone", ["mnn"], is_device=True)


def reasons(store, run_id, wait_seconds=600):
    Coordinator(store, None, wait_seconds).step()
    return [wait.reason for wait in waits_of(store, run_id, wait_seconds)]


def convert(ledger):
    lease = ledger.claim("cpu", None)
    assert lease.need.step is Step.CONVERT
    ledger.forward(lease.ticket, PARCEL)


@pytest.mark.parametrize(
    ("offered", "wanted", "fits"),
    [
        ("mnn", "MNN:device=cpu", True),
        ("mnn", "mnn:precision=float16", True),
        ("mnn", f"mnn:model=upload:{PARCEL}/net.mnn", True),
        ("mnn", "mnn:device=vulkan", False),
        ("mnn:device=vulkan", "mnn", False),
        ("mnn:device=vulkan", "mnn:device=Vulkan,threads=2", True),
        ("mnn:precision=float16", "mnn", False),
        ("mnn", "xla", False),
        ("recorded", f"recorded:outputs=upload:{PARCEL}/y.npz,device=npu", True),
    ],
)
def test_an_offer_covers_any_options_but_those_it_fixes_and_the_hardware(offered, wanted, fits):
    assert a_worker(runs=[offered]).can_run(wanted_as(read_target(wanted, Path))) is fits


def test_a_pinned_version_is_served_only_by_a_worker_that_has_it():
    plain, pinned = Offer(name="mnn", installed="3.6"), Offer(name="mnn", version="3.4", installed="3.6")
    wanted = [parse_target(text) for text in ("mnn", "mnn@3.6", "mnn@3.4")]
    assert [list(map(offer.covers, wanted)) for offer in (plain, pinned)] == [[True, True, False], [False, False, True]]
    assert all(map(plain.model_copy(update={"allowed": ("mnn@3.*",)}).covers, wanted))


@pytest.mark.parametrize(
    ("asked", "takers"),
    [({"device": ANY_DEVICE}, ["board", "phone"]), ({"label": "arm"}, ["board"]), ({"device": "phone"}, ["phone"])],
)
def test_a_run_is_converted_on_a_cpu_and_executed_only_where_it_asked(store, asked, takers):
    ledger = a_ledger(store, CPU, BOARD, PHONE, a_worker("cpu with mnn"))
    submit_run(store, a_plan([a_job(targets=["mnn"])]), "ci", placement=Placement(**asked))
    assert ledger.claim("board", None) is None
    convert(ledger)
    taken = []
    for name in ("cpu", "cpu with mnn", "board", "phone"):
        if lease := ledger.claim(name, 1):
            taken.append(name)
            assert lease.parcel == PARCEL
            ledger.release(lease.ticket)
    assert taken == takers


def test_targets_that_no_one_worker_serves_go_their_own_ways_and_keep_their_order(store):
    jobs = [a_job(name, ["mnn", "litert", "xla"]) for name in "ab"]
    run_id = submit_run(store, a_plan(jobs), "ci")
    ledger = a_ledger(store, CPU, BOARD)
    assert reasons(store, run_id) == []
    assert reasons(store, run_id) == ["No worker with TensorFlow serves litert."]
    convert(ledger)
    for name in ("cpu", "board"):
        lease = ledger.claim(name, None)
        ledger.report(lease.ticket, results_of(lease.jobs))
    assert reasons(store, run_id, wait_seconds=1e-6) == []
    results = list(read_results(store, run_id))
    assert [(each.target, each.verdict) for each in results] == [
        ("mnn", "pass"),
        ("litert", "skipped"),
        ("xla", "pass"),
    ] * 2
    assert "serves litert" in results[1].message
    assert find_run(store, run_id).state == "finished"


def test_a_command_target_goes_to_its_device_though_a_cpu_worker_knows_it_too(store):
    cpu = CPU.model_copy(update={"runs": (Offer(name="mnn", is_spare=True),)})
    steps = []
    for workers in ([cpu], [cpu, BOARD]):
        ledger = a_ledger(store, *workers)
        reasons(store, submit_run(store, a_plan([a_job(targets=["mnn"])]), "ci"))
        steps.append(ledger.claim("cpu", None).need.step)
    assert steps == [Step.VERIFY, Step.CONVERT]


def test_nothing_is_converted_for_a_device_that_is_out_of_service_and_the_run_says_why(store):
    ledger = a_ledger(store, CPU)
    run_id = submit_run(store, a_plan([a_job(targets=["mnn"])]), "ci", placement=Placement(label="arm"))
    unserved = 'No worker serves mnn with the label "arm".'
    assert reasons(store, run_id) == [unserved]
    assert ledger.claim("cpu", None) is None
    DatabaseLedger(store, -1).check_in(BOARD, None)
    assert reasons(store, run_id) == [f'{unserved} "board" is silent.']
    ledger.check_in(BOARD, "it burns")
    assert reasons(store, run_id) == [f'{unserved} "board" is quarantined (it burns).']
    ledger.check_in(BOARD, None)
    assert reasons(store, run_id, wait_seconds=1e-6) == []
    convert(ledger)


def test_work_that_only_waits_its_turn_never_expires(store):
    a_ledger(store)
    run_id = submit_run(store, a_plan([a_job()]), "ci")
    assert reasons(store, run_id, 1e-6) == reasons(store, run_id, 1e-6) == []
    assert find_run(store, run_id).state == "queued"


def test_a_drained_worker_finishes_its_batch_and_stays_drained_after_a_restart(store):
    ledger = a_ledger(store, CPU)
    for _ in range(2):
        submit_run(store, a_plan([a_job()]), "ci")
    lease = ledger.claim("cpu", None)
    set_drained(store, "cpu", True)
    assert [(each.state, each.batches) for each in list_workers(store)] == [("drained", 1)]
    assert ledger.report(lease.ticket, results_of(lease.jobs))
    assert ledger.check_in(CPU.model_copy(update={"id": "restarted"}), None).drained
    assert ledger.claim("restarted", None) is None
    set_drained(store, "cpu", False)
    assert ledger.claim("restarted", None)
    with pytest.raises(InvalidInput, match='Did you mean "cpu"'):
        set_drained(store, "cpuu", True)


def test_a_local_worker_takes_an_interactive_run_before_a_nightly_one(store):
    submit_run(store, a_plan([a_job()]), "nightly", Priority.BACKGROUND)
    urgent = submit_run(store, a_plan([a_job()]), "ci")
    assert a_ledger(store).claim("worker", None).run_id == urgent


@pytest.fixture
def diagnosing(store):
    """The ledger, and a CPU worker's lease on the diagnosis of what the board found."""
    ledger = a_ledger(store, CPU, BOARD, PHONE, BOARD.model_copy(update={"id": "twin", "name": "twin"}))
    plan = a_plan([a_job(name, ["mnn"]) for name in ("good", "bad")]).with_diagnosis(DiagnosisRequest())
    submit_run(store, plan, "ci", placement=Placement(device=ANY_DEVICE))
    convert(ledger)
    lease = ledger.claim("board", None)
    ledger.report(lease.ticket, [*results_of(lease.jobs[:1]), *results_of(lease.jobs[1:], Verdict.MISMATCH)])
    return ledger, ledger.claim("cpu", None)


def test_a_diagnosis_keeps_its_run_open_and_its_slices_go_to_the_findings_class(store, diagnosing):
    ledger, lease = diagnosing
    assert (lease.finding.case, find_run(store, 1).state) == ("bad", "running")
    assert not ledger.slice(lease.ticket, PARCEL).is_over
    assert ledger.claim("phone", None) is None
    ledger.forward(ledger.claim("twin", None).ticket, "1" * 64)
    assert ledger.slice(lease.ticket, PARCEL).answer == "1" * 64
    ledger.report(lease.ticket, [lease.finding.model_copy(update={"culprits": ("y",)})])
    assert [each.culprits for each in read_results(store, 1)] == [(), ("y",)]
    assert (find_run(store, 1).state, find_run(store, 1).done) == ("finished", 2)


def test_a_finding_stands_when_its_diagnosis_is_cancelled(store, diagnosing):
    ledger, lease = diagnosing
    ledger.slice(lease.ticket, PARCEL)
    cancel_run(store, 1, "me")
    _, bad = read_results(store, 1)
    assert (bad.verdict, bad.notes) == ("mismatch", ("It was not diagnosed. The run was cancelled.",))
    assert (find_run(store, 1).state, ledger.claim("board", None)) == ("cancelled", None)


def test_a_diagnosis_whose_devices_are_gone_frees_its_worker(store, diagnosing):
    ledger, lease = diagnosing
    ledger.slice(lease.ticket, PARCEL)
    for name in ("board", "twin"):
        ledger.check_out(name)
    Coordinator(store, None, 600).step()
    assert ledger.slice(lease.ticket, PARCEL).is_over
    assert not ledger.report(lease.ticket, [lease.finding])
    assert reasons(store, 1) == ['No worker serves mnn on a device in the class "Board".']
