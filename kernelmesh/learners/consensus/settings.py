"""The method's settings. The model file records them, so a fleet agrees on every one."""

from typing import Annotated

from msgspec import Meta

from kernelmesh.learners.settings import Settings


def _amount(description: str) -> Meta:
    return Meta(ge=0, le=1e6, description=description)


class ConsensusSettings(Settings, frozen=True, kw_only=True):
    """Users need only the first three. Each of the others turns its mechanism off at 0."""

    detail: Annotated[
        float,
        Meta(ge=0.05, le=20, description="scales the bits sent; more bits bring a lower error"),
    ] = 1.0
    lowest: Annotated[float | None, Meta(description="no prediction is below this")] = None
    highest: Annotated[float | None, Meta(description="no prediction is above this")] = None

    kernels: Annotated[bool, Meta(description="without them, the model is linear")] = True
    refits: Annotated[bool, Meta(description="the fleet may change its own features")] = True
    early_ridge: Annotated[float, _amount("the ridge starts this many times higher")] = 9.0
    early_growth: Annotated[float, _amount("a young node's extra wait between steps")] = 0.5
    relaxation: Annotated[float, _amount("added to ADMM's gain while nodes take turns")] = 2.5
    dominant_share: Annotated[float, _amount("the share from which a node resets its dual")] = 0.67
    huber: Annotated[float, _amount("Huber's limit, in mean absolute residuals")] = 20.0
    half_life: Annotated[float, _amount("of the correction, in the fleet's samples")] = 300.0
    change_evidence: Annotated[float, _amount("the nats at which labels have changed")] = 30.0
    miscalibrated_loss: Annotated[float, _amount("where an offset origin's weight falls")] = 1.5
    mixture_rate: Annotated[float, _amount("Hedge's rate, for what a node serves")] = 0.5
    widening: Annotated[float, _amount("how fast intervals widen far from the labels")] = 22.0

    def __post_init__(self) -> None:
        if self.lowest is not None and self.highest is not None and self.lowest >= self.highest:
            raise ValueError("lowest must be below highest")
