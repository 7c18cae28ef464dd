"""The JSON report."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from pydantic_core import PydanticSerializationError, to_json

from opverify.pipeline.report.groups import Tallies, Tally
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

SCHEMA = 1


def report_json(results: Iterable[Result]) -> Iterator[str]:
    """Strict JSON in chunks, one result a line. Numbers that are not finite are null."""
    counts: Counter[Verdict] = Counter()
    tallies = Tallies()
    yield f'{{"schema": {SCHEMA},\n"results": ['
    for result in results:
        yield (",\n" if counts else "\n") + _encoded(result)
        counts[result.verdict] += 1
        tallies.add(result)
    yield '\n],\n"groups": ['
    yield ",".join(f"\n{_encoded_group(tally)}" for tally in tallies.in_order())
    yield f'\n],\n"counts": {json.dumps({verdict: counts[verdict] for verdict in Verdict})}}}\n'


def _encoded_group(tally: Tally) -> str:
    example = tally.example
    group = {"subject": tally.subject, "target": tally.target, "cause": tally.cause, "verdict": example.verdict}
    group_cases = {"profile": example.profile, "example": example.case, "cases": tally.cases}
    return to_json(without_surrogates(group | group_cases)).decode()


def _encoded(result: Result) -> str:
    try:
        return result.model_dump_json()
    except PydanticSerializationError:
        return to_json(without_surrogates(result.model_dump()), inf_nan_mode="null").decode()


def without_surrogates(value: object) -> object:
    """File names and logs that were not UTF-8 hold lone surrogates, which strict parsers refuse even when escaped."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    return list(map(without_surrogates, value)) if isinstance(value, list | tuple) else value
