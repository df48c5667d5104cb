"""Adaptive conformal inference: a half-width that misses one label in ten, whatever the errors."""

import math

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.averages import blend

NORMAL_REACH = 1.645
_MISS_RATE = 0.1
_LOSS_CAP = 10.0  # no row counts for more than this many recent losses
_LARGEST_ADJUSTMENT = 8.0


class Conformal(Struct):
    window: float  # rows
    loss: float = 1.0  # the recent squared error
    adjustment: float = 0.0  # the logarithm of a factor on the normal distribution's reach
    rows: int = 0

    @property
    def reach(self) -> float:
        return NORMAL_REACH * math.exp(self.adjustment) * math.sqrt(self.loss)

    def review(self, squares: Floats, widening: Floats) -> None:
        """`widening` is what had been added to each row's squared reach."""
        rows = len(squares)
        if not rows:
            return
        reach = self.reach
        # An error is judged against its own row's interval.
        squares = squares / (1 + widening / reach**2)
        # Misses and their quota can only differ by a constant.
        excess = np.count_nonzero(squares > reach**2) - _MISS_RATE * rows
        adjustment = self.adjustment + excess / ((self.window / 3 + rows) / 2)
        self.adjustment = min(max(adjustment, -_LARGEST_ADJUSTMENT), _LARGEST_ADJUSTMENT)
        mean = float(np.minimum(squares, _LOSS_CAP * self.loss).sum()) / rows + 1e-12
        self.loss += blend(rows, self.rows + 2, self.window) * (mean - self.loss)
        self.rows += rows
