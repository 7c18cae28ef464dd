"""Plant one fault at random nodes of two networks. How often is it named exactly, and in how many conversions?

python -m benchmarks.localisation [--faults 50]
"""

import argparse
import os
import random
import statistics
import tempfile
from pathlib import Path

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.diagnose.diagnosis import diagnose_all
from opverify.pipeline.run.stages import prepare
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.sandbox.environment import QUIET_SETTINGS
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.targets.registry import TARGETS
from tests.support.planted import Planted
from tests.support.verifying import job_of

_NO_ARITHMETIC = ("Placeholder", "Const", "Identity", "StopGradient")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50, help="for each network")
    faults = parser.parse_args().faults
    os.environ.update(QUIET_SETTINGS, PYTHONPATH=str(Path(__file__).parents[1]))  # children import the target
    from tests.support import models

    TARGETS[Planted.name] = Planted
    networks = {
        "MobileNetV2": models.mobilenet_v2(size=64),
        "Transformer block": models.transformer_encoder(blocks=1),
    }
    with tempfile.TemporaryDirectory() as scratch, Verifier(Settings(home=Path(scratch)), slots=1) as verifier:
        for name, network in networks.items():
            network.save(path := Path(scratch, "network.keras"))
            batch_of_one = {network.inputs[0].name: (1, *network.inputs[0].shape[1:])}
            measure(verifier, name, {"model": path, "input_shapes": batch_of_one, "draws": 1}, faults)


def measure(verifier: Verifier, name: str, case: dict[str, object], faults: int) -> None:
    graph = prepare(verifier.stations[0], job_of(case, ["planted"])).variants[0].graph
    candidates = float_nodes(graph.data)
    planted = random.Random(0).sample(candidates, min(faults, len(candidates)))
    diagnoses, exact = [], 0
    for node in planted:
        job = job_of(case, [f"planted:wrong={node}"]).model_copy(update={"diagnosis": DiagnosisRequest()})
        (result,) = verifier.verify([job])
        if not result.verdict.is_finding:
            print(f"  does not reach the output: {node} ({result.verdict})", flush=True)
            continue
        (result,) = diagnose_all(verifier, [(job, result)])
        diagnoses.append(result.diagnosis)
        exact += result.culprits == (node,)
        if result.culprits != (node,):
            print(f"  missed: {node}; named {list(result.culprits)} {' '.join(result.notes)}", flush=True)
    print(f"{name}: {graph.nodes:,} nodes, of which {len(candidates)} compute floats; {len(planted)} faults planted")
    print(f"  {len(diagnoses)} reach the output, and {exact} of those are named exactly")
    done = [diagnosis for diagnosis in diagnoses if diagnosis]
    for label, figures in (
        ("conversions to localise", [each.conversions - each.reducing_conversions for each in done]),
        ("conversions in all", [each.conversions for each in done]),
        ("seconds", [each.seconds for each in done]),
    ):
        print(f"  {label}: median {statistics.median(figures):.3g}, most {max(figures):.3g}", flush=True)


def float_nodes(data: bytes) -> list[str]:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
    nodes = (node for node in graph.get_operations() if node.type not in _NO_ARITHMETIC)
    return [node.name for node in nodes if [tensor.dtype for tensor in node.outputs] == [tf.float32]]


if __name__ == "__main__":
    main()
