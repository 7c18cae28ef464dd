"""What a case and target are known by within a run.

The first part leaves out the version that the target asks for, so that the same case under another pin can be looked
up from the digest alone.
"""

import hashlib
import json
from collections.abc import Mapping

from sqlalchemy import ColumnElement, String, func
from sqlalchemy.orm import QueryableAttribute

from opverify.pipeline.store.columns import storable

_CASE_DIGITS, _TARGET_DIGITS = 22, 10


def pair_digest(case_name: str, canonical_target: str, target: str) -> str:
    return _digest(_CASE_DIGITS, case_name, canonical_target) + _target_part(target)


def with_other_targets(pair: QueryableAttribute[str], others: Mapping[str, str]) -> ColumnElement[str]:
    """The digest that a result would have if its target were replaced by another pin of it."""
    digest = pair.expression
    for one, other in others.items():
        digest = func.replace(digest, _target_part(one), _target_part(other), type_=String)
    return digest


def _target_part(target: str) -> str:
    return _digest(_TARGET_DIGITS, storable(target))


def _digest(digits: int, *names: str) -> str:
    return hashlib.blake2b(json.dumps(names).encode(), digest_size=digits // 2).hexdigest()
