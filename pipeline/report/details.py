"""How reports and pages word the parts of a result."""

from collections.abc import Sequence
from decimal import ROUND_UP, Context

from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.costs import Cost, Figure
from opverify.pipeline.spec.diagnoses import Fault, LayerError, Refusal
from opverify.pipeline.spec.fidelity import Fidelity, LayerFidelity
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.shapes import format_shape
from opverify.pipeline.spec.streams import StepError
from opverify.pipeline.spec.verdicts import Verdict

# Each has a sign and a word as well as a colour.
SIGNS = {
    Verdict.PASS: "✓",
    Verdict.IMPRECISE: "≈",
    Verdict.MISMATCH: "≠",
    Verdict.CRASH: "✕",
    Verdict.TIMEOUT: "∞",
    Verdict.UNSUPPORTED: "∅",
    Verdict.INCONCLUSIVE: "?",
    Verdict.INVALID: "!",
    Verdict.ERROR: "!",
    Verdict.SKIPPED: "»",
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LOG_CHARACTERS = 8000
_MOST_NODES = 12
_MOST_ALIKE = 4
_MOST_SIZES = 5


def power_of_ten(power: int) -> str:
    return f"{10**power:g}" if -2 <= power <= 3 else "10" + str(power).translate(_SUPERSCRIPTS)


def log_tail(result: Result) -> str:
    if (cut := len(result.log) - _LOG_CHARACTERS) <= 0:
        return result.log
    return f"[{cut:,} earlier characters are in the JSON report]\n{result.log[cut:]}"


def now_passes(result: Result) -> bool:
    return result.known_issue is not None and result.verdict is Verdict.PASS


def is_known(result: Result) -> bool:
    return result.known_issue is not None and result.verdict.is_finding


def was_wrong_once(result: Result) -> bool:
    """It is no finding, since only a used process gave it. But nobody should have to search for it."""
    return result.verdict is Verdict.INCONCLUSIVE and result.repeated is False


def heading(comparison: Comparison) -> str:
    draw = f", {comparison.draw}" if comparison.draw else ""
    return f"{comparison.output} ({comparison.dtype} {list(comparison.shape)}{draw})"


def figures(comparison: Comparison) -> list[tuple[str, str]]:
    """Each figure that was measured, with its label."""
    if (metrics := comparison.metrics) is None:
        return []
    shown = [("Wrong elements", f"{metrics.wrong:,} of {metrics.elements:,}")]
    if comparison.verdict.is_finding and not metrics.wrong:  # it was judged as a whole, as a quantised output is
        shown = [("Elements", f"{metrics.elements:,}")]
    if metrics.wrong_special:
        shown.append(("Misplaced NaN or infinity", f"{metrics.wrong_special:,}"))
    measured = (
        ("Worst error in budget units", metrics.units, "{:.3g}"),
        ("Units allowed", metrics.limit, "{:.3g}"),
        ("Bits lost", metrics.bits_lost, "{:.1f}"),
        ("Largest absolute error", metrics.max_absolute, "{:.3g}"),
        ("Largest relative error", metrics.max_relative, "{:.3g}"),
        ("Largest error in ULP", metrics.max_ulp, "{:.3g}"),
        ("Cosine similarity", metrics.cosine, "{:.7f}"),
        ("Signal to noise", metrics.snr_db, "{:.1f} dB"),
        ("Top-1 agreement", metrics.top1_agreement, "{:.1%}"),
        ("Top-5 agreement", metrics.top5_agreement, "{:.1%}"),
        ("Smallest passing atol", _rounded_up(metrics.passing_atol), "{:.3g}"),
        ("Smallest passing rtol", _rounded_up(metrics.passing_rtol), "{:.3g}"),
    )
    shown += [(label, form.format(value)) for label, value, form in measured if value is not None]
    return shown + [("Nearer the oracle than the reference", "yes")] * metrics.nearer_than_tensorflow


def _rounded_up(tolerance: float | None) -> float | None:
    """Rounded down, it would not pass."""
    return tolerance and float(Context(prec=3, rounding=ROUND_UP).create_decimal(repr(tolerance)))


def joined_nodes(found: Fault | Refusal | LayerFidelity) -> str:
    names = [f"{node} ({op})" for node, op in zip(found.nodes, found.ops, strict=True)]
    if len(names) > _MOST_NODES:
        names = [*names[: _MOST_NODES - 1], f"{len(names) - _MOST_NODES:,} more", names[-1]]
    return " + ".join(names)


def named_nodes(found: Fault | Refusal) -> str:
    alike = f", and {found.alike:,} more like it" if isinstance(found, Refusal) and found.alike else ""
    whole = f"the {found.whole} as a whole" if isinstance(found, Fault) else ""
    return (joined_nodes(found) or whole) + (f' in "{found.signature}"' if found.signature else "") + alike


def layer_error(error: LayerError | None) -> str:
    if error is None:
        return "not run"
    if error.units is None:
        return error.verdict
    figure = f"{error.units:,.0f}" if 100 <= error.units < 1e6 else f"{error.units:.2g}"
    return figure if error.verdict is Verdict.PASS else f"{figure} {error.verdict}"


def faithfulness(layer: LayerFidelity) -> tuple[Verdict, str]:
    """The verdict whose colour it takes, and its words."""
    if layer.excess is None:
        return Verdict.INCONCLUSIVE, "? not judged"
    return (Verdict.MISMATCH, "≠ unfaithful") if layer.is_unfaithful else (Verdict.PASS, "✓ faithful")


def layer_figures(layer: LayerFidelity) -> dict[str, str]:
    """By label. What was not measured is empty."""
    excess, shares = layer.excess, {figure: figure.with_interval(each) for figure, each in layer.figures.items()}
    return {
        "Error / limit": "" if excess is None else f"{excess:,.2f}" if excess < 1000 else f"{excess:.3g}",
        "Share of loss": shares.get(Figure.LAYER_SHARE, ""),
        "Clipped": shares.get(Figure.CLIPPED, ""),
        "SNR": "" if layer.snr_db is None else f"{layer.snr_db:.1f} dB",
        "Step": "" if layer.step is None else f"{layer.step:.3g}",
    }


def fidelity_in_brief(fidelity: Fidelity) -> str:
    layers, samples = fidelity.layers, fidelity.samples
    unfaithful, unjudged = sum(each.is_unfaithful for each in layers), sum(each.excess is None for each in layers)
    counts = {"unfaithful": unfaithful, "not judged": unjudged, "faithful": len(layers) - unfaithful - unjudged}
    told = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return f"{len(layers):,} layer{'s' * (len(layers) != 1)} on {samples:,} sample{'s' * (samples != 1)}: {told}."


def intervals_in_brief(fidelity: Fidelity) -> str:
    counts = {"Shares are of": fidelity.loss_share_samples, "clipping is of": fidelity.clipped_samples}
    told = ", and ".join(f"{what} {count:,} sample{'s' * (count != 1)}" for what, count in counts.items() if count)
    return told and f"{told[0].upper()}{told[1:]}; brackets hold 95% intervals."


def cost_figures(cost: Cost) -> dict[str, str]:
    """By label, each with its interval."""
    shown = {}
    if quality := cost.quality:
        # A side's own figure is no change, so it is spelled like the other share, or the other figure in dB.
        name, like = ("Accuracy", Figure.AGREEMENT) if quality.measure == "accuracy" else ("PSNR", Figure.SNR)
        shown[f"{name} of the source"] = like.with_interval(quality.source)
        shown[f"{name} of the target"] = like.with_interval(quality.target)
    for figure, estimate in cost.figures.items():
        shown[figure.label[0].upper() + figure.label[1:]] = figure.with_interval(estimate)
    return shown


def step_error(error: StepError) -> str:
    measures = ((error.share, "{:.3g} times what is allowed"), (error.max_absolute, "off by {:.3g}"))
    told = [form.format(value) for value, form in measures if value]
    return ", ".join(["wrong"] * error.wrong + told) or "agrees"


def first_wrong_step(result: Result) -> str | None:
    stream = result.stream
    return f"{stream.first_wrong:,} of {stream.steps:,}" if stream and stream.first_wrong else None


def sizes_tried(result: Result) -> tuple[int, list[dict[str, str]]]:
    """How many differ, and the shapes of each. Many are one with ranges, such as `1~32,8` for a cache that grows."""
    sizes = list({tuple(size.items()): size for size in result.sizes if size}.values())
    if len(sizes) <= _MOST_SIZES:
        return len(sizes), [_briefly({name: format_shape(shape) for name, shape in size.items()}) for size in sizes]
    by_input: dict[str, dict[int, list[tuple[int, ...]]]] = {}  # and by rank
    for name, shape in (pair for size in sizes for pair in size.items()):
        by_input.setdefault(name, {}).setdefault(len(shape), []).append(shape)
    return len(sizes), [_briefly({name: " or ".join(map(_span, each.values())) for name, each in by_input.items()})]


def _briefly(shapes: dict[str, str]) -> dict[str, str]:
    """A decoder has dozens of inputs of one shape."""
    alike: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        alike.setdefault(shape, []).append(name)
    many = {names[0]: len(names) - 1 for names in alike.values() if len(names) > _MOST_ALIKE}
    shown = (name for name, shape in shapes.items() if name in many or len(alike[shape]) <= _MOST_ALIKE)
    return {f"{name} and {many[name]} more" if name in many else name: shapes[name] for name in shown}


def _span(shapes: Sequence[tuple[int, ...]]) -> str:
    ends = ((min(sizes), max(sizes)) for sizes in zip(*shapes, strict=True))
    return format_shape(tuple(low if low == high else (low, high) for low, high in ends))


def circumstances(result: Result) -> list[tuple[str, str]]:
    """What was tried, and where."""
    environment, timing, diagnosis = result.environment, result.timing, result.diagnosis
    count, shown = sizes_tried(result)
    sizes = "; ".join(", ".join(f"{name} [{text.replace(',', ', ')}]" for name, text in size.items()) for size in shown)
    repeated = {True: "yes", False: "no", None: None}[result.repeated]
    facts = (
        ("Culprits", ", ".join(result.culprits)),
        ("Reproducers", ", ".join(result.reproducers)),
        ("Diagnosis", diagnosis and f"{diagnosis.conversions:,} conversions in {diagnosis.seconds:.3g} s"),
        ("Stage", result.stage),
        ("Input shapes", sizes if count == len(shown) else f"{count:,} within {sizes}"),
        ("Steps", result.stream and f"{result.stream.steps:,}"),
        ("First wrong step", first_wrong_step(result)),
        ("Draws", ", ".join(f"{count} {verdict}" for verdict, count in result.draws.items())),
        ("Repeated in a fresh process", repeated),
        ("Time", timing and f"{timing.median_ms:.3g} ± {timing.spread_ms:.2g} ms a run"),
        ("Time to convert and load", timing and f"{timing.convert_ms:,.0f} ms and {timing.load_ms:,.0f} ms"),
        ("Slowest nodes", timing and ", ".join(f"{node} ({ms:.3g} ms)" for node, ms in [*timing.nodes_ms.items()][:5])),
        ("Seed", str(result.seed)),
        ("Versions", ", ".join(f"{package} {version}" for package, version in environment.versions.items())),
        ("Unit", environment.unit),
        ("Device", environment.device),
        ("Precision", environment.precision),
        ("Host", environment.host),
        *((f"SHA-256 of {name}", digest) for name, digest in environment.files.items()),
    )
    return [(label, value) for label, value in facts if value]
