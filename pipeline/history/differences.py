"""What differs between the circumstances of two results, and so what may have caused a change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath

from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.series_columns import rules_of

_HASH_SHOWN = 8
NOTHING_DIFFERS = "no version, file or setting changed"


class DifferenceAspect(StrEnum):
    VERSION = "version"
    FILE = "file"
    SETTING = "setting"
    HOST = "host"


@dataclass(frozen=True)
class Difference:
    aspect: DifferenceAspect
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        shown = _HASH_SHOWN if self.aspect is DifferenceAspect.FILE else None
        return f"{self.name} {(self.before or 'none')[:shown]} → {(self.after or 'none')[:shown]}"


def differences(before: Result, after: Result) -> tuple[Difference, ...]:
    old, new = before.environment, after.environment
    old_files, new_files = _by_name(old.files), _by_name(new.files)
    replaced = bool(old_files.keys() - new_files.keys() and new_files.keys() - old_files.keys())
    # A runtime that died could not say all that it is, and hosts and releases differ in the files that they see. So a
    # fact that one side lacks has not changed, unless one file has taken the place of another.
    return (
        *_differing(DifferenceAspect.VERSION, old.versions, new.versions),
        *_differing(DifferenceAspect.FILE, old_files, new_files, lacking_too=replaced),
        *_differing(DifferenceAspect.SETTING, before.setup, after.setup, lacking_too=True),
        *_differing(DifferenceAspect.SETTING, _settings(before), _settings(after)),
        *_redefined(before, after),
        *_differing(DifferenceAspect.HOST, {"host": old.host}, {"host": new.host}),
    )


def likely_cause(found: Sequence[Difference]) -> str:
    """Hosts come and go, so another host is never named."""
    return ", ".join(str(each) for each in found if each.aspect is not DifferenceAspect.HOST) or NOTHING_DIFFERS


def _settings(result: Result) -> dict[str, str | None]:
    return {
        "seed": str(result.seed),
        "device": result.environment.device,
        "precision": result.environment.precision,
        "judged by": (" and ".join(rules_of(result)) or "the budget") if result.outputs else None,
    }


def _redefined(before: Result, after: Result) -> Iterator[Difference]:
    """A diff pairs op cases by name, also after their shapes or data were edited."""
    if before.op and before.seed == after.seed and before.case_id != after.case_id:
        yield Difference(DifferenceAspect.FILE, "the case's definition", before.case_id, after.case_id)


def _by_name(files: Mapping[str, str]) -> dict[str, str]:
    """A checkout may be in another folder each time. Namesakes are numbered."""
    named, seen = {}, Counter[str]()
    for path, content in files.items():
        seen[name := PurePath(path).name] += 1
        named[f"{name} ({seen[name]})" if seen[name] > 1 else name] = content
    return named


def _differing(
    aspect: DifferenceAspect, old: Mapping[str, str | None], new: Mapping[str, str | None], *, lacking_too: bool = False
) -> Iterator[Difference]:
    for name in {**new, **old}:
        before, after = old.get(name), new.get(name)
        if before != after and (lacking_too or (before and after)):
            yield Difference(aspect, name, before, after)
