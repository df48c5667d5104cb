"""Temperature scaling: the likeliest class is right about as often as it claims.

The ridge shrinks logits, so a young model's own probabilities are too timid.
"""

import math

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.model.scaling import Mask

_WINDOW = 500  # rows
_LARGEST_STEP, _LARGEST_LOG_POWER = 0.3, 1.5


class Sharpness(Struct):
    log_power: float = 0.0
    information: float = 0.0

    def apply(self, probabilities: Floats, widening: Floats) -> Floats:
        """A row that is in doubt stays soft."""
        sharpened = probabilities ** np.exp(self.log_power / (1 + widening))[:, None]
        return sharpened / sharpened.sum(axis=1, keepdims=True)

    def review(self, probabilities: Floats, is_right: Mask) -> None:
        """One online Newton step, from the (rows, classes) probabilities that were served."""
        claimed = probabilities.max(axis=1)
        slopes = claimed * np.vecdot(
            probabilities, np.log(claimed[:, None] / (probabilities + 1e-30))
        )
        kept = math.exp(-len(claimed) / _WINDOW)
        self.information = kept * self.information + float(slopes.sum())
        step = float(is_right.sum() - claimed.sum()) / (self.information + 2)
        log_power = self.log_power + min(max(step, -_LARGEST_STEP), _LARGEST_STEP)
        self.log_power = min(max(log_power, -_LARGEST_LOG_POWER), _LARGEST_LOG_POWER)
