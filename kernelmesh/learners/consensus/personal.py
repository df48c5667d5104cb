"""What a node serves: a mixture of the shared model and of cheap corrections, which costs no bits.

Every expert is a linear filter over a row's two scores and the last few labels. Weights change only
between blocks of rows, so the whole mixture is one filter too, and a batch takes one product.
"""

import math
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.consensus import trace
from kernelmesh.learners.consensus.problem import Targets, mean_squares
from kernelmesh.learners.consensus.trace import (
    LABEL,
    ONE,
    OWN,
    OWN_BEFORE,
    PAST_LABELS,
    PAST_SCORES,
    SHARED,
    SHARED_BEFORE,
)
from kernelmesh.stateful import Stateful

_LAST_LABEL = PAST_LABELS[0]
_LAST_RESIDUAL = _LAST_LABEL - SHARED_BEFORE
_recency = 0.75 ** np.arange(len(PAST_LABELS))

_EXPERTS = {  # name: (filter, prior weights on a steady stream and in time order)
    "shared": (SHARED, (0.78, 0.2)),
    "own": (SHARED + OWN, (0.1, 0.1)),
    "calibrated": (SHARED, (0.1, 0.1)),
    "tracking": (SHARED, (0.014, 0.3)),
    "last-residual": (SHARED + OWN + _LAST_RESIDUAL - OWN_BEFORE, (0.002, 0.1)),
    "half-residual": (SHARED + _LAST_RESIDUAL / 2, (0.002, 0.1)),
    "last-label": (_LAST_LABEL, (0.002, 0.1)),
}
EXPERT_NAMES = tuple(_EXPERTS)
_OWN, _CALIBRATED, _TRACKING = map(EXPERT_NAMES.index, ("own", "calibrated", "tracking"))
_PRIORS = np.array([priors for _, priors in _EXPERTS.values()]).T.copy()
# Two experts are fitted by ridge regression, from all but the last of these to the last.
_TERMS = np.array(
    [
        *(ONE, SHARED, OWN, _LAST_RESIDUAL, OWN_BEFORE, _LAST_LABEL - SHARED),
        _recency @ (PAST_LABELS - PAST_SCORES) / _recency.sum(),
        PAST_LABELS.mean(axis=0) - SHARED,
        LABEL - SHARED,
    ]
)
_FIT_SAMPLES = 400
# Ridges, in units of the loss.
_CALIBRATED_RIDGE = 4.0
_TRACKING_RIDGE = 15.0 * np.eye(len(_TERMS) - 1)
_LEAST_RIDGE = 1e-14  # as a share of the terms' squares
_HEDGE_RATE = 0.5
_SWITCH_RATE = 0.002  # per row
# More would undo what a long block has shown.
_MOST_SWITCHING_ROWS = 64
_OUTLIER_DAMPING = 0.1
_FEWEST_TO_CALIBRATE = 6
# Among classes, experts should differ by their mistakes and not by their scores for easy rows.
_CLASS_MARGIN = 1.5
_LEAST_CLASS_LOSS = 0.15


class Calibration(NamedTuple):
    """The best straight line from the shared model's scores to a node's recent targets."""

    gain: float
    unexplained: float  # the line's loss
    loss: float  # the shared model's


