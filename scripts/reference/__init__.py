"""The pages of docs/reference/, which are made from the code: python -m scripts.reference"""

from pathlib import Path

from scripts.reference import commands, keys

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
_PAGES = {
    "commands": ("Commands", commands.lines),
    "suites": ("The keys of a suite", keys.of_suites),
    "targets": ("The options of targets", keys.of_targets),
    "report": ("The JSON report", keys.of_the_report),
    "settings": ("Settings and limits", keys.of_settings),
}


def pages() -> dict[Path, str]:
    origin = "`python -m scripts.reference` writes this page from the code."
    return {
        FOLDER / f"{name}.md": "\n".join([f"# {title}", "", origin, *of(), ""]) for name, (title, of) in _PAGES.items()
    }
