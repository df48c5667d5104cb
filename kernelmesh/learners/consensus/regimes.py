"""A node's samples, by the regime that their labels followed. A change sets them aside."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.admm import AdmmState
from kernelmesh.learners.consensus.statistics import SufficientStatistics

_MOST_REGIMES = 3


class Rows(NamedTuple):
    features: Floats  # (rows, coordinates)
    targets: Floats  # (rows, outputs)
    shared: Floats  # (rows, outputs) the shared model's scores, as they were served
    doubts: Floats  # (rows,) the variance that was added for unfamiliar or missing inputs

    def cut(self, rows: slice) -> "Rows":
        return Rows._make(part[rows] for part in self)


class Regime(Struct):
    number: int
    statistics: SufficientStatistics
    own: Floats  # the node's own fit to these samples
    admm: AdmmState
    variance: float = 1.0  # usual, as Loss.noise measures it
    independence: float = 1.0  # what one residual is worth, given that it resembles the last
    deviation: float = 1.0  # the mean absolute residual, for Huber's limit
    deviations: int = 1  # how many went into that
    own_advantage: float = 0.0  # the shared model's recent loss, less that of the own fit
    evidence: float = 0.0  # that labels follow this regime; for the present one, an unknown one

    @property
    def is_unshared(self) -> bool:
        """Whether it has samples that were never in a site vector."""
        return self.statistics.samples > 0 and not self.admm.samples

    @classmethod
    def start(cls, number: int, shape: tuple[int, int]) -> "Regime":
        statistics = SufficientStatistics.empty(shape)
        return cls(number, statistics, np.zeros(shape), AdmmState.start(shape))


class RegimesState(Struct):
    kept: list[Regime]  # the present one first
    held: Rows
    last_target: float = 0.0
    downweighted: int = 0  # labels that got under half of their weight

    @classmethod
    def start(cls, shape: tuple[int, int]) -> "RegimesState":
        held = Rows._make(np.zeros((0, *each)) for each in (shape[:1], shape[1:], shape[1:], ()))
        return cls([Regime.start(0, shape)], held)

    @property
    def present(self) -> Regime:
        return self.kept[0]

    def find(self, number: int) -> Regime | None:
        return next((regime for regime in self.kept if regime.number == number), None)

    def keep(self, regime: Regime, place: int, fleets_number: int) -> None:
        """Put a regime at this place, instead of any with its number."""
        kept = [each for each in self.kept if each.number != regime.number]
        kept.insert(place, regime)
        if len(kept) > _MOST_REGIMES:
            others = [each for each in kept[1:] if each.number != fleets_number]
            smallest = min(others, key=lambda each: each.statistics.samples)
            kept = [each for each in kept if each is not smallest]
        self.kept = kept
