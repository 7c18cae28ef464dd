"""Small graphs, and two ways to verify them: through the sandbox, or in this process against given outputs."""

import contextlib
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest

from opverify.pipeline.core.codec import decode, encode
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.judge.judge import Judge, compare
from opverify.pipeline.run.plan import beside, plan_suite
from opverify.pipeline.run.prepared import Prepared
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.spec.suites import Suite

_numbers = itertools.count()


def write_graph(path, function, **inputs):
    """Each input is an array or a shape of float32. The function gives the output "y", or a dict of outputs."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        fed = {
            name: tf.compat.v1.placeholder(getattr(like, "dtype", "float32"), getattr(like, "shape", like), name)
            for name, like in inputs.items()
        }
        results = function(**fed)
        for name, tensor in (results if isinstance(results, dict) else {"y": results}).items():
            tf.identity(tensor, name)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def write_arrays(path, **arrays):
    np.savez(path, **arrays)
    return path


def job_of(case, targets=("xla",), **suite):
    suite = Suite.model_validate({"cases": [case], "targets": targets, **suite})
    return plan_suite(suite, locate=beside(Path()), default_targets=()).jobs[0]


def prepare_here(case, precision="float32", **suite):
    from opverify.pipeline.run.prepare import prepare_case

    job = job_of(case, **suite)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        return decode(encode(prepare_case(job, sorted({"float32", precision})), Prepared), Prepared)  # as from a child


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def through_half(values):
    return np.asarray(values).astype(np.float16).astype(np.float32)


def compare_all(expectations, actual, rule_for):
    """The outputs of one draw."""
    judge = Judge(rule_for)
    judge.add(expectations, actual)
    return judge.draws()[0]


class Subject:
    """A graph on given inputs, against which any output can be judged."""

    def __init__(self, folder, function, precision="float32", **arrays):
        stem = folder / f"subject{next(_numbers)}"
        model = write_graph(stem.with_suffix(".pb"), function, **arrays)
        inputs = write_arrays(stem.with_suffix(".npz"), **arrays)
        self.prepared = prepare_here({"name": "subject", "model": model, "inputs": inputs, "outputs": "y"}, precision)
        (self.expectation,) = self.prepared.variants[0].draws[0].expectations[precision]
        self.expected = self.expectation.values

    def judge(self, actual):
        return compare(self.expectation, np.asarray(actual))

    def verdict(self, actual):
        return self.judge(actual).verdict


@pytest.fixture
def subject(tmp_path):
    return lambda function, precision="float32", **arrays: Subject(tmp_path, function, precision, **arrays)


@pytest.fixture(scope="session")
def warm_verifier(tmp_path_factory):
    with Verifier(Settings(home=tmp_path_factory.mktemp("home")), slots=1) as verifier:
        yield verifier


@pytest.fixture
def verify_case(warm_verifier):
    """The results of one case, in the order of its targets."""
    return lambda case, *targets, **suite: list(warm_verifier.verify([job_of(case, targets, **suite)]))
