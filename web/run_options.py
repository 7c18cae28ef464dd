"""What a submission may ask for in its query."""

from typing import Annotated, Literal

from pydantic import Field

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.diagnoses import DEFAULT_SECONDS, DiagnosisRequest
from opverify.workers.protocol.routing import Name, Placement, Priority


class PlacementOptions(Spec):
    device: Name | None = None
    """Execute on this device worker, or on `any`."""
    label: Name | None = None
    """Execute on a worker with this label."""

    @property
    def placement(self) -> Placement:
        return Placement(device=self.device, label=self.label)


class RunOptions(PlacementOptions):
    priority: Literal["interactive", "background"] = "interactive"
    diagnose: bool = False
    layers: bool = False
    diagnose_seconds: Annotated[float, Field(gt=0, le=86_400)] = DEFAULT_SECONDS
    needs_history: bool = False
    """The run may start no history. Its standing then names the targets and findings that have none."""

    @property
    def urgency(self) -> Priority:
        return Priority[self.priority.upper()]

    @property
    def diagnosis(self) -> DiagnosisRequest | None:
        if not self.diagnose and not self.layers:
            return None
        return DiagnosisRequest(faults=self.diagnose, layers=self.layers, seconds=self.diagnose_seconds)
