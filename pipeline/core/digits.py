"""How finely a text gives its numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from opverify.pipeline.core.tensors import Array

_NUMBER = re.compile(r"(?<![\w.])(?=\.?\d)(\d*)\.?(\d*)(?:[eE]([-+]?\d{1,3}))?(?![\w.])")


@dataclass(frozen=True)
class Digits:
    """The most that any of its numbers has. %.4f limits the decimals, and %g and %e the significant digits."""

    decimals: int
    significant: int

    def slack(self, values: Array) -> Array:
        """How far each of the values that were read can be from the one that was printed."""
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)
            spacing = np.nan_to_num(np.abs(np.spacing(values)).astype(np.float64))
            # 0.01 may have been read as a little less, which must not cost it its first digit.
            last_significant = np.floor(np.log10(sizes + spacing)) + 1 - self.significant
            half_step = np.power(10.0, np.maximum(last_significant, -self.decimals)) / 2
        # Reading rounds once more, unless the digits are enough to give the very same number back.
        return np.asarray(np.where(2 * half_step < spacing, 0, half_step + spacing / 2))


def digits_in(text: str) -> Digits | None:
    """None if it has no numbers."""
    forms = set()
    for number in _NUMBER.finditer(text):
        whole, fraction, exponent = number.groups("0")
        forms.add((len(fraction) - int(exponent), len((whole + fraction).lstrip("0"))))
    return finest(Digits(*form) for form in forms)


def finest(parts: Iterable[Digits | None]) -> Digits | None:
    """For texts of one printer. A few round numbers show less than it can do, since %g drops their zeros."""
    if not (known := [each for each in parts if each]):
        return None
    return Digits(max(each.decimals for each in known), max(each.significant for each in known))
