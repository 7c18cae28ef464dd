"""List in docs/findings.md the faults that random graphs have found, each once its reproducer has failed again.

opverify explore --graphs 2000 --seed 0 --json first.json
python -m benchmarks.findings first.json [MORE.json]...
"""

import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import cpu_count
from pathlib import Path

from opverify.pipeline.spec.faults import Sighting, sightings_in, title_of
from opverify.pipeline.spec.results import Result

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
        """As the command that repeats it has it."""
        suite = re.search(r"\{.*\}", self.example.result.again or "")
        assert suite
        (case,) = json.loads(suite[0])["cases"]
        return f"`{', '.join(case['graph'])}`, {case['number']}, {self.example.result.seed}"


def fails_by_itself(sighting: Sighting) -> bool:
    """A script that stumbles over itself exits with 1 too, so what it prints must fit the fault."""
    if not (folder := sighting.fault.reproducer):
        return False
    done = subprocess.run([sys.executable, "reproduce.py"], cwd=folder, capture_output=True, text=True, check=False)
    has_outputs = Path(folder, "actual.npz").exists()
    return done.returncode == 1 and (not has_outputs or bool(_PRINTS_A_DIFFERENCE.search(done.stdout + done.stderr)))


def confirmed(sightings: Sequence[Sighting]) -> Row | None:
    shortest_first = sorted(sightings, key=lambda each: len(each.result.again or ""))
    example = next(filter(fails_by_itself, shortest_first[:_MOST_TRIES]), None)
    return example and Row(example, len(sightings))


def section(results: Sequence[Result]) -> Iterator[str]:
    by_key: dict[str, list[Sighting]] = defaultdict(list)
    # One with a doubt may only be an op that the target lacks, over which its converter stumbles.
    for sighting in (each for result in results for each in sightings_in(result) if not each.fault.doubt):
        by_key[sighting.key].append(sighting)
    with ThreadPoolExecutor(cpu_count()) as pool:
        rows = list(filter(None, pool.map(confirmed, by_key.values())))
    several = [row for row in rows if row.example.identity.ops[1:]]
    verdicts = Counter(result.verdict for result in results)
    findings = sum(count for verdict, count in verdicts.items() if verdict.is_finding)
    devices = ", ".join(sorted({each.environment.device for each in results if each.environment.device}))
    graphs = len({each.case for each in results})
    yield f"{graphs:,} graphs gave {len(results):,} results and {findings:,} findings, on {devices}."
    yield f"Those reduce to **{len(rows)} faults, {len(several)} of them of several ops**, whose reproducers failed"
    yield f"when they were run. Left out, since theirs did not: {len(by_key) - len(rows)}."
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
