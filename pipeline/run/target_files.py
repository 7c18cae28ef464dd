"""The hashes of the files that a target reads."""

from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.sources import hash_sources
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.targets.registry import PYTHON, options_of


def target_files(spec: TargetSpec) -> dict[str, str]:
    """Recorded outputs and supplied artifacts change under one name, and the history should say so."""
    keys = [key for key in spec.options if key != PYTHON and options_of(spec.name)[key].is_path]
    try:
        return hash_sources(Path(spec.options[key]) for key in keys)
    except InvalidInput:  # then the verdict says what is wrong with the file
        return {}
