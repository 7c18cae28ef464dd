"""From the user's flags to a request, checked before anything runs."""

import tempfile
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.diagnoses import DEFAULT_SECONDS, DiagnosisRequest


def requested_diagnosis(
    diagnose: bool, layers: bool, seconds: float | None, folder: Path | None
) -> DiagnosisRequest | None:
    """To name a folder for reproducers, or a time budget with no layer table, is to ask for diagnosis."""
    if seconds is not None and not seconds > 0:
        raise InvalidInput(f"The time budget of diagnosis is {seconds:g} seconds. Give a number above 0.")
    faults = diagnose or folder is not None or (seconds is not None and not layers)
    if not faults and not layers:
        return None
    if folder is not None:
        folder = folder.expanduser().absolute()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InvalidInput(f"Cannot write reproducers to {folder}: {cause}. Name another folder.") from None
    return DiagnosisRequest(faults=faults, layers=layers, seconds=seconds or DEFAULT_SECONDS, folder=folder)
