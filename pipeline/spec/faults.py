"""One fault, one row: the findings of a run by what they reduce to."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from opverify.pipeline.spec.diagnoses import Fault, Identity, is_gross
from opverify.pipeline.spec.findings import likely_cause, urgency
from opverify.pipeline.spec.op_cases import RANDOM_GRAPH
from opverify.pipeline.spec.results import Result

_DIGITS_IN_KEY = 12
_URGENCIES, _ELEMENTS = 1 << 8, 1 << 40


@dataclass(frozen=True)
class Sighting:
    result: Result
    fault: Fault
    identity: Identity

    @property
    def key(self) -> str:
        """The same in every run, home and release of the target."""
        own = self.identity
        left_out = {"stage", "cause", "signal"} if is_gross(own.stage, own.cause, len(own.ops)) else {"signal"}
        facts = self.result.canonical_target + own.model_dump_json(exclude_defaults=True, exclude=left_out)
        return hashlib.sha256(facts.encode()).hexdigest()[:_DIGITS_IN_KEY]

    @property
    def rank(self) -> int:
        """The lower, the better it serves as the fault's example. One that is of nobody's model comes first."""
        drawback = 4 * (not self.fault.reproducer) + 2 * (not self.result.op) + (not self.fault.is_plainest)
        return (drawback * _URGENCIES + urgency(self.result)) * _ELEMENTS + min(self.fault.elements or 0, _ELEMENTS - 1)


def sightings_in(result: Result) -> Iterator[Sighting]:
    faults = result.diagnosis.faults if result.diagnosis else ()
    return (Sighting(result, fault, fault.identity) for fault in faults if fault.identity)


def goes_by_its_faults(result: Result) -> bool:
    """In a report, that is. A model goes by its name, and its faults by its nodes."""
    return result.op is not None and any(sightings_in(result))


def spelled_ops(identity: Identity) -> str:
    return " + ".join(op if count == 1 else f"{count} {op}" for op, count in Counter(identity.ops).items())


def title_of(identity: Identity) -> str:
    conditions = ", ".join((*identity.attributes, *identity.tensors))
    return f"{spelled_ops(identity)}{conditions and f' with {conditions}'}: {likely_cause(identity)}"


@dataclass
class DistinctFault:
    smallest: Sighting
    cases: dict[str, str | None]  # each with its op

    @property
    def other_ops(self) -> list[str]:
        """Those of the catalogue that show it, and that its title does not name."""
        return sorted({*filter(None, self.cases.values())} - {*self.smallest.identity.ops, RANDOM_GRAPH})


class DistinctFaults:
    """Of the findings that are not known issues."""

    def __init__(self) -> None:
        self._by_key: dict[str, DistinctFault] = {}

    def add(self, result: Result) -> None:
        for sighting in sightings_in(result) if result.fails_the_run else ():
            fault = self._by_key.setdefault(sighting.key, DistinctFault(sighting, {}))
            fault.smallest = min(fault.smallest, sighting, key=lambda each: each.rank)
            fault.cases[result.case] = result.op

    def in_order(self) -> list[DistinctFault]:
        """By target, and for each those of several ops first, since no sweep shows them."""

        def place(fault: DistinctFault) -> tuple[str, bool, str]:
            identity = fault.smallest.identity
            return fault.smallest.result.target, len(identity.ops) == 1, title_of(identity)

        return sorted(self._by_key.values(), key=place)
