"""Turns served scores into intervals or probabilities, and keeps them true to the outcomes."""

import math

import numpy as np

from kernelmesh.arrays import Floats, Singles
from kernelmesh.learners.base import Estimate
from kernelmesh.learners.consensus.problem import Targets, mean_squares
from kernelmesh.stateful import Stateful

_MISS_RATE = 0.1
_NORMAL_REACH = 1.645
_LOSS_SAMPLES = 60
_CONFORMAL_SAMPLES = 10
_NEWTON_SAMPLES = 500
_FLEET_SAMPLES = 3.0
_LARGEST_ADJUSTMENT = 8.0
# Where an input is always missing, the doubt that it adds must not explain away all of the loss.
_LEAST_SHARE_OF_FLEET_LOSS = 0.05

Widths = Floats | None  # (rows, 1) factors on intervals


class Confidence(Stateful):
    """Starts from the fleet's loss, moves to the node's own, and adjusts by what it gets wrong."""

    STATE = ("squares", "count", "adjustment", "information")

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self.squares = 0.0  # the recent served loss, times `count`
        self.count = 0.0
        self.adjustment = 0.0  # the logarithm of a factor on the interval, or on the logits
        self.information = 0.0
        self._fleet_loss = 1.0
        self._refresh()

    def follow(self, fleet_loss: float) -> None:
        self._fleet_loss = fleet_loss
        self._refresh()

    @property
    def usual_loss(self) -> float:
        return max(self._loss, _LEAST_SHARE_OF_FLEET_LOSS * self._fleet_loss)

    def estimate(self, served: Floats, shared: Singles, widths: Widths) -> Estimate:
        values, shared_values = self._targets.decode(served), self._targets.decode(shared)
        if self._targets.classes:
            return Estimate(values, shared_values, None, _softmax(self._logits(served)).T)
        reaches = self._reaches if widths is None else widths * self._reaches
        return Estimate(values, shared_values, values[:, None] + reaches)

    def review(self, served: Floats, targets: Floats) -> None:
        rows = len(served)
        losses = mean_squares(served - targets)
        if self._targets.classes:
            self._calibrate(served, targets)
        else:
            # Adaptive conformal inference: misses and their quota can only differ by a constant.
            misses = np.count_nonzero(losses > (self._reaches[1] / self._targets.scale) ** 2)
            self.adjustment += (misses - _MISS_RATE * rows) / (_CONFORMAL_SAMPLES + rows / 2)
        self.adjustment = min(max(self.adjustment, -_LARGEST_ADJUSTMENT), _LARGEST_ADJUSTMENT)
        kept = _LOSS_SAMPLES / (_LOSS_SAMPLES + rows)
        self.squares = kept * self.squares + float(np.minimum(losses, 10 * self._loss).sum())
        self.count = kept * self.count + rows
        self._refresh()

    def _calibrate(self, served: Floats, targets: Floats) -> None:
        """One online Newton step toward the likeliest class being right as often as it claims."""
        logits = self._logits(served)
        chances = _softmax(logits)
        claimed = chances.max(axis=0)
        right = np.count_nonzero(self._targets.decode(served) == self._targets.decode(targets))
        information = -float(claimed.dot((chances * logits).sum(axis=0)))
        kept = _NEWTON_SAMPLES / (_NEWTON_SAMPLES + len(served))
        self.information = kept * self.information + information
        slope = int(right) - float(claimed.sum())
        self.adjustment += min(max(slope / (self.information + 2), -0.5), 0.5)

    def _logits(self, served: Floats) -> Floats:
        """(classes, rows), as numpy is slow along a short last axis. A row's largest is 0."""
        classes = self._targets.classes
        if classes == 2:
            return np.minimum(self._targets.codes * (2 * self._sharpness * served.T), 0.0)
        # Least squares estimates each class's probability, so a logit is about its logarithm.
        logits = np.arcsinh(served.T * (10 * (classes - 1) ** 0.5 / classes), order="C")
        return (logits - logits.max(axis=0)) * self._sharpness

    def _refresh(self) -> None:
        fleet_samples = _FLEET_SAMPLES / (1 + self.count)
        squares = self.squares + fleet_samples * self._fleet_loss
        self._loss = max(squares / (self.count + fleet_samples), 1e-12)
        factor = math.exp(self.adjustment)
        if classes := self._targets.classes:
            # A first guess, softer than linear discriminant analysis would be at this loss.
            sharpness = factor / min(max(self._fleet_loss, 0.05), 1.0) ** 0.7
            self._sharpness = sharpness * (1 if classes == 2 else classes**0.5 / 3)
        else:
            reach = _NORMAL_REACH * factor * self._loss**0.5 * self._targets.scale
            self._reaches = np.array([-reach, reach])


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(logits)
    return odds / odds.sum(axis=0)