class Personal(Stateful):
    STATE = ("experts", "weights", "products", "count", "loss", "timeless_loss", "is_stale")

    def __init__(self, targets: Targets, in_time: bool) -> None:
        self._bounds = (targets.codes.min(), targets.codes.max()) if targets.classes else None
        self.experts = np.array([expert for expert, _ in _EXPERTS.values()])
        self.weights = _PRIORS[int(in_time)].copy()
        self.products = np.zeros((len(_TERMS),) * 2)
        self.count = 0.0
        self.loss = 1.0  # of what was served
        self.timeless_loss = 1.0  # of the experts that need no fresh label
        self.is_stale = True  # the last label is too old to go by, or there is none
        self._mix()

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._mix()

    @property
    def next_filter(self) -> Floats:
        """The filter for the next row. Rows after that have a fresh label, and take `mixture`."""
        return self._timeless() if self.is_stale else self.mixture

    @property
    def staleness(self) -> float:
        """The share by which the next row's loss will be higher, for want of a fresh label."""
        return max(self.timeless_loss / self.loss - 1, 0.0) if self.is_stale else 0.0

    @property
    def reliance(self) -> float:
        """How much of the node's own correction is in what it serves."""
        return float(self.mixture.dot(OWN))

    def lean(self, share: float) -> None:
        """The more the shared model is just this node's, the more its correction is plain news."""
        self.experts[0] = SHARED + share**2 * OWN
        self._mix()

    def review(self, windows: trace.Windows, were_late: bool, in_time: bool) -> None:
        """Learn from the rows served since the last review."""
        self._reweigh(windows, were_late)
        switched = -math.expm1(-_SWITCH_RATE * min(windows.rows, _MOST_SWITCHING_ROWS))
        self.weights += switched * (_PRIORS[int(in_time)] - self.weights)
        self._refit(windows)
        self._mix()

    def calibration(self) -> Calibration:
        if self.count < _FEWEST_TO_CALIBRATE:
            return Calibration(1.0, self.loss, self.loss)
        count, total, squares, errors, cross = self._line_sums()
        loss = self.products.item(-1)
        spread, cross = squares - total * total / count + 1e-9, cross - total * errors / count
        unexplained = loss - errors * errors / count - cross * cross / spread
        return Calibration(1 + cross / spread, unexplained / count, loss / count)

    def forget(self, in_time: bool) -> None:
        """The shared model has been replaced, so what was learned about it no longer holds."""
        self.products *= 0.05
        self.count *= 0.05
        self.experts[[_CALIBRATED, _TRACKING]] = SHARED
        self.weights = _PRIORS[int(in_time)].copy()
        self._mix()

    def _reweigh(self, windows: trace.Windows, were_late: bool) -> None:
        """Fixed-share Hedge, on losses in units of the recent loss."""
        rows, usual = windows.rows, self.loss
        filters = np.concatenate([self.experts, (self._timeless(), self.mixture)])
        if self._bounds:
            errors = windows.flat(_CLASS_MARGIN * filters).clip(*self._bounds) - windows.flat(LABEL)
            usual = max(usual, _LEAST_CLASS_LOSS)
        else:
            errors = windows.flat(filters - LABEL)
        losses = mean_squares(errors.reshape(len(filters), rows, -1))
        # A row that every expert gets badly wrong says little about which is best.
        regrets = losses[:-2].dot(1 / (usual + _OUTLIER_DAMPING * losses[:-2].max(axis=0)))
        if were_late:
            # The labels before these had not come yet when these rows were served.
            regrets[_TRACKING:] = regrets[:_TRACKING].max() + rows
        weights = self.weights * np.exp(_HEDGE_RATE * (min(regrets.tolist()) - regrets))
        self.weights = weights / sum(weights.tolist())
        timeless_loss, loss = (each / rows + 1e-6 for each in losses[-2:].sum(axis=1).tolist())
        self.loss += rows / (rows + min(self.count / 2 + 1, 50)) * (loss - self.loss)
        # Over a longer past, since it must hold for as long as labels stay away.
        rate = rows / (rows + self.count / 2 + 1)
        self.timeless_loss += rate * (timeless_loss - self.timeless_loss)

    def _refit(self, windows: trace.Windows) -> None:
        kept = 1 - windows.rows / (windows.rows + min(_FIT_SAMPLES, 2 * self.count + 10))
        terms = windows.flat(_TERMS)
        self.count = kept * self.count + windows.rows
        self.products = products = kept * self.products + terms.dot(terms.T) / windows.outputs
        # Scores may dwarf the loss, and a ridge that is lost in rounding leaves no solution.
        ridge = self.loss + _LEAST_RIDGE * sum(products.diagonal().tolist())
        tracking = np.linalg.solve(products[:-1, :-1] + ridge * _TRACKING_RIDGE, products[:-1, -1])
        self.experts[_TRACKING] = SHARED + tracking.dot(_TERMS[:-1])
        count, total, squares, errors, cross = self._line_sums()
        count, squares = (each + ridge * _CALIBRATED_RIDGE for each in (count, squares))
        gain = (count * cross - total * errors) / (count * squares - total * total)
        self.experts[_CALIBRATED] = (errors - total * gain) / count * ONE + (1 + gain) * SHARED

    def _line_sums(self) -> tuple[float, float, float, float, float]:
        """Σ1, Σs, Σs², Σr and Σsr, for the shared model's scores s and residuals r."""
        (count, total, *_, errors), (_, squares, *_, cross) = self.products[:2].tolist()
        return count, total, squares, errors, cross

    def _mix(self) -> None:
        self.mixture: Floats = self.weights.dot(self.experts)

    def _timeless(self) -> Floats:
        weights = self.weights[:_TRACKING]
        return weights.dot(self.experts[:_TRACKING]) / sum(weights.tolist())
