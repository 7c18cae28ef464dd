"""A toy toolchain that stands in for yours.

toy.py compile MODEL.pb PROGRAM
toy.py run PROGRAM MANIFEST INPUTS.npz OUTPUTS.npz
toy.py version
"""

import json
import sys
from pathlib import Path

import numpy as np

KERNELS = {
    "Identity": lambda x: x,
    "Abs": np.abs,
    "Neg": np.negative,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": lambda x: np.floor(x + 0.5).astype(x.dtype),  # the planted bug: halves should go to the even neighbour
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
}


def compile_graph(model, program):
    import tensorflow as tf

    steps = {}
    for node in tf.compat.v1.GraphDef.FromString(Path(model).read_bytes()).node:
        if node.op == "Const":
            value = tf.make_ndarray(node.attr["value"].tensor)
            steps[node.name] = {"values": value.ravel().tolist(), "shape": value.shape, "dtype": value.dtype.name}
        elif node.op in KERNELS:
            steps[node.name] = {"op": node.op, "inputs": list(node.input)}
        elif node.op != "Placeholder":
            sys.exit(f"no kernel for {node.op}")
    Path(program).write_text(json.dumps(steps))


def run(program, manifest, inputs, outputs):
    steps, ports, given = json.loads(Path(program).read_text()), json.loads(Path(manifest).read_text()), np.load(inputs)
    # The files are keyed by the model's names, and the manifest says which tensor of the graph each one is.
    known = {port["tensor"].removesuffix(":0"): given[port["name"]] for port in ports["inputs"]}

    def value_of(tensor):
        if (name := tensor.removesuffix(":0")) not in known:
            step = steps[name]
            if "op" in step:
                known[name] = KERNELS[step["op"]](*map(value_of, step["inputs"]))
            else:
                known[name] = np.array(step["values"], step["dtype"]).reshape(step["shape"])
        return known[name]

    np.savez(outputs, **{port["name"]: value_of(port["tensor"]) for port in ports["outputs"]})


if __name__ == "__main__":
    {"compile": compile_graph, "run": run, "version": lambda: print("1.0")}[sys.argv[1]](*sys.argv[2:])
