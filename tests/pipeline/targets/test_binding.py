from dataclasses import replace

import pytest

from opverify.pipeline.core.errors import InvalidInput, WrongInputs
from opverify.pipeline.core.frozen import Port, Unfed
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.binding import Slot, bind_inputs, bind_outputs

ARTIFACT = Artifact({}, (), (Port("zeta", "a:0", "float32", (2,)), Port("alpha", "b:0", "float32", (2,))), True)


def test_the_numbered_outputs_of_a_keras_export_follow_the_models_order():
    assert bind_outputs(ARTIFACT, [Slot(("output_1",), (2,)), Slot(("output_0",), (2,))]) == {"zeta": 1, "alpha": 0}


def test_an_input_that_the_source_has_and_the_case_leaves_out_is_no_finding():
    artifact, slots = Artifact({}, ARTIFACT.outputs[:1], (), True), [Slot(("zeta",)), Slot(("mask",))]
    with pytest.raises(WrongInputs, match='"mask"'):
        bind_inputs(artifact, slots)
    mask = Port("mask", "mask:0", "int32", (2,))
    assert bind_inputs(replace(artifact, unfed=(Unfed(mask),)), slots) == [*artifact.inputs, mask]


def test_outputs_that_a_converter_has_made_one_are_both_held_against_it():
    assert bind_outputs(replace(ARTIFACT, supplied=False), [Slot(("merged",), (2,))]) == {"zeta": 0, "alpha": 0}


def test_outputs_that_cannot_be_told_apart_are_never_guessed():
    with pytest.raises(InvalidInput, match="Cannot tell which output"):
        bind_outputs(ARTIFACT, [Slot(("first",), (2,)), Slot(("second",), (2,))])
