"""Read a protocol buffer file, binary or text."""

from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from opverify.pipeline.core import limits
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.formats import ModelFile

_LONGEST_CAUSE = 200


def read_proto(file: ModelFile, message: Any) -> Any:
    """Fill `message` from the file and return it."""
    kind = message.DESCRIPTOR.name
    if file.path.stat().st_size > limits.MODEL_BYTES:
        raise InvalidInput(f'"{file.path}" is larger than the limit of 2 GiB for a {kind}. Verify it in parts.')
    try:
        if file.is_text:
            text_format.Parse(file.path.read_text(encoding="utf-8-sig"), message)
        else:
            message.ParseFromString(file.path.read_bytes())
    except UnicodeDecodeError:
        raise InvalidInput(f'"{file.path}" is not UTF-8 text. Save it as UTF-8.') from None
    except (text_format.ParseError, RecursionError) as error:
        raise InvalidInput(
            f'"{file.path}" is not a valid text {kind}, or is truncated: {str(error)[:_LONGEST_CAUSE].rstrip(".")}. '
            "Correct that place, or export the model again."
        ) from None
    except DecodeError:
        raise InvalidInput(
            f'"{file.path}" is truncated or damaged: it does not parse as a {kind}. Copy or export the model again.'
        ) from None
    return message
