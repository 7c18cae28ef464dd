"""What a narrow target's inner tensors show: whether each layer is faithful, and what its rounding costs."""

from dataclasses import dataclass

from opverify.pipeline.spec.costs import Estimate, Figure

LIMIT = 1  # of a layer's or a channel's `excess`


@dataclass(frozen=True)
class Histogram:
    """Of what the source computes for a layer, before the target clips it."""

    low: float
    high: float
    counts: tuple[int, ...]  # in bins of equal width


@dataclass(frozen=True)
class LayerFidelity:
    """The nodes of the source between one tensor that the target also has and those before it."""

    nodes: tuple[str, ...]
    ops: tuple[str, ...]
    head: str  # the node that it is known by
    shape: tuple[int, ...]
    excess: float | None
    """Its error on the target's own inputs, over the most that its rounding explains. Over 1 is unfaithful.
    Null where it makes a choice, or rounds and clips too much out of sight."""
    snr_db: float | None = None  # of that error, clipping included; null if there is none
    loss_share: float | None = None  # of the outputs' squared error
    loss_share_interval: tuple[float, float] | None = None  # of 95%; one sample gives none
    clipped: float = 0  # the share of the source's values there that lie outside `bounds`
    clipped_interval: tuple[float, float] | None = None
    bounds: tuple[float, float] | None = None  # what the target can hold there
    step: float | None = None
    channels: tuple[float, ...] = ()  # the `excess` of each; where there are many, the worst of each group
    channels_in_a_group: int = 1
    histogram: Histogram | None = None
    remark: str = ""  # how it is wrong, or else why its rounding costs much

    @property
    def is_unfaithful(self) -> bool:
        return self.excess is not None and self.excess > LIMIT

    @property
    def figures(self) -> dict[Figure, Estimate]:
        clipped = {Figure.CLIPPED: Estimate(self.clipped, *self.clipped_interval or ())} if self.bounds else {}
        if self.loss_share is None:
            return clipped
        return clipped | {Figure.LAYER_SHARE: Estimate(self.loss_share, *self.loss_share_interval or ())}


@dataclass(frozen=True)
class Fidelity:
    layers: tuple[LayerFidelity, ...]  # in the order of computing; none while a lab has still to judge them
    samples: int  # how many calls they were judged on
    loss_share_samples: int = 0  # that the intervals count as independent
    clipped_samples: int = 0

    def samples_for(self, figure: Figure) -> int:
        return self.clipped_samples if figure is Figure.CLIPPED else self.loss_share_samples
