"""Results for a person at a terminal. Users' names and vendors' messages are never read as markup."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from opverify.pipeline.core.errors import some_of
from opverify.pipeline.core.printable import printable
from opverify.pipeline.report import fixes
from opverify.pipeline.report.details import (
    faithfulness,
    fidelity_in_brief,
    figures,
    first_wrong_step,
    heading,
    intervals_in_brief,
    is_known,
    layer_error,
    layer_figures,
    named_nodes,
    sizes_tried,
)
from opverify.pipeline.report.exit_status import uncompared_targets
from opverify.pipeline.report.groups import Group
from opverify.pipeline.report.overview import Overview, is_a_problem
from opverify.pipeline.spec.costs import Cost, Figure
from opverify.pipeline.spec.extent import WHOLE
from opverify.pipeline.spec.faults import DistinctFault, title_of
from opverify.pipeline.spec.fidelity import LayerFidelity
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.shapes import format_shape
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict

_MOST_IN_FULL = 20
_MOST_FAULTS_IN_FULL = 8
_STYLES = {
    Verdict.PASS: "green",
    Verdict.IMPRECISE: "bold yellow",
    Verdict.INVALID: "magenta",
    Verdict.ERROR: "magenta",
}


def new_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # one line a row, for grep
    return console


def verdict_text(verdict: Verdict, label: str | None = None) -> Text:
    return Text(label or verdict.value, _STYLES.get(verdict, "bold red" if verdict.is_finding else "dim"))


def new_table(*headings: str) -> Table:
    return Table(*(Column(each, overflow="fold") for each in headings), box=None, pad_edge=False)


def add_row(table: Table, *cells: Text | str) -> None:
    table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in cells))


def print_table(console: Console, table: Table) -> None:
    """Without the spaces that pad its last column."""
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def print_results(
    console: Console, results: Iterable[Result], named_targets: Collection[str], *, layers: bool = False
) -> None:
    """With `layers`, the results are read twice, so that their layers need not fit into memory."""
    run = Overview(results)
    if run.rows is None:
        print_table(console, _counts(run.counts))
        if run.declined:
            console.print()
            print_table(console, _rows(run.declined))
    else:
        print_table(console, _rows(run.rows))
        _print_costs(console, run.rows)
        _print_notes(console, run.rows)
    _print_timings(console, run.timed)
    for result in run.diagnosed:
        _print_layers(console, result)
    _print_fidelities(console, results if layers else ())
    groups = run.groups.in_order()
    for group in groups[:_MOST_IN_FULL]:
        _print_group(console, group)
    if rest := groups[_MOST_IN_FULL:]:
        console.print()
        print_table(console, _group_rows(rest))
    _print_faults(console, faults := run.faults.in_order())
    in_full = [each.smallest.result for each in faults if len(faults) <= _MOST_FAULTS_IN_FULL]
    _print_other_fixes(console, run.diagnosed, [*in_full, *(each.example for each in groups[:_MOST_IN_FULL])])
    if len(groups) > _MOST_IN_FULL and not run.diagnosed:
        _say(console, "\nMany of these are one fault. Add --diagnose to get one row for each.")
    _print_known_and_declined(console, run.diagnosed)
    for (verdict, message), (first, *others) in list(run.problems.items())[:_MOST_IN_FULL]:
        _announce(console, verdict, f"{first} and {len(others)} more" if others else first)
        _say(console, f"  {message}")
    for result in run.now_passing:
        assert result.known_issue
        reason = result.known_issue.reason
        _say(console, f"\n{result.case} on {result.target} now passes; it is a known issue: {reason}")
    _print_totals(console, run, named_targets)


def print_comparisons(console: Console, result: Result) -> None:
    """Each output of one result, with all its figures."""
    for comparison in result.outputs:
        verdict = verdict_text(comparison.verdict, comparison.verdict.upper())
        title = printable(f"  {heading(comparison)}, by {comparison.judged_by}")
        console.print(Text.assemble(verdict, title), soft_wrap=True)
        _say(console, f"  {comparison.message}")
        for label, value in figures(comparison):
            _say(console, f"  {label}: {value}", "dim")


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def _announce(console: Console, verdict: Verdict, title: str, *, known: bool = False) -> None:
    label = verdict_text(verdict, verdict.upper() + " (known)" * known)
    console.print(Text.assemble("\n", label, printable(f"  {title}")), soft_wrap=True)


def _rows(results: Sequence[Result]) -> Table:
    table, last_case = new_table("Case", "Target", "Verdict", "Detail"), None
    for column in table.columns[1:3]:
        column.min_width = min(12, max(len(result.target) for result in results) + 5)
    for result in results:
        verdict = verdict_text(result.verdict, f"{result.verdict} (known)" if is_known(result) else None)
        told_below = result.fails_the_run or is_a_problem(result)
        detail = Text("see below", "dim") if told_below else result.message
        add_row(table, "" if result.case == last_case else result.case, result.target, verdict, detail)
        last_case = result.case
    return table


def _counts(counts: Counter[tuple[str, Verdict]]) -> Table:
    verdicts = sorted({verdict for _, verdict in counts}, key=lambda each: (each is not Verdict.PASS, each.precedence))
    table = new_table("Target", *verdicts)
    for column in table.columns[1:]:
        column.justify = "right"
    for target in dict.fromkeys(target for target, _ in counts):
        cells = [verdict_text(each, f"{counts[target, each]:,}" if counts[target, each] else "-") for each in verdicts]
        add_row(table, target, *cells)
    return table


def _print_costs(console: Console, results: Sequence[Result]) -> None:
    """For each model, of the output that tells the most and has lost the most."""
    lines = []
    for result in (each for each in results if not each.op):
        if cost := min((each for each in result.costs if each.figures), key=_gravity, default=None):
            output = f" in {cost.output}" if len(result.costs) > 1 else ""
            over = f"{cost.samples:,} sample{'s' * (cost.samples != 1)}"
            lines.append(f"{result.case} on {result.target}, cost{output} over {over}: {', '.join(_spelled(cost))}")
            if worst := [str(each) for each in result.layer_costs[::-1] if each.estimate.value]:
                lines.append(f"  {'; '.join(worst)}")
    if lines:
        console.print()
    for line in lines:
        _say(console, line)


def _gravity(cost: Cost) -> tuple[int, float]:
    figure, estimate = next(iter(cost.figures.items()))
    return list(Figure).index(figure), estimate.value


def _spelled(cost: Cost) -> Iterator[str]:
    """Only the first has its interval."""
    for place, (figure, estimate) in enumerate(cost.figures.items()):
        text = figure.spelled(estimate.value) if place else figure.with_interval(estimate)
        if figure.is_a_change and (quality := cost.quality):
            name, form = ("accuracy", ".1%") if figure is Figure.ACCURACY else ("PSNR", ".2f")
            yield f"{name} {quality.source.value:{form}} → {quality.target.value:{form}}, {text}"
        else:
            yield f"{'SNR' if figure is Figure.SNR else 'agreement'} {text}"


def _print_notes(console: Console, results: Sequence[Result]) -> None:
    targets_by_note: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for note in (*_what_was_tried(result), *result.notes):
            targets_by_note.setdefault((result.case, note), []).append(result.target)
    targets_per_case = Counter(result.case for result in results)
    if targets_by_note:
        console.print()
    for (case, note), targets in targets_by_note.items():
        subject = case if len(targets) == targets_per_case[case] else f"{case} on {', '.join(targets)}"
        _say(console, f"{subject}: {note}", "dim")


def _print_timings(console: Console, timed: Iterable[tuple[str, str, Timing]]) -> None:
    table = new_table("Case", "Target", "Convert, ms", "Load, ms", "Run, ms", "Slowest node")
    for case, target, timing in timed:
        slowest = next((f"{node} ({ms:.3g} ms)" for node, ms in timing.nodes_ms.items()), "")
        run = f"{timing.median_ms:.3g} ± {timing.spread_ms:.2g}"
        add_row(table, case, target, f"{timing.convert_ms:,.0f}", f"{timing.load_ms:,.0f}", run, slowest)
    if table.row_count:
        console.print()
        print_table(console, table)


def _what_was_tried(result: Result) -> list[str]:
    count, shown = sizes_tried(result)
    sizes = " and at ".join(";".join(f"{name}:{text}" for name, text in size.items()) for size in shown)
    tried = [f"over {result.stream.steps:,} steps"] if result.stream else []
    if count > 1:
        tried.append(f"at {sizes}" if count == len(shown) else f"at {count:,} sizes within {sizes}")
    return [f"Tried {', '.join(tried)}."] if tried else []


def _with_versions(result: Result) -> str:
    converter = result.environment.versions.get("tf2onnx")
    more = (converter and f"(tf2onnx {converter})", (unit := result.environment.unit) and f'on "{unit}"')
    return " ".join(filter(None, (result.target, result.runtime_version, *more)))


def _print_group(console: Console, group: Group) -> None:
    result = group.example
    count = f": {group.cause}, {len(group.cases)} cases" if len(group.cases) > 1 else ""
    _announce(console, result.verdict, f"{group.subject if count else result.case} on {_with_versions(result)}{count}")
    _print_finding(console, result)


def _print_finding(console: Console, result: Result) -> None:
    _say(console, f"  {result.message}")
    for line in result.peculiarities:
        _say(console, f"  {line}")
    if step := first_wrong_step(result):
        _say(console, f"  first wrong step: {step}")
    _print_diagnosis(console, result)
    if result.again:
        _say(console, f"  again: {result.again}")
    _print_fix(console, result)


def _print_other_fixes(console: Console, diagnosed: Iterable[Result], shown: Collection[Result]) -> None:
    table = new_table("More findings", "Target", "Verdict", "Fix")
    for result in diagnosed:
        if result.fails_the_run and result.fix_search and not any(result is each for each in shown):
            add_row(table, result.case, result.target, verdict_text(result.verdict), fixes.in_brief(result))
    if table.row_count:
        console.print()
        print_table(console, table)


def _print_faults(console: Console, faults: Sequence[DistinctFault]) -> None:
    """A few in full, and many as a table."""
    table = new_table("Target", "Fault", "Cases", "Also in", "Reproducer")
    for fault in faults:
        result, reduced, title = fault.smallest.result, fault.smallest.fault, title_of(fault.smallest.identity)
        if len(faults) > _MOST_FAULTS_IN_FULL:
            add_row(
                table,
                result.target,
                title,
                f"{len(fault.cases):,}",
                some_of(fault.other_ops, 3),
                reduced.reproducer or "",
            )
            continue
        count = f", {len(fault.cases):,} cases" * (len(fault.cases) > 1)
        _announce(console, reduced.verdict, f"{title}, on {_with_versions(result)}{count}")
        if fault.other_ops:
            _say(console, f"  also in {some_of(fault.other_ops)}")
        _print_finding(console, result)
    if table.row_count:
        console.print()
        print_table(console, table)


def _print_known_and_declined(console: Console, diagnosed: Iterable[Result]) -> None:
    results = [each for each in diagnosed if (each.diagnosis or each.fix_search) and not each.fails_the_run]
    table = new_table("More cases", "Target", "Verdict", "Fix")
    for place, result in enumerate(results):
        if place >= _MOST_IN_FULL and result.op and result.fix_search:  # a sweep declines hundreds
            add_row(table, result.case, result.target, verdict_text(result.verdict), fixes.in_brief(result))
            continue
        _announce(console, result.verdict, f"{result.case} on {result.target}", known=is_known(result))
        if not result.diagnosis:
            _say(console, f"  {result.message}")
        _print_diagnosis(console, result)
        _print_fix(console, result)
    if table.row_count:
        console.print()
        print_table(console, table)


def _print_fix(console: Console, result: Result) -> None:
    for place, line in enumerate(fixes.lines(result)):
        _say(console, f"  {line}", "" if place else "bold green" if result.fix else "bold")


def _print_diagnosis(console: Console, result: Result) -> None:
    if (diagnosis := result.diagnosis) is None:
        return
    for fault in diagnosis.faults:
        _say(console, f"  culprit: {named_nodes(fault)}", "bold")
        for line in filter(None, (fault.message, fault.doubt)):
            _say(console, f"    {line}")
        if fault.reproducer:
            _say(console, f"    reproducer: {fault.reproducer}" + " (holds weights of the model)" * fault.holds_weights)
    for note in (each for each in result.faults if each.was_known):
        _say(console, f"  known fault: {note}")
    for refusal in diagnosis.declined:
        _say(console, f"  declined: {named_nodes(refusal)}", "bold")
        _say(console, f"    {refusal.message}")
    if not diagnosis.complete:
        _say(console, "  The time ran out, so this is the best answer so far.")


def _print_layers(console: Console, result: Result) -> None:
    if not result.layers:
        return
    table = new_table("Layer", "Op", "Shape", "Alone", "Accumulated", "Time, ms")
    for column in table.columns[3:]:
        column.justify = "right"
    for layer in result.layers:
        errors = (
            verdict_text(each.verdict, layer_error(each)) if each else layer_error(each)
            for each in (layer.alone, layer.accumulated)
        )
        shape = "" if layer.shape is None else format_shape(layer.shape)
        add_row(table, layer.node, layer.op, shape, *errors, "" if layer.ms is None else f"{layer.ms:.3g}")
    _say(console, f"\nLayers of {result.case} on {result.target}, with their errors in budget units")
    print_table(console, table)


def _print_fidelities(console: Console, results: Iterable[Result]) -> None:
    for result in results:
        if result.fidelity and result.fidelity.layers:
            _say(console, f"\nFidelity of {result.case} on {result.target}, {fidelity_in_brief(result.fidelity)}")
            if told := intervals_in_brief(result.fidelity):
                _say(console, told)
            _print_fidelity(console, result.fidelity.layers)


def _print_fidelity(console: Console, layers: Sequence[LayerFidelity]) -> None:
    labels = [label for label in layer_figures(layers[0]) if any(layer_figures(each)[label] for each in layers)]
    table = new_table("Layer", "Fidelity", *labels)
    for column in table.columns[2:]:
        column.justify = "right"
    for layer in layers:
        add_row(table, layer.head, verdict_text(*faithfulness(layer)), *map(layer_figures(layer).__getitem__, labels))
    print_table(console, table)
    for layer in (each for each in layers if each.remark):
        _say(console, f"  {layer.head}: {layer.remark}")


def _group_rows(groups: Sequence[Group]) -> Table:
    table = new_table("More findings", "Target", "Verdict", "Likely cause", "Cases", "For example")
    if diagnosed := any(group.example.reproducers for group in groups):
        table.add_column("Reproducer", overflow="fold")
    if sought := any(group.example.fix_search for group in groups):
        table.add_column("Fix", overflow="fold")
    for group in groups:
        example = group.example
        cells: list[Text | str] = [verdict_text(example.verdict), group.cause, str(len(group.cases)), example.case]
        cells += [", ".join(example.reproducers)] * diagnosed + [fixes.in_brief(example)] * sought
        add_row(table, group.subject, group.target, *cells)
    return table


def _print_totals(console: Console, run: Overview, named_targets: Collection[str]) -> None:
    for target in uncompared_targets(run.counts, named_targets):
        _say(console, f"\nNothing was really compared on {target}.")
    counts = Counter(verdict for _, verdict in run.counts.elements())
    if shortfall := WHOLE.shortfall(counts):
        _say(console, f"\n{shortfall}")
    if (sought := [each.fix for each in run.diagnosed if each.fix_search])[1:]:
        _say(console, f"\nA fix was found for {sum(map(bool, sought)):,} of the {len(sought):,} that were searched.")
    parts = [verdict_text(verdict, f"{counts[verdict]:,} {verdict}") for verdict in Verdict if counts[verdict]]
    console.print()
    console.print(Text(", ").join(parts) + (f" ({run.known:,} known)" if run.known else ""))
