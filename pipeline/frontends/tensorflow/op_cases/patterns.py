"""Groups of ops that converters fuse, written as a model's author would write them.

A function's positional parameters are the tensors of an op case, and its keywords are the attributes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput, suggest

Tensor: TypeAlias = Any

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "leaky_relu": tf.nn.leaky_relu,
    "tanh": tf.tanh,
    "clip": lambda x: tf.clip_by_value(x, -1, 1),
}


def _activated(x: Tensor, activation: str) -> Tensor:
    if activation not in _ACTIVATIONS:
        raise InvalidInput(f'There is no activation "{activation}". {suggest(str(activation), _ACTIVATIONS)}')
    return _ACTIVATIONS[activation](x)


def _sizes(x: Tensor) -> list[Any]:
    """A number for each size that is fixed, and a tensor for each that is open."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _padded(x: Tensor, border: Sequence[int], mode: str = "CONSTANT", fill: float = 0) -> Tensor:
    top, bottom, left, right = border
    return tf.pad(x, [[0, 0], [top, bottom], [left, right], [0, 0]], mode, fill)


def conv_bias_activation(
    x: Tensor, filter: Tensor, bias: Tensor, *, stride: int = 1, activation: str = "none"
) -> Tensor:
    y = tf.nn.conv2d(x, filter, stride, "SAME")
    return _activated(tf.nn.bias_add(y, bias) if bias.shape.rank == 1 else y + bias, activation)


def conv_batch_norm_activation(
    x: Tensor,
    filter: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    stride: int = 1,
    depthwise: bool = False,
    fused: bool = True,
    epsilon: float = 0.001,
    activation: str = "none",
) -> Tensor:
    y = (tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d)(x, filter, [1, stride, stride, 1], "SAME")
    if not fused:
        return _activated(tf.nn.batch_normalization(y, mean, variance, offset, scale, epsilon), activation)
    statistics = [tf.cast(tensor, tf.float32) for tensor in (scale, offset, mean, variance)]
    return _activated(tf.compat.v1.nn.fused_batch_norm(y, *statistics, epsilon, is_training=False)[0], activation)


def conv_scale_shift(x: Tensor, filter: Tensor, scale: Tensor, shift: Tensor, *, before: bool = False) -> Tensor:
    if before:
        return tf.nn.conv2d(x * scale + shift, filter, 1, "SAME")
    return tf.nn.conv2d(x, filter, 1, "SAME") * scale + shift


def transposed_conv_bias(
    x: Tensor, filter: Tensor, bias: Tensor, *, size: int | None = None, activation: str = "none"
) -> Tensor:
    """By default it doubles the height and the width."""
    batch, height, width, _ = _sizes(x)
    y = tf.nn.conv2d_transpose(x, filter, [batch, size or 2 * height, size or 2 * width, filter.shape[2]], 2, "SAME")
    return _activated(tf.nn.bias_add(y, bias), activation)


def dilated_conv_in_blocks(x: Tensor, filter: Tensor, *, rate: int, padding: str) -> Tensor:
    def convolve(blocks: Tensor, _rank: int, padding: str) -> Tensor:
        return tf.nn.conv2d(blocks, filter, 1, padding)

    return tf.nn.with_space_to_batch(x, [rate, rate], padding, convolve, filter_shape=filter.shape.as_list())


def pad_conv(
    x: Tensor,
    filter: Tensor,
    *,
    border: Sequence[int],
    mode: str = "CONSTANT",
    fill: float = 0,
    stride: int = 1,
    padding: str = "VALID",
) -> Tensor:
    return tf.nn.conv2d(_padded(x, border, mode, fill), filter, stride, padding)


def pad_pool(x: Tensor, *, border: Sequence[int], pool: str, padding: str = "VALID") -> Tensor:
    return tf.nn.pool(_padded(x, border), [3, 3], pool, [2, 2], padding)


def dense(x: Tensor, weights: Tensor, bias: Tensor, *, activation: str = "none") -> Tensor:
    return _activated(tf.matmul(x, weights) + bias, activation)


def affine_mat_mul(x: Tensor, scale: Tensor, shift: Tensor, weights: Tensor) -> Tensor:
    return tf.matmul(x * scale + shift, weights)


