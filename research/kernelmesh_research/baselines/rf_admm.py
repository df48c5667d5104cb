"""Online RF-ADMM (Xu and others): decentralised ADMM, with the current sample as the local loss.

A link's penalty rho is 1 / (2 * step * degree), with the larger degree of its two ends. That is one
rho on any regular graph, as published, and lets one `step` serve every topology.
"""

import numpy as np
from msgspec import Struct

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Method, NodeContext
from kernelmesh.learners.losses import LossName, sigmoid
from kernelmesh.learners.omkl.problem import prepare
from kernelmesh.model.file import Model
from kernelmesh_research.baselines.exchange import (
    ExchangeState,
    ExchangingLearner,
    OneKernelSettings,
)

_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 1e-6


def implicit_slope(
    loss: LossName, scores: Floats, targets: Floats, reach: Floats | float
) -> Floats:
    """The slope s at the score that it leads to: s = C'(scores - reach * s)."""
    if loss == "squared":
        return 2 * (scores - targets) / (1 + 2 * reach)
    start = targets * scores
    if loss == "hinge":
        return -targets * np.clip((1 - start) / reach, 0, 1)
    # Newton's method cannot overshoot from zero, where the sigmoid turns.
    margins = np.zeros_like(start)
    for _ in range(_NEWTON_STEPS):
        misses = sigmoid(-margins)
        change = (start + reach * misses - margins) / (1 + reach * misses * (1 - misses))
        margins += change
        if np.abs(change).max() < _NEWTON_TOLERANCE:
            break
    return -targets * sigmoid(-margins)


class RfAdmmState(Struct):
    exchange: ExchangeState
    dual: Floats


class RfAdmm(ExchangingLearner):
    CLASS_LOSS = "logistic"
    FEATURES_PER_FREQUENCY = 2

    def __init__(self, model: Model, context: NodeContext) -> None:
        super().__init__(model, context)
        self.dual = np.zeros_like(self.theta)

    def save(self) -> bytes:
        return stored.encode(RfAdmmState(self._save_exchange(), self.dual))

    def load(self, state: bytes) -> None:
        saved = stored.decode(state, RfAdmmState)
        self._load_exchange(saved.exchange)
        self.dual = saved.dual

    def predict(self, inputs: Floats) -> Estimate:
        return self.problem.estimate(self.problem.features(inputs)[0] @ self.theta)

    def take_step(self, inputs: Floats, targets: Floats, step: float) -> tuple[Floats, Floats]:
        features = self.problem.features(inputs)[0]
        weight, pull = self.neighbours.pull(self.theta, degree_offset=0)
        # The last round's dual step, now that the neighbours' parameters have come.
        self.dual -= pull / (2 * step)
        # A node with no neighbours is held near its own last parameters.
        penalty = (weight or 1.0) / step
        curvature = penalty + 2 * self.settings.ridge
        centre = (penalty * self.theta + pull / (2 * step) - self.dual) / curvature
        # The minimiser lies along the features from there, and they have unit length.
        scores = features @ centre
        targets = self.problem.within_reach(targets, scores)
        slopes = implicit_slope(self.problem.loss_name, scores, targets, 1 / curvature)
        return features @ self.theta, centre - features.T * (slopes / curvature)


METHOD = Method("rf-admm", OneKernelSettings, prepare, RfAdmm)
