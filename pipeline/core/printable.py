"""Text from models and logs, made safe for a terminal or a file."""

import re

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """XML forbids most control characters, even escaped, and UTF-8 forbids lone surrogates."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0]).strip("'"), _COLOUR_CODE.sub("", text))
