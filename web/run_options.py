"""What a submission may ask for in its query."""

from typing import Annotated, Literal

from pydantic import Field

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.diagnoses import DEFAULT_SECONDS, DiagnosisRequest
from opverify.workers.protocol.routing import Name, Placement, Priority

Seconds = Annotated[float, Field(gt=0, le=86_400)]


class PlacementOptions(Spec):
    device: Name | None = None
    """Execute on this device worker, or on `any`."""
    label: Name | None = None
    """Execute on a worker with this label."""

    @property
    def placement(self) -> Placement:
        return Placement(device=self.device, label=self.label)


class RunOptions(PlacementOptions):
    priority: Literal["interactive", "background"] | None = None
    """By default a run of over 1,000 results is `background`, and so lets smaller ones overtake it."""
    diagnose: bool = False
    layers: bool = False
    diagnose_seconds: Seconds = DEFAULT_SECONDS
    fix: bool = False
    """Diagnose each finding and each unsupported case, and search for a converted file that is right."""
    fix_seconds: Seconds = DEFAULT_SECONDS
    needs_history: bool = False
    """The run may start no history. Its standing then names the targets and findings that have none."""

    @property
    def urgency(self) -> Priority | None:
        return Priority[self.priority.upper()] if self.priority else None

    @property
    def diagnosis(self) -> DiagnosisRequest | None:
        if not (self.diagnose or self.layers or self.fix):
            return None
        request = DiagnosisRequest(faults=self.diagnose or self.fix, layers=self.layers, seconds=self.diagnose_seconds)
        return request.model_copy(update={"fix": True, "fix_seconds": self.fix_seconds}) if self.fix else request
