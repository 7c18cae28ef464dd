"""What a reduced fault is known by: the ops, traits and symptom of the plainest graph that shows it."""

from opverify.pipeline.diagnose.bench import Bench, OutOfTime, Run
from opverify.pipeline.diagnose.reduction import Reduced
from opverify.pipeline.diagnose.simplifying import Symptom, ever_plainer
from opverify.pipeline.diagnose.traits import is_of_the_tensors, traits_of
from opverify.pipeline.spec.diagnoses import Fault, Identity

_OPEN_SIZES = "open sizes"
_OF_THE_SHAPE = ("keep_dims", "keepdims", "squeeze_dims")  # beside other ops, these only make the shapes fit


def identified(bench: Bench, fault: Fault, reduced: Reduced) -> Fault:
    """It stays as it is if the time runs out."""
    if reduced.recipe is None or not reduced.complete:
        return fault
    plainest = Run(reduced.recipe if reduced.open_only else reduced.recipe.at_fixed_sizes(), None, reduced.outcome)
    try:
        if not reduced.is_plainest:
            *_, plainest = plainest, *ever_plainer(bench, plainest)
    except OutOfTime:
        return fault
    recipe, symptom = plainest.recipe, Symptom.of(plainest.outcome)
    traits = [each for each in bench.ask(traits_of, recipe) if len(recipe.ops) == 1 or each not in _OF_THE_SHAPE]
    identity = Identity(
        format=recipe.frame.format,
        ops=tuple(sorted(node.op for node in recipe.ops)),
        attributes=tuple(sorted(each for each in traits if not is_of_the_tensors(each))),
        tensors=(*sorted(filter(is_of_the_tensors, traits)), *[_OPEN_SIZES] * bool(reduced.open_only)),
        stage=symptom.stage,
        cause=symptom.cause,
        signal=symptom.signal,
    )
    elements = sum(each.size for each in (*reduced.recipe.inputs.values(), *reduced.recipe.constants.values()))
    is_own = sorted(node.op for node in reduced.recipe.ops) == list(identity.ops)
    return fault.model_copy(update={"identity": identity, "elements": elements, "is_plainest": is_own})
