import json

from click.testing import CliRunner

from opverify.cli.ops import ops
from opverify.pipeline.ops.catalogue import expand
from opverify.pipeline.spec.op_cases import Sweep


def printed(*arguments):
    return CliRunner().invoke(ops, arguments, catch_exceptions=False).stdout


def test_json_lists_ops_apart_from_patterns(tmp_path):
    table = printed("--json", str(tmp_path / "ops.json"))
    listing = json.loads((tmp_path / "ops.json").read_text())
    gradients = {op["name"]: op["gradient"] for op in listing["ops"]}
    assert len(gradients) >= 250
    assert (gradients["Pow"], gradients["Less"], "Gelu" in gradients) == (True, False, False)
    assert "Gelu" in {pattern["name"] for pattern in listing["patterns"]}
    assert f"Ops: {len(gradients)}." in table


def test_cases_are_listed_under_the_names_that_run_them():
    names = [case.name for case in expand(Sweep(sweep="Pow"))]
    rows = printed("--op", "pow", "--list-cases").splitlines()[1:-2]
    assert [row.split()[0] for row in rows] == names
    assert [case["name"] for case in json.loads(printed("--op=pow", "--list-cases", "--json=-"))["cases"]] == names
