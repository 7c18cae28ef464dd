"""The short form of benchmarks/faults.py."""

from tests.support.faults import DISKS, Tally, stormy_lab, undisturbed_results
from tests.support.namespaces import in_namespaces

SUITE = {
    "targets": ["mnn"],
    "cases": [{"sweep": op, "cases": 20} for op in ("Abs", "Floor*", "Maximum", "Sub", "Tanh")],
}


def test_no_fault_loses_doubles_or_changes_a_result(tmp_path):
    in_namespaces(in_a_storm, tmp_path, DISKS)


def in_a_storm(folder):
    undisturbed = undisturbed_results(folder / "undisturbed", SUITE)
    with stormy_lab(folder) as (_, storm):
        tally = storm.rage(storm.faults, SUITE, undisturbed, ["", "device=any"], results=12)
    assert (tally.lost, tally.doubled, tally.differing) == ([], [], [])
    assert tally.faults.total() == 13
    assert tally.verdicts["pass"] > len(undisturbed)


def test_the_tally_notices_each_kind_of_harm():
    def result(case, verdict="pass"):
        return {"case": case, "verdict": verdict, "message": "", "outputs": [], "draws": {}}

    tally = Tally()
    tally.add([result("b"), result("b"), result("c", "error")], {case: result(case) for case in "abc"})
    assert (tally.lost, tally.doubled, tally.differing) == (["a"], ["b"], [("c", "error", "")])
