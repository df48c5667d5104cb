"""A node's own fit to its samples, which it serves beside the shared model and never sends."""

import numpy as np

from kernelmesh.arrays import Floats, Singles
from kernelmesh.learners.consensus.evidence import Evidence
from kernelmesh.learners.consensus.foresight import foresee
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.model.file import Model
from kernelmesh.stateful import Stateful

_RIDGE = 6.0
_SOLVER_STEPS = 5
_SOLVER_STEPS_AFTER_STEP = 3
# The fit is refined when the node's memory has grown by this share. On a steady stream that takes
# up to a few times longer, while less than half of the fit is in what the node serves.
_GROWTH, _GROWTH_IN_TIME = 0.25, 0.05
_MOST_DELAY = 3.0
_DRIFT = 1.5  # within one stride, in deviations of the prior


class OwnFit(Stateful):
    """Ridge regression on the shared model's residuals.

    While the node is the whole fleet, each of its steps moves the shared model most of the way to
    the fit. `weights` are then the fit itself, which stays put, and not the correction.
    """

    STATE = ("weights", "is_alone", "fitted_at", "fitted_on")

    def __init__(self, model: Model, evidence: Evidence) -> None:
        self._evidence = evidence
        # One prior, as precisions in the basis and as deviations of the raw weights.
        self._prior = model.arrays["prior"][:, None]
        self._deviations = model.arrays["features.amplitudes"]
        self.weights: Singles = np.zeros_like(evidence.anchor)
        self.is_alone = False
        self.fitted_at = 0  # a count of the node's samples
        self.fitted_on = 0.0  # the weight of the samples behind the fit, if the stream is steady

    def correction(self, shared: Shared) -> Singles:
        """The raw weights to add to the shared model's."""
        return self.weights - shared.weights if self.is_alone else self.weights

    def share(self, shared: Shared) -> float:
        """How much of the fleet's evidence is behind this fit."""
        return self.fitted_on / max(shared.fleet.memory, self.fitted_on, 1)

    def is_due(self, samples: int, in_time: bool, reliance: float) -> bool:
        delay = 1 / min(max(2 * reliance, 1 / _MOST_DELAY), 1.0)
        growth = _GROWTH_IN_TIME if in_time else _GROWTH * delay
        return samples - self.fitted_at >= growth * self._evidence.memory

    def refine(self, shared: Shared, loss: float, samples: int, in_time: bool) -> None:
        evidence, correction, ridge = self._evidence, self.correction(shared), _ridge(loss)
        pull, _ = evidence.fit(shared.weights + correction, private=True)
        pull = pull - ridge * correction / self._deviations[:, None] ** 2
        move = evidence.solve(
            ridge * self._prior, evidence.in_basis(pull), _SOLVER_STEPS, private=True
        )
        self._set(self.weights + evidence.basis.dot(move), samples, in_time)

    def adopt(self, aim: Floats, shared: Shared, loss: float, samples: int, in_time: bool) -> None:
        """Start from the fit that a lone node's step has found. There the pulls balance."""
        self.is_alone = True
        move = self._evidence.solve(
            _ridge(loss) * self._prior, shared.prior * aim, _SOLVER_STEPS_AFTER_STEP
        )
        self._set(self._evidence.basis.dot(aim.astype(np.float32) + move), samples, in_time)

    def join_fleet(self) -> None:
        self.weights, self.is_alone, self.fitted_at = np.zeros_like(self.weights), False, 0

    def foresee(self, raw: Singles, targets: Floats, scores: Singles, in_time: bool) -> None:
        """Improve the corrections in (rows, 2, outputs) scores, by learning from row to row."""
        shared, correction = scores[:, 0], scores[:, 1]
        if in_time:
            # A fit to the past has drifted, so its residuals are learned as if from nothing.
            correction += foresee(raw * (_DRIFT * self._deviations), targets - shared - correction)
        else:
            # The node is young, and still has all of its rows.
            rows = np.concatenate([self._evidence.rows, raw]) * self._deviations
            fitted = foresee(rows, np.concatenate([self._evidence.targets, targets]))
            correction[:] = fitted[-len(raw) :] - shared

    def _set(self, weights: Singles, samples: int, in_time: bool) -> None:
        self.weights, self.fitted_at = weights, samples
        # In time order a fit may be out of date, so it has to earn all of its weight.
        self.fitted_on = 0.0 if in_time else self._evidence.memory + self._evidence.held


def _ridge(loss: float) -> float:
    return float(_RIDGE * min(loss, 1.0) ** 0.5)
