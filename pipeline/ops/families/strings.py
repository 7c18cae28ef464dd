"""Text: measuring, changing, splitting, joining, hashing and parsing it."""

from collections.abc import Sequence
from typing import Any

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Drawn, Operand, Written, call, fed, frozen, int64, several
from opverify.pipeline.ops.families.segments import UNSORTED
from opverify.pipeline.ops.op import Op, unchained
from opverify.pipeline.spec.data import DataSpec

SHAPES = {(3, 11): 1, (2, 3, 4): 2, (19,): 3, (1, 9): 0, (2, 1, 2, 3): 0, (0, 3): 0}
LISTS = {(9,): 1, (19,): 2, (4,): 3}
NUMBERS = d.texts("0", "7", "-3", "42", "1000", "-128", "+5", "007")
DECIMALS = d.texts("0.5", "-1.25", "1e3", "3", "-0.001", "2.5E-2", ".75", " 8")
ENCODED = d.texts("dGhl", "UXVpY2s", "YnJvd24gZm94", "eA==", "NDI=", "Pz8_Pg", "fn5-")
CODE_POINTS = d.Domain(signed=DataSpec(choice=(32, 49, 65, 122, 223, 931, 1046, 1575, 12354, 26085, 128512)))
ROWS = [0, 3, 3, 8, 11]


def on_texts(*more: Operand, **attrs: Any) -> list[Call]:
    return [call(shape, *more, typical=number, **attrs) for shape, number in SHAPES.items()]


def of_text(name: str, arguments: str, *calls: Call, domain: d.Domain = d.ANY, edges: Sequence[e.Edge] = e.TEXTS) -> Op:
    own = e.on(arguments.split()[0], *edges)
    return Op(name, arguments, calls, d.STRING, domain, own, open_sizes=[o.ALL.growing()], kind=k.JUMPS)


def in_a_letter_case(name: str) -> Op:
    unicode = call(Drawn((19,), e.BEYOND_ASCII.data), encoding="utf-8")
    return of_text(name, "input", *on_texts(), unicode, call((19,), encoding="utf-8"))


def splitting(name: str, argument: str, *more: Call) -> Op:
    calls = [call(shape, " ", typical=number) for shape, number in LISTS.items()]
    return of_text(name, f"input {argument}", *calls, call((9,), ","), call((9,), ""), call((9,), fed("o")), *more)


def hashing(name: str, argument: str = "input", **attrs: Any) -> Op:
    return of_text(name, argument, *on_texts(num_buckets=1000, **attrs), call((19,), num_buckets=2**40, **attrs))


def ngrams(widths: list[int], pad: int = 0, typical: int = 0, splits: Operand = ROWS, short: bool = False) -> Call:
    pads: dict[str, Any] = {"left_pad": "<", "right_pad": ">", "pad_width": pad, "preserve_short_sequences": short}
    return call((11,), splits, typical=typical, separator="_", ngram_widths=widths, **pads)


def code_points(encoding: str, typical: int = 0, splits: Operand = ROWS, **attrs: Any) -> Call:
    return call((11,), splits, typical=typical, output_encoding=encoding, **attrs)


def raw(out_type: str, length: int, shape: tuple[int, ...] = (9,), **attrs: Any) -> Call:
    words = d.texts(*("abcdefgh0123XYZ!"[start : start + length] for start in range(8)))
    return call(Drawn(shape, words), out_type=out_type, **attrs)


BROKEN = Drawn((11,), DataSpec(choice=(65, 0xD800, 0x110000, 233)))  # a surrogate, and one past the last
CONTROLS = Drawn((9,), DataSpec(choice=("a\x01b", "tab\t", "plain", "é\x1f")))
CONTROLS_REPLACED: dict[str, Any] = {"replace_control_characters": True, "replacement_char": 63}
FROM_UTF8: dict[str, Any] = {"input_encoding": "UTF-8"}

