"""The manual's links lead somewhere, and its command lines are real."""

import re
from pathlib import Path

import click
import pytest

from opverify.cli.main import main
from scripts import reference

ROOT = Path(__file__).parents[1]
PAGES = sorted(path for pattern in ("*.md", "docs/**/*.md", "examples/*.md") for path in ROOT.glob(pattern))
FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        file, _, anchor = link.partition("#")
        destination = page.parent / file if file else page
        if not destination.exists() or (anchor and anchor not in anchors_of(destination)):
            yield link


def command_lines(page):
    blocks = "\n".join(FENCED.findall(page.read_text(encoding="utf-8"))).replace("\\\n", " ")
    for text in (*blocks.splitlines(), *re.findall(r"`([^`]+)`", prose_of(page))):
        yield from re.findall(r"(?:^|[\s(])opverify\s([^#&;)]+)", text.split(" | ")[0].partition(" # ")[0])


def unknown_words(line):
    """`pause|resume` stands for several commands, and `...` for any."""
    words, commands = line.replace("[", "").replace("]", "").split(), [main]
    while words and isinstance(group := commands[0], click.Group) and not words[0].startswith(("-", "...")):
        names = words.pop(0).split("|")
        if unknown := [name for name in names if name not in group.commands]:
            return unknown
        commands = [group.commands[name] for name in names]
    flags = {flag for command in commands for each in command.get_params(click.Context(command)) for flag in each.opts}
    return [word for word in words if word.startswith("--") and word.partition("=")[0] not in flags]


@each_page
def test_every_link_and_anchor_resolves(page):
    assert list(broken_links(page)) == []


@each_page
def test_every_command_line_names_a_real_command_and_real_flags(page):
    assert {line: unknown for line in command_lines(page) if (unknown := unknown_words(line))} == {}


def test_every_page_is_reached_from_another():
    linked = {name for page in PAGES for name in re.findall(r"([\w-]+\.md)[#)]", prose_of(page))}
    assert {page.name for page in ROOT.glob("docs/**/*.md")} - linked == set()


def test_the_reference_is_what_the_code_says():
    written = {page: page.read_text(encoding="utf-8") for page in reference.FOLDER.iterdir()}
    assert written == reference.pages(), "Run: python -m scripts.reference"


def test_mistakes_in_a_page_are_seen(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# A `title`\n[a](#a-title) [b](#gone) [c](gone.md) `opverify chek` `opverify runs show 1 --jsn -`\n"
        "```sh\n$ opverify sweep --op Relu \\\n  --case 1  # --comment\n```\n"
    )
    assert list(broken_links(page)) == ["#gone", "gone.md"]
    assert [unknown_words(line) for line in command_lines(page)] == [["--case"], ["chek"], ["--jsn"]]
