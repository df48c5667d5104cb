"""Convex losses of a score against a target, for the methods that follow gradients.

Scores and targets broadcast against each other. A class's target is -1 or 1.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from kernelmesh.arrays import Floats

LossName = Literal["squared", "logistic", "hinge"]


class Loss(NamedTuple):
    value: Callable[[Floats, Floats], Floats]
    slope: Callable[[Floats, Floats], Floats]  # with respect to the score


def sigmoid(scores: Floats) -> Floats:
    """In a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * scores)


SQUARED = Loss(
    value=lambda scores, targets: (scores - targets) ** 2,
    slope=lambda scores, targets: 2 * (scores - targets),
)
LOGISTIC = Loss(
    value=lambda scores, targets: np.logaddexp(0, -targets * scores),
    slope=lambda scores, targets: -targets * sigmoid(-targets * scores),
)
HINGE = Loss(
    value=lambda scores, targets: np.maximum(0, 1 - targets * scores),
    slope=lambda scores, targets: -targets * (targets * scores < 1),
)
LOSSES: dict[LossName, Loss] = {"squared": SQUARED, "logistic": LOGISTIC, "hinge": HINGE}
