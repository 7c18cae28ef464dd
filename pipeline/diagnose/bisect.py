"""Find the releases of a runtime at which a case's verdict changes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from packaging.version import InvalidVersion, Version

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_FEW = 8  # so few are all tried, since halving misses a fault that comes and goes


@dataclass(frozen=True)
class Bisection:
    results: dict[str, Result]  # by version, oldest first
    skipped: dict[str, str]  # why each could not be tried

    @property
    def changes(self) -> list[tuple[str, str]]:
        return [
            (old, new) for old, new in pairwise(self.results) if self.results[old].verdict != self.results[new].verdict
        ]


def in_order(texts: Iterable[str]) -> list[str]:
    versions: dict[Version, str] = {}
    for text in filter(None, map(str.strip, texts)):
        try:
            versions.setdefault(Version(text), text.removeprefix("v"))
        except InvalidVersion:
            raise InvalidInput(f'"{text}" is not a version. Write, for example, --versions 3.2.0,3.4.0') from None
    if len(versions) < 2:
        raise InvalidInput("Bisecting takes two versions or more, such as --versions 3.2.0,3.4.0")
    return [versions[version] for version in sorted(versions)]


def bisect(versions: Sequence[str], verify: Callable[[str], Result], every: bool = False) -> Bisection:
    results: dict[str, Result] = {}
    skipped: dict[str, str] = {}
    while version := _next([each for each in versions if each not in skipped], results, every):
        result = verify(version)
        if result.verdict is Verdict.INVALID:
            raise InvalidInput(result.message)
        if result.verdict is Verdict.ERROR:
            skipped[version] = result.message
        else:
            results[version] = result
    return Bisection({each: results[each] for each in versions if each in results}, skipped)


def _next(versions: Sequence[str], results: dict[str, Result], every: bool) -> str | None:
    if not (untried := [each for each in versions if each not in results]):
        return None
    if every or len(versions) <= _FEW:
        return untried[0]
    if ends := [each for each in (versions[0], versions[-1]) if each in untried]:
        return ends[0]
    tried = [index for index, each in enumerate(versions) if each in results]
    no_lead = len({result.verdict for result in results.values()}) == 1
    for old, new in sorted(pairwise(tried), key=lambda pair: pair[0] - pair[1]):
        if new - old > 1 and (no_lead or results[versions[old]].verdict != results[versions[new]].verdict):
            return versions[(old + new) // 2]
    return None
