"""The short form of benchmarks/faults.py."""

from tests.support.faults import LEASE_SECONDS, Storm, Tally, undisturbed_results
from tests.support.lab import running_lab

SUITE = {
    "targets": ["mnn"],
    "cases": [{"sweep": op, "cases": 20} for op in ("Abs", "Floor*", "Maximum", "Sub", "Tanh")],
}


def test_no_fault_loses_doubles_or_changes_a_result(tmp_path, postgresql, redis_server):
    undisturbed = undisturbed_results(tmp_path / "undisturbed", SUITE)
    services = {"database_url": postgresql.new_database(), "broker_url": redis_server.url}
    with running_lab(tmp_path, lease_seconds=LEASE_SECONDS, **services) as lab:
        storm = Storm(lab)
        storm.add_services(redis_server, postgresql)
        storm.add_worker("the CPU worker")
        storm.add_worker("the device", "--device", "stormy", "--target", "mnn", environment=lab.elsewhere("device"))
        tally = storm.rage(storm.faults, SUITE, undisturbed, ["", "device=any"], results=len(undisturbed))
    assert (tally.lost, tally.doubled, tally.differing) == ([], [], [])
    assert tally.faults.total() == 8
    assert tally.verdicts["pass"] > len(undisturbed)


def test_the_tally_notices_each_kind_of_harm():
    def result(case, verdict="pass"):
        return {"case": case, "verdict": verdict, "message": "", "outputs": [], "draws": {}}

    tally = Tally()
    tally.add([result("b"), result("b"), result("c", "error")], {case: result(case) for case in "abc"})
    assert (tally.lost, tally.doubled, tally.differing) == (["a"], ["b"], [("c", "error", "")])