OPS = unchained(
    of_text("StringLength", "input", *on_texts(), call(Drawn((19,), e.BEYOND_ASCII.data), unit="UTF8_CHAR")),
    in_a_letter_case("StringLower"),
    in_a_letter_case("StringUpper"),
    of_text("StringStrip", "input", *on_texts()),
    Op(
        "StringJoin",
        "inputs",
        [
            call(several((3, 11), (3, 11)), typical=1),
            call(several((19,), (), (19,)), separator=", ", typical=2),
            call(several((2, 3, 4), frozen((2, 3, 4))), separator=" ", typical=3),
            call(several((9,))),
            call(several("<", (9,), ">")),
        ],
        d.STRING,
        edges=e.TEXTS,
        open_sizes=[o.ALL.growing().on(1, 2), o.BATCH.on(1)],
        kind=k.JUMPS,
    ),
    of_text(
        "ReduceJoin",
        "inputs reduction_indices",
        call((3, 11), 1, typical=1),
        call((2, 3, 4), [0, 2], separator=" ", typical=2),
        call((19,), -1, keep_dims=True, separator="-", typical=3),
        call((3, 4), [1, 0]),
        call((3, 4), []),
        call((3, 4), fed(0)),
    ),
    Op(
        "UnsortedSegmentJoin",
        "inputs segment_ids num_segments",
        [*UNSORTED[:-1], call((7,), [2, 0, 1, 2, 3, 0, 2], 4, separator=" "), call((4,), [0] * 4, 1, separator=", ")],
        d.STRING,
        edges=e.TEXTS,
        kind=k.JUMPS,
    ),
    of_text(
        "Substr",
        "input pos len",
        *on_texts(0, 3),
        call((19,), -1, 1),
        call((19,), int64(1), int64(-1)),
        call((3, 4), [0, 1, 0, 1], [1, 2, 3, 9]),
        call(Drawn((19,), e.BEYOND_ASCII.data), 1, 2, unit="UTF8_CHAR"),
    ),
    splitting("StringSplit", "delimiter", call((9,), " ", skip_empty=False), call((9,), " ,-")),
    splitting("StringSplitV2", "sep", call((9,), " ", maxsplit=1), call((9,), "be")),
    of_text(
        "StringToNumber",
        "string_tensor",
        *on_texts(),
        *(call((19,), out_type=dtype) for dtype in ("int32", "int64", "float64")),
        call(Drawn((19,), DECIMALS)),
        domain=NUMBERS,
        edges=[e.one_of("16777217", "-0", "0.000000001", "123456789012", dtype="string")],
    ),
    Op(
        "AsString",
        "input",
        [
            *on_texts(),
            call((19,), precision=2),
            call((19,), scientific=True),
            call((19,), shortest=True),
            call((19,), dtype="int32", width=5, fill="0"),
        ],
        ("float32", "int32", "int64", "bool"),
        edges=(e.LARGE, e.NOT_FINITE, *e.LARGE_INTEGERS),
        kind=k.JUMPS,
    ),
    hashing("StringToHashBucket", "string_tensor"),
    hashing("StringToHashBucketFast"),
    hashing("StringToHashBucketStrong", key=[123, 456]),
    of_text(
        "RegexReplace",
        "input pattern rewrite",
        *on_texts("[aeiou]", "_"),
        call((19,), fed(r"(\w+) (\w+)"), fed(r"\2 \1")),
        call((19,), "o", "0", replace_global=False),
    ),
    of_text(
        "StaticRegexReplace",
        "input",
        *on_texts(pattern="[[:punct:]]|[a-e]", rewrite=" "),
        call((19,), pattern=r"(\w+) (\w+)", rewrite=r"\2 \1"),
        call((19,), pattern="o", rewrite="0", replace_global=False),
    ),
    of_text("RegexFullMatch", "input pattern", *on_texts("[a-z日本 ]+.?"), call((19,), fed(r".*\s.*"))),
    of_text("StaticRegexFullMatch", "input", *on_texts(pattern="[a-z日本 ]+.?"), call((19,), pattern=r"\d+|.*o.*")),
    Op(
        "StringNGrams",
        "data data_splits",
        [
            ngrams([2], typical=1),
            ngrams([1, 3], typical=2),
            ngrams([3], pad=-1, typical=3),
            ngrams([4], short=True),
            ngrams([2], pad=1),
            ngrams([2], splits=Written(ROWS, "int32")),
            ngrams([1], splits=fed(ROWS)),
            ngrams([5, 2], pad=2),
        ],
        d.STRING,
        edges=e.TEXTS,
        kind=k.JUMPS,
    ),
    of_text("EncodeBase64", "input", *on_texts(), call((19,), pad=True)),
    of_text("DecodeBase64", "input", *on_texts(), domain=ENCODED, edges=[e.one_of("", "AA", "_w", dtype="string")]),
    Op("UnicodeScript", "input", [*on_texts(), call((67,))], ("int32",), CODE_POINTS, open_sizes=[o.ALL], kind=k.JUMPS),
    of_text(
        "UnicodeTranscode",
        "input",
        *on_texts(**FROM_UTF8, output_encoding="UTF-16-BE"),
        call((19,), **FROM_UTF8, output_encoding="UTF-32-BE", errors="strict"),
        call(CONTROLS, **FROM_UTF8, output_encoding="UTF-8", **CONTROLS_REPLACED),
    ),
    of_text(
        "UnicodeDecode",
        "input",
        *(call(shape, typical=number, **FROM_UTF8) for shape, number in LISTS.items()),
        call((9,), input_encoding="ISO-8859-1", Tsplits="int32"),
        call(CONTROLS, **FROM_UTF8, **CONTROLS_REPLACED),
        call(CONTROLS, **FROM_UTF8, errors="ignore", replace_control_characters=True),
    ),
    Op(
        "UnicodeEncode",
        "input_values input_splits",
        [
            *(
                code_points(each, splits=rows)
                for each in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
                for rows in (ROWS, [0, 11])
            ),
            code_points("UTF-8", splits=fed(ROWS)),
            code_points("UTF-8", splits=Written(ROWS, "int32"), errors="strict"),
            call(BROKEN, ROWS, output_encoding="UTF-8", replacement_char=63, profile="boundary"),
            call(BROKEN, ROWS, output_encoding="UTF-8", errors="ignore", profile="boundary"),
        ],
        ("int32",),
        CODE_POINTS,
        kind=k.JUMPS,
    ),
    Op(
        "DecodeRaw",
        "bytes",
        [
            *(raw(dtype, 8) for dtype in ("uint8", "int8", "int16", "uint16", "int32", "int64")),
            raw("uint8", 3, (2, 3)),
            raw("int32", 4, ()),
            raw("int32", 8, little_endian=False),
            raw("int16", 6, little_endian=False),
        ],
        d.STRING,
        kind=k.JUMPS,
    ),
)