def layer_norm(
    x: Tensor, scale: Tensor, offset: Tensor, *, axes: Sequence[int] = (-1,), epsilon: float = 0.001
) -> Tensor:
    mean, variance = tf.nn.moments(x, list(axes), keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, epsilon)


def group_norm(x: Tensor, scale: Tensor, offset: Tensor, *, groups: int, epsilon: float = 0.001) -> Tensor:
    grouped = tf.reshape(x, [*_sizes(x)[:-1], groups, -1])
    mean, variance = tf.nn.moments(grouped, [1, 2, 4], keepdims=True)
    return tf.reshape((grouped - mean) * tf.math.rsqrt(variance + epsilon), _sizes(x)) * scale + offset


def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-6) -> Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis, keepdims=True) + epsilon) * scale


def l2_norm(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-12) -> Tensor:
    return tf.nn.l2_normalize(x, list(axes), epsilon)


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    if approximate:
        return tf.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + tf.math.erf(x / math.sqrt(2)))


def swish(x: Tensor, *, beta: float = 1) -> Tensor:
    return x * tf.sigmoid(x if beta == 1 else beta * x)


def hard_swish(x: Tensor, *, shift: float = 3, divisor: float = 6) -> Tensor:
    return x * tf.nn.relu6(x + shift) * (1 / divisor)


def hard_sigmoid(x: Tensor, *, slope: float = 1 / 6) -> Tensor:
    return tf.clip_by_value(x * slope + 0.5, 0, 1)


def mish(x: Tensor) -> Tensor:
    return x * tf.tanh(tf.nn.softplus(x))


def max_of_scaled(x: Tensor, *, slope: float = 0.1) -> Tensor:
    return tf.maximum(x, x * slope)


def p_relu(x: Tensor, slope: Tensor) -> Tensor:
    return tf.nn.relu(x) + -slope * tf.nn.relu(-x)


def softmax_by_hand(x: Tensor, *, axis: int, log: bool = False) -> Tensor:
    shifted = x - tf.reduce_max(x, axis, keepdims=True)
    powers = tf.exp(shifted)
    total = tf.reduce_sum(powers, axis, keepdims=True)
    return shifted - tf.math.log(total) if log else powers / total


def attention(x: Tensor, keys: Tensor, values: Tensor, *, scale: float | None = None, causal: bool = False) -> Tensor:
    scores = tf.matmul(x, keys, transpose_b=True) * (scale or x.shape[-1] ** -0.5)
    if causal and scores.shape[-2:].is_fully_defined():
        scores += np.triu(np.full(scores.shape[-2:], -1e4), 1)
    elif causal:
        rows, columns = map(tf.range, _sizes(scores)[-2:])
        scores -= 1e4 * tf.cast(rows[:, None] < columns, scores.dtype)
    return tf.matmul(tf.nn.softmax(scores), values)


def squeeze_excite(x: Tensor, weights: Tensor) -> Tensor:
    return x * tf.sigmoid(tf.nn.conv2d(tf.reduce_mean(x, [1, 2], keepdims=True), weights, 1, "VALID"))


def residual_add(x: Tensor, filter: Tensor, *, activation: str = "none") -> Tensor:
    return _activated(x + tf.nn.conv2d(x, filter, 1, "SAME"), activation)


def channel_shuffle(x: Tensor, *, groups: int) -> Tensor:
    return tf.reshape(tf.transpose(tf.reshape(x, [*_sizes(x)[:-1], groups, -1]), [0, 1, 2, 4, 3]), _sizes(x))


def split_and_join(x: Tensor, *, split: int, join: int) -> Tensor:
    return tf.reshape(tf.concat(tf.unstack(x, axis=split), join), _sizes(x))


def transposed_reduction(x: Tensor, *, order: Sequence[int], axes: Sequence[int], keep: bool = False) -> Tensor:
    return tf.reduce_mean(tf.transpose(x, order), axes, keepdims=keep)


def switch_and_merge(x: Tensor, *, threshold: float = 0) -> Tensor:
    """A branch as TensorFlow 1 writes it."""
    otherwise, then = tf.raw_ops.Switch(data=x, pred=tf.reduce_mean(x) > threshold)
    return tf.raw_ops.Merge(inputs=[otherwise * 2, tf.tanh(then)]).output


