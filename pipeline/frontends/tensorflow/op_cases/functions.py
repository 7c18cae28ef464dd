"""The functions that an op case can name as a branch, a loop's condition or a loop's body."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput, suggest


def _multiply(x: Any, y: Any) -> list[Any]:
    return [x * y]


def _subtract(x: Any, y: Any) -> list[Any]:
    return [x - y]


def _row_sums(x: Any, y: Any) -> list[Any]:
    return [x + tf.reduce_sum(y, axis=-1, keepdims=True)]


def _below_limit(counter: Any, limit: Any, step: Any, x: Any) -> list[Any]:
    return [counter < limit]


def _above_limit(counter: Any, limit: Any, step: Any, x: Any) -> list[Any]:
    return [counter > limit]


def _accumulate(counter: Any, limit: Any, step: Any, x: Any) -> list[Any]:
    return [counter + step, limit, step, x + tf.cast(counter, x.dtype)]


def _recur(counter: Any, limit: Any, step: Any, x: Any) -> list[Any]:
    return [counter + step, limit, step, tf.tanh(tf.matmul(x, x))]


FUNCTIONS: dict[str, Callable[..., list[Any]]] = {
    function.__name__.lstrip("_"): function
    for function in (_multiply, _subtract, _row_sums, _below_limit, _above_limit, _accumulate, _recur)
}


def traced(name: object, operands: Sequence[Any]) -> Any:
    """The function of that name, for operands like these."""
    if not isinstance(name, str) or name not in FUNCTIONS:
        raise InvalidInput(f'An op case cannot call the function "{name}". {suggest(str(name), FUNCTIONS)}')
    specs = [tf.TensorSpec(operand.shape, operand.dtype) for operand in operands]
    return tf.function(FUNCTIONS[name], autograph=False).get_concrete_function(*specs)
