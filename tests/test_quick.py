from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_make_quick_takes_something_from_every_folder_of_tests():
    listed = [ROOT / line.partition("::")[0] for line in (ROOT / "tests/quick.txt").read_text().split()]
    covered = {path if path.is_dir() else path.parent for path in listed if path.exists()}
    assert covered == {path.parent for path in ROOT.glob("tests/**/test_*.py")}
