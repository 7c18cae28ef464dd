"""List in docs/findings.md the faults that random graphs have found, each once it has shown again.

opverify explore --graphs 2000 --seed 0 --json first.json
python -m benchmarks.findings first.json [MORE.json]...
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opverify.pipeline.ops.graphs.moves import moves
from opverify.pipeline.spec.faults import Sighting, sightings_in, title_of
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from tests.support.lab import OPVERIFY

_PAGE = Path(__file__).parents[1] / "docs" / "findings.md"
_GENERATED = re.compile(r"(?s)(?<=<!-- benchmarks.findings -->\n).*(?=<!-- end -->)")
_MOST_TRIES = 3  # of a fault's reproducers
_PRINTS_A_DIFFERENCE = re.compile(r"values differ|expected shape|is missing|needs inputs")


@dataclass(frozen=True)
class Row:
    example: Sighting
    graphs: int

    @property
    def graph(self) -> str:
        case = case_of(self.example.result)
        return f"`{', '.join(case['graph'])}`, {case['number']}, {self.example.result.seed}"


def case_of(result: Result) -> dict:
    """As the command that repeats it has it."""
    suite = re.search(r"\{.*\}", result.again or "")
    assert suite
    (case,) = json.loads(suite[0])["cases"]
    return case


def still_found(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """The cases and targets. A report may be older than a mended mistake of opverify's own."""
    alike: dict[tuple[str, int], dict[str, dict]] = defaultdict(dict)
    for result in (each for each in results if set(case_of(each)["graph"]) <= moves().keys()):
        alike[result.target, result.seed][result.case] = case_of(result)
    for (target, seed), cases in alike.items():
        with tempfile.TemporaryDirectory() as home:
            suite = json.dumps({"name": "explore", "seed": seed, "targets": [target], "cases": [*cases.values()]})
            words, variables = [OPVERIFY, "run", "-", "--json", "-"], os.environ | {"OPVERIFY_HOME": home}
            report = subprocess.run(words, input=suite, env=variables, capture_output=True, text=True, check=False)
        again = zip(cases, json.loads(report.stdout)["results"], strict=True)
        yield from ((case, target) for case, each in again if Verdict(each["verdict"]).is_finding)


def fails_by_itself(sighting: Sighting) -> bool:
    """A script that stumbles over itself exits with 1 too, so what it prints must fit the fault."""
    if not (folder := sighting.fault.reproducer):
        return False
    done = subprocess.run([sys.executable, "reproduce.py"], cwd=folder, capture_output=True, text=True, check=False)
    has_outputs = Path(folder, "actual.npz").exists()
    return done.returncode == 1 and (not has_outputs or bool(_PRINTS_A_DIFFERENCE.search(done.stdout + done.stderr)))


def shortest(sightings: Sequence[Sighting]) -> list[Sighting]:
    return sorted(sightings, key=lambda each: len(each.result.again or ""))[:_MOST_TRIES]


def confirmed(sightings: Sequence[Sighting], found: Set[tuple[str, str]]) -> Row | None:
    repeated = (each for each in shortest(sightings) if (each.result.case, each.result.target) in found)
    example = next(filter(fails_by_itself, repeated), None)
    return example and Row(example, len(sightings))


def section(results: Sequence[Result]) -> Iterator[str]:
    by_key: dict[str, list[Sighting]] = defaultdict(list)
    # One with a doubt may only be an op that the target lacks, over which its converter stumbles.
    for sighting in (each for result in results for each in sightings_in(result) if not each.fault.doubt):
        by_key[sighting.key].append(sighting)
    found = set(still_found([each.result for sightings in by_key.values() for each in shortest(sightings)]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(filter(None, pool.map(partial(confirmed, found=found), by_key.values())))
    several = [row for row in rows if row.example.identity.ops[1:]]
    verdicts = Counter(result.verdict for result in results)
    findings = sum(count for verdict, count in verdicts.items() if verdict.is_finding)
    devices = ", ".join(sorted({each.environment.device for each in results if each.environment.device}))
    graphs = len({each.case for each in results})
    yield f"{graphs:,} graphs gave {len(results):,} results and {findings:,} findings, on {devices}."
    yield f"Those reduce to **{len(rows)} faults, {len(several)} of them of several ops**, which showed again, both in"
    yield f"opverify and in their reproducers. Left out, since they did not: {len(by_key) - len(rows)}."
    for target in sorted({row.example.result.target for row in rows}):
        own = [row for row in rows if row.example.result.target == target]
        yield f"\n### `{target}` {own[0].example.result.runtime_version}\n"
        yield "| Fault | Graphs | One of them: ops, number, seed |\n|---|---|---|"
        for row in sorted(own, key=lambda row: (row not in several, title_of(row.example.identity))):
            yield f"| {title_of(row.example.identity)} | {row.graphs} | {row.graph} |"


if __name__ == "__main__":
    reports = (json.loads(Path(each).read_bytes()) for each in sys.argv[1:])
    text = "\n".join(section([Result.model_validate(each) for report in reports for each in report["results"]]))
    _PAGE.write_text(_GENERATED.sub(lambda _: f"{text}\n", _PAGE.read_text(encoding="utf-8")), encoding="utf-8")
