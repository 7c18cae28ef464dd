"""Turn a sweep's JSON report into a Markdown table of ops by runtime.

opverify sweep --json sweep.json
python -m benchmarks.op_table sweep.json > docs/op-table.md
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opverify.pipeline.ops.index import FAMILIES, FAMILY_OF, OPS, PATTERN_FAMILY
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_COMPARED = (Verdict.PASS, Verdict.IMPRECISE, Verdict.MISMATCH)
_PREAMBLE = """# Ops by runtime

Generated from the report of a sweep; [Findings](findings.md) says what is behind the numbers. To renew it:

```sh
opverify sweep --json sweep.json
python -m benchmarks.op_table sweep.json > docs/op-table.md
```

A cell counts the op's cases that pass and, after `✗`, those with a finding, in bold if one is on ordinary data. The
other cases are unsupported or inconclusive, and a dash means that all are. An op counts as compared where a runtime
gave outputs that were judged: `pass`, `imprecise` or `mismatch`.
"""
_OPEN_SIZES = """
## Open sizes

The cases with [open sizes](calls.md#open-sizes) are counted here, and not above.
"""


def op_table(results: Sequence[Result]) -> Iterator[str]:
    yield _PREAMBLE
    if at_fixed_sizes := [result for result in results if "-open-" not in result.case]:
        yield from _tables(at_fixed_sizes, FAMILIES)
    if at_open_sizes := [result for result in results if "-open-" in result.case]:
        yield _OPEN_SIZES
        yield from _tables(at_open_sizes, {"ops at open sizes": tuple(OPS.values())})


def _tables(results: Sequence[Result], families: Mapping[str, Sequence[Op]]) -> Iterator[str]:
    by_target: dict[str, list[Result]] = defaultdict(list)
    by_op: dict[str | None, list[Result]] = defaultdict(list)
    for result in results:
        by_target[result.target].append(result)
        by_op[result.op].append(result)
    yield from _totals({**by_target, "Together": list(results)})
    devices = {result.environment.device for result in results if result.environment.device}
    yield f"\nRun on: {', '.join(sorted(devices))}."
    for family, ops in families.items():
        if names := [op.name for op in ops if op.name in by_op]:
            yield f"\n## {family[0].upper()}{family[1:]}\n"
            yield from _header("Op", "Cases", *by_target)
        for name in names:
            cells = (_cell([each for each in by_op[name] if each.target == target]) for target in by_target)
            yield _row(name, len({each.case for each in by_op[name]}), *cells)


def _totals(rows: dict[str, list[Result]]) -> Iterator[str]:
    seen = {result.verdict for results in rows.values() for result in results}
    verdicts = [verdict for verdict in Verdict if verdict in seen]
    yield from _header("Target", "Ops compared", "Patterns compared", *(f"`{verdict}`" for verdict in verdicts))
    for name, results in rows.items():
        compared = {result.op for result in results if result.op and result.verdict in _COMPARED}
        patterns = sum(FAMILY_OF[op] == PATTERN_FAMILY for op in compared)
        counts = Counter(result.verdict for result in results)
        yield _row(name, len(compared) - patterns, patterns, *(f"{counts[verdict]:,}" for verdict in verdicts))


def _cell(results: Sequence[Result]) -> str:
    passes = sum(result.verdict is Verdict.PASS for result in results)
    findings = [result for result in results if result.verdict.is_finding]
    if not findings:
        return str(passes or "-")
    bold = "**" if any(finding.profile == "ordinary" for finding in findings) else ""
    return f"{passes} {bold}✗{len(findings)}{bold}"


def _header(*titles: str) -> list[str]:
    return [_row(*titles), "|" + "---|" * len(titles)]


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    report = json.loads(Path(sys.argv[1]).read_bytes())
    print("\n".join(op_table([Result.model_validate(each) for each in report["results"]])))
