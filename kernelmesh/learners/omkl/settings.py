"""Settings of OMKL, and of its rivals on random Fourier features."""

from typing import Annotated, Literal

from msgspec import Meta

from kernelmesh.learners.losses import LossName
from kernelmesh.learners.settings import Settings
from kernelmesh.limits import MAX_ORIGINS

Bandwidth = Annotated[float, Meta(ge=1e-9, le=1e12)]
Step = Annotated[float, Meta(gt=0, le=1e4)]

_RELATIVE_BANDWIDTHS = (0.35, 0.7, 1.4)
_EXPONENTS_TO_SIGMA = {"sigma": 1.0, "variance": 0.5, "frequency-variance": -0.5}


class GradientSettings(Settings, frozen=True, kw_only=True):
    frequencies: Annotated[int, Meta(ge=1, le=2048, description="D, for each kernel")] = 50
    step: Annotated[
        Step | None, Meta(description="eta in the first round; by default it suits the loss")
    ] = None
    decay: Annotated[
        float, Meta(ge=0, le=1, description="round t's step is eta / t^decay; 0 follows drift best")
    ] = 0.1
    ridge: Annotated[float, Meta(ge=0, le=1, description="lambda, the weight of |theta|²")] = 0.001
    loss: Annotated[
        LossName | None, Meta(description="for classification; regression is always squared")
    ] = None
    standardise: Annotated[
        bool, Meta(description="false takes inputs and target in their own units, as published")
    ] = True

    def sigmas(self, width: int) -> tuple[float, ...]:
        """Each kernel's bandwidth, for inputs of `width` columns."""
        raise NotImplementedError


class OmklSettings(GradientSettings, frozen=True, kw_only=True):
    bandwidths: Annotated[
        tuple[Bandwidth, ...],
        Meta(max_length=16, description="one per kernel; by default 0.35, 0.7 and 1.4 times √d"),
    ] = ()
    bandwidths_are: Annotated[
        Literal["sigma", "variance", "frequency-variance"],
        Meta(description="whether `bandwidths` gives sigma, sigma² or 1/sigma²"),
    ] = "sigma"
    levels: Annotated[
        int, Meta(ge=0, le=1 << 16, description="M, the quantizer's levels; 0 is unquantized")
    ] = 4
    batch: Annotated[int, Meta(ge=1, le=10_000, description="B, the samples in one step")] = 1
    nodes: Annotated[
        int, Meta(ge=1, le=MAX_ORIGINS, description="J; 1 lets a node learn without a link")
    ] = 20

    def sigmas(self, width: int) -> tuple[float, ...]:
        if not self.bandwidths:
            return tuple(factor * width**0.5 for factor in _RELATIVE_BANDWIDTHS)
        return tuple(value ** _EXPONENTS_TO_SIGMA[self.bandwidths_are] for value in self.bandwidths)
