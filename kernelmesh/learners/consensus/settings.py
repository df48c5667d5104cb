"""The method's settings. The model file records them, so a fleet agrees on every one."""

from typing import Annotated

from msgspec import Meta

from kernelmesh.learners.settings import Settings

Amount = Annotated[float, Meta(ge=0, le=1e6)]


class ConsensusSettings(Settings, frozen=True, kw_only=True):
    """Users need only the first three. Each of the others turns its mechanism off at 0."""

    detail: Annotated[
        float,
        Meta(ge=0.05, le=20, description="scales the bits sent; more bits bring a lower error"),
    ] = 1.0
    lowest: Annotated[float | None, Meta(description="no prediction is below this")] = None
    highest: Annotated[float | None, Meta(description="no prediction is above this")] = None

    kernels: bool = True  # without them the model has linear terms alone
    # The ridge starts this many times higher, while site vectors are coarse.
    early_ridge: Amount = 9.0
    # What a young node's samples must grow by between steps, beyond the usual quarter.
    early_growth: Amount = 0.5
    # Added to ADMM's gain of 2 while nodes take turns.
    relaxation: Amount = 2.5
    # A node with this share of the fleet's weight reads its dual from the shared model.
    dominant_share: Amount = 2 / 3
    # Bits for settling after steps taken in isolation, as a multiple of the usual allowance.
    isolation_bits: Amount = 3.0
    # A residual beyond this many mean absolute ones gets less weight. Under 1: absolute loss.
    huber: Amount = 20.0
    # Of the correction's memory, in the fleet's rows.
    half_life: Amount = 300.0
    # Evidence, in nats, at which a node decides that its labels have changed.
    change_evidence: Amount = 30.0
    # An origin at its own offset or gain loses weight from this multiple of the fleet's loss.
    miscalibrated_loss: Amount = 1.5
    # Hedge's learning rate. Without it, a node serves the shared model.
    mixture_rate: Amount = 1.5
    # The target's variances that an interval gains by a row's distance from labelled inputs.
    widening: Amount = 7.0

    def __post_init__(self) -> None:
        if self.lowest is not None and self.highest is not None and self.lowest >= self.highest:
            raise ValueError("lowest must be below highest")
