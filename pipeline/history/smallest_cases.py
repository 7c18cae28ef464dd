"""The smallest case of each fault that random graphs have found, for the nightly suite."""

import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from opverify.pipeline.history.faults import browse_faults, nightly_name, smallest_case
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.diagnoses import FaultState
from opverify.pipeline.spec.op_cases import RANDOM_GRAPH
from opverify.pipeline.store.artifacts import DIGEST
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import FaultRow, FaultSightingRow
from opverify.pipeline.store.tables import ResultRow


def smallest_cases(store: Store, folder: Path) -> tuple[ModelCase, ...]:
    """With their files in the folder. Dismissed faults have none, nor have those whose reproducer is not to be had."""
    explored = select(FaultSightingRow.fault_id).join(ResultRow).where(ResultRow.op == RANDOM_GRAPH)
    with store.reading() as session:
        faults, _ = browse_faults(session, FaultRow.id.in_(explored), FaultRow.state != FaultState.DISMISSED)
        smallest = {fault.id: smallest_case(session, fault) for fault in reversed(faults)}
    cases = []
    for number, case in smallest.items():
        with suppress(OSError, zipfile.BadZipFile):
            if case and case.fault.reproducer:
                copy = _copied(store, case.fault.reproducer, folder / str(number))
                cases.append(_case_in(copy, nightly_name(number), case.fault.compared))
    return tuple(cases)


def _copied(store: Store, reproducer: str, folder: Path) -> Path:
    if not reproducer.startswith("/api/"):
        return shutil.copytree(reproducer, folder)
    with zipfile.ZipFile(store.artifacts.path_of(DIGEST.findall(reproducer)[0])) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.endswith((".pb", ".npz"))])
    return folder


def _case_in(folder: Path, name: str, outputs: tuple[str, ...]) -> ModelCase:
    """The calls that come before the wrong one are its first samples."""
    (samples := folder / "samples").mkdir()
    for number, call in enumerate([*sorted(folder.glob("call-*.npz")), folder / "inputs.npz"]):
        call.rename(samples / f"{number}.npz")
    return ModelCase(name=name, model=(folder / "model.pb").resolve(strict=True), inputs=samples, outputs=outputs)