def counting_loop(x: Tensor, *, start: int, limit: int, step: int) -> Tensor:
    """Its bounds are constants, so a compiler works out the number of rounds and unrolls it."""
    return tf.while_loop(lambda count, _: count < limit, lambda count, y: (count + step, y * 0.5 + x), (start, x))[1]


def recurrence(x: Tensor, weights: Tensor, *, reverse: bool = False) -> Tensor:
    """A loop over time that reads and writes tensor lists, as a Keras RNN does."""
    return tf.scan(
        lambda state, row: tf.tanh(row + state @ weights), x, tf.zeros(_sizes(x)[1:], x.dtype), reverse=reverse
    )


def upsample(x: Tensor, *, factor: int, method: str) -> Tensor:
    return tf.image.resize(x, tf.shape(x)[1:3] * factor, method)


def pad_to_multiple(x: Tensor, *, multiple: int) -> Tensor:
    _, height, width, _ = _sizes(x)
    return _padded(x, [0, -height % multiple, 0, -width % multiple])


def split_heads(x: Tensor, *, heads: int) -> Tensor:
    batch, _, width = _sizes(x)
    return tf.transpose(tf.reshape(x, [batch, -1, heads, width // heads]), [0, 2, 1, 3])


def position_embedding(x: Tensor, table: Tensor, *, gather: bool = False) -> Tensor:
    length = _sizes(x)[1]
    return x + (tf.gather(table, tf.range(length)) if gather else table[:length])


def masked_mean(x: Tensor, *, length: int) -> Tensor:
    """Over the first steps of each sequence."""
    mask = tf.sequence_mask([length], _sizes(x)[1], x.dtype)[..., None]
    return tf.reduce_sum(x * mask, 1) / tf.reduce_sum(mask, 1)


def table_lookup(x: Tensor, *, key: Sequence[Any], value: Sequence[Any], default: Any, buckets: int = 0) -> Tensor:
    """With `buckets`, what the table lacks is hashed into so many numbers after its own."""
    keys, values = tf.constant(key, x.dtype), tf.constant(value, "int64" if isinstance(default, int) else None)
    table = tf.raw_ops.HashTableV2(key_dtype=keys.dtype, value_dtype=values.dtype, shared_name="table")
    with tf.control_dependencies([tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys, values=values)]):
        filled = tf.identity(table)
    found = tf.raw_ops.LookupTableFindV2(table_handle=filled, keys=x, default_value=tf.constant(default, values.dtype))
    found.set_shape(x.shape)
    if not buckets:
        return found
    size = tf.raw_ops.LookupTableSizeV2(table_handle=filled)
    return tf.where(tf.not_equal(found, default), found, tf.strings.to_hash_bucket_fast(x, buckets) + size)


def word_embedding(x: Tensor, *, key: Sequence[Any], width: int, lower: bool = False) -> Tensor:
    """Row 0 is for what the table lacks."""
    rows = table_lookup(tf.strings.lower(x) if lower else x, key=key, value=[*range(1, len(key) + 1)], default=0)
    return tf.gather(np.sin(np.arange((len(key) + 1) * width, dtype="float32")).reshape(-1, width), rows)


PATTERNS: dict[str, Callable[..., Tensor]] = {
    function.__name__.title().replace("_", ""): function
    for function in (
        *(conv_bias_activation, conv_batch_norm_activation, conv_scale_shift, transposed_conv_bias),
        *(dilated_conv_in_blocks, pad_conv, pad_pool, dense, affine_mat_mul),
        *(layer_norm, group_norm, rms_norm, l2_norm),
        *(gelu, swish, hard_swish, hard_sigmoid, mish, max_of_scaled, p_relu),
        *(softmax_by_hand, attention, squeeze_excite, residual_add),
        *(channel_shuffle, split_and_join, transposed_reduction),
        *(switch_and_merge, counting_loop, recurrence),
        *(upsample, pad_to_multiple, split_heads, position_embedding, masked_mean),
        *(table_lookup, word_embedding),
    )
}
