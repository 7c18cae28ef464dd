from types import SimpleNamespace

from opverify.pipeline.spec.diagnoses import Diagnosis, Fault
from opverify.workers.protocol.reproducers import with_reproducers_deposited
from tests.support.history import a_result


def test_a_reproducer_is_deposited_once_though_its_result_comes_back_for_its_layers(tmp_path):
    (folder := tmp_path / "lrn").mkdir()
    fault = Fault(nodes=("norm",), ops=("LRN",), verdict="mismatch", message="wrong", reproducer=str(folder))
    found = a_result("mismatch", reproducers=(str(folder),), diagnosis=Diagnosis(faults=(fault,)))
    workspace = SimpleNamespace(folder=tmp_path, lease=SimpleNamespace(run_id=7), deposit=lambda *_, **__: "abc")
    deposited = with_reproducers_deposited(found, workspace)
    assert deposited.reproducers == (deposited.diagnosis.faults[0].reproducer,) == ("/api/v1/runs/7/files/abc/lrn.zip",)
    assert with_reproducers_deposited(deposited, workspace) == deposited
