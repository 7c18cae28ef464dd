"""Respell a serialised GraphDef where there is no TensorFlow to parse it."""

from collections.abc import Iterator

_NODE_INPUT = 3 << 3 | 2  # the tag of NodeDef.input


def without_first_output_suffixes(nodes: bytes) -> bytes:
    """Nodes that read `x` where they read `x:0`. The GraphDef must hold nothing but nodes."""
    return b"".join(
        _field(tag, b"".join(_field(t, v.removesuffix(b":0") if t == _NODE_INPUT else v) for t, v in _fields(node)))
        for tag, node in _fields(nodes)
    )


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Every field of a node is a one-byte tag, a length in groups of seven bits, and the content."""
    while data:
        last = next(index for index in range(1, len(data)) if data[index] < 0x80)
        end = last + 1 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[1 : last + 1]))
        yield data[0], data[last + 1 : end]
        data = data[end:]


def _field(tag: int, content: bytes) -> bytes:
    head, size = [tag], len(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content
