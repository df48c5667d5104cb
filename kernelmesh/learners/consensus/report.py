"""What travels in the ledger: each origin's figures and vector, and a centre's total.

Amounts travel as whole levels on a log scale, so one that holds still costs a single bit.
"""

import math
from typing import NamedTuple

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.ranges import LEVELS_PER_INPUT
from kernelmesh.wire.update import Contribution, Layout

UNIT = 2.0**-24  # of the entries of a site vector and a correction
# The curvature that a sample of weight 1 is taken to add in every whitened coordinate.
CURVATURE = 0.6
CLOCK_TICK = 128  # fleet samples
_WEIGHT_LEVELS, _LOSS_LEVELS, _REACH_LEVELS = 16, 3, 8  # per doubling
UNITS = UNIT, CURVATURE, CLOCK_TICK, _WEIGHT_LEVELS, _LOSS_LEVELS, _REACH_LEVELS


class Report(NamedTuple):
    """An origin's figures. A centre's total has the fleet's."""

    samples: int  # in the origin's lifetime
    clock: int  # the fleet's samples when this was sent, in ticks
    weight_level: int  # of the samples behind the site vector; 0 if there are none
    loss_level: int  # the shared model's recent loss at the origin
    reach_level: int  # half the width of the shared model's 90% interval there
    regime: int  # that the site vector belongs to
    vote: int  # the regime that the origin's labels now follow; for a fleet, the percent against
    drift: int  # the evidence that residuals drift, in standard errors
    correcting: int  # 1 while its correction is kept up to date
    miscalibrated: int  # 1 if its labels follow the shared model at their own offset or gain
    floor: int  # 1 if its labels pile up at zero, -1 if they go below, and else 0

    @property
    def weight(self) -> float:
        return _amount(self.weight_level / _WEIGHT_LEVELS - 8) if self.weight_level > 0 else 0.0

    @property
    def curvature(self) -> float:
        return CURVATURE * self.weight

    @property
    def loss(self) -> float:
        return _amount(self.loss_level / _LOSS_LEVELS)

    @property
    def reach(self) -> float:
        return _amount(self.reach_level / _REACH_LEVELS)


def weight_level(weight: float) -> int:
    return max(1, round(_WEIGHT_LEVELS * (math.log2(weight) + 8))) if weight > 0 else 0


def loss_level(loss: float) -> int:
    return _level(loss, _LOSS_LEVELS)


def reach_level(reach: float) -> int:
    return _level(reach, _REACH_LEVELS)


def _level(amount: float, per_doubling: int) -> int:
    # An amount that is not finite, as from a damaged model file, takes the highest level.
    return round(per_doubling * math.log2(max(min(2.0**60, amount), 2.0**-60)))


def _amount(doublings: float) -> float:
    # Peers' figures may be anything that the wire carries, and the result must be finite.
    return 2.0 ** min(max(doublings, -30), 50)


class Blocks:
    """A contribution's vector is a site vector, a correction, and the ranges of the inputs."""

    def __init__(self, problem: Problem) -> None:
        coordinates, self._outputs = problem.shape
        sizes = (
            coordinates * self._outputs,
            problem.corrected * self._outputs,
            LEVELS_PER_INPUT * len(problem.features.scaler.numbers),
        )
        self.layout = Layout(len(Report._fields), sizes, optional=True)
        self.site = slice(sizes[0])
        self.correction = slice(sizes[0], sizes[0] + sizes[1])
        self.ranges = slice(sizes[0] + sizes[1], None)

    def read(self, contribution: Contribution, block: slice) -> Floats:
        """The site vector or the correction, as (coordinates, outputs)."""
        return UNIT * contribution.vector[block].reshape(-1, self._outputs).astype(float)

    def read_ranges(self, contribution: Contribution) -> Integers:
        return contribution.vector[self.ranges]
