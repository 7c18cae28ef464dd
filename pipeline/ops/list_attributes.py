"""Which attributes hold a list. For any other, a list is a grid's choices, and suites expand without TensorFlow."""

# Of every op in tf.raw_ops that maps tensors to tensors on a CPU; a test holds this against TensorFlow's registry.
_IN_EVERY_OP = frozenset(
    {
        *("strides", "dilations", "explicit_paddings", "ksize", "ksizes", "rates", "pooling_ratio", "padding_list"),
        *("window_strides", "explicit_padding", "lhs_dilation", "rhs_dilation", "area_range", "aspect_ratio_range"),
        *("shape", "value", "boundaries", "row_partition_types", "branches", "output_shapes", "output_types"),
        *("key", "ngram_widths", "select_cols", "field_names", "labels", "bad_color"),
        *("axes", "border", "order"),  # of the patterns
    }
)
_IN_ONE_OP = {
    ("squeeze", "axis"),
    *((op, "Tout") for op in ("if", "statelessif", "case", "statelesscase", "partitionedcall", "symbolicgradient")),
}


def takes_a_list(op: str, attribute: str) -> bool:
    return attribute in _IN_EVERY_OP or (op.casefold(), attribute) in _IN_ONE_OP
