"""What a node serves: a mixture of the shared model and of cheap corrections, which costs no bits.

Every expert is a linear filter over a row's two scores and the last few labels. Weights change only
between blocks of rows, so the whole mixture is one filter too, and a batch takes one product.
"""

from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.consensus.problem import Targets
from kernelmesh.stateful import Stateful

_LAGS = 8
# A line of the trace. The scores are the shared model's and the node's own correction to it. The
# row before is scored again, so that a change in either model does not look like a residual.
_ONE, _SHARED, _OWN, _SHARED_BEFORE, _OWN_BEFORE, _LABEL = range(6)
_LINE = 6
# A row's window: its own line without the label, then past labels, then past shared scores.
_PAST = -_LINE * np.arange(1, _LAGS + 1)
_WINDOW = np.concatenate([np.arange(_LABEL), _PAST + _LABEL, _PAST + _SHARED])
_one, _shared, _own, _shared_before, _own_before, _last_label = np.eye(len(_WINDOW))[:6]
_labels, _scores = np.eye(len(_WINDOW))[_LABEL:].reshape(2, _LAGS, -1)
_recency = 0.75 ** np.arange(_LAGS) / (0.75 ** np.arange(_LAGS)).sum()
_residual = _last_label - _shared_before

# Two experts are fitted by ridge regression on the shared model's residual, from these terms.
_TERMS = np.array(
    [
        *(_one, _shared, _own, _residual, _own_before, _last_label - _shared),
        *(_recency @ (_labels - _scores), _labels.mean(axis=0) - _shared),
    ]
)
_HISTORY = np.array([*_labels, _labels.mean(axis=0), (_labels - _scores).mean(axis=0)])
HISTORY_SERIES = len(_HISTORY) + 2
_EXPERTS = {  # name: (filter, prior weights on a steady stream and in time order)
    "shared": (_shared, (0.78, 0.2)),
    "own": (_shared + _own, (0.1, 0.1)),
    "calibrated": (_shared, (0.1, 0.1)),
    "tracking": (_shared, (0.014, 0.3)),
    "last-residual": (_shared + _own + _residual - _own_before, (0.002, 0.1)),
    "half-residual": (_shared + _residual / 2, (0.002, 0.1)),
    "last-label": (_last_label, (0.002, 0.1)),
}
EXPERT_NAMES = tuple(_EXPERTS)
_CALIBRATED, _TRACKING = EXPERT_NAMES.index("calibrated"), EXPERT_NAMES.index("tracking")
_USES_PAST = np.arange(len(EXPERT_NAMES)) >= _TRACKING
_PRIORS = np.array([priors for _, priors in _EXPERTS.values()]).T

_FIT_SAMPLES = 400
# Which expert, from how many of the terms, and with what ridge in units of the loss.
_FITS = ((_CALIBRATED, 2, 4.0), (_TRACKING, len(_TERMS), 15.0))
_HEDGE_RATE = 0.5
_SWITCH_RATE = 0.002  # per row
_OUTLIER_DAMPING = 0.1
_FEWEST_TO_CALIBRATE = 6
# Among classes, experts should differ by their mistakes and not by their scores for easy rows.
_CLASS_MARGIN = 1.5
_LEAST_CLASS_LOSS = 0.15


class Reviewed(NamedTuple):
    shared: Floats  # (rows, outputs) scores
    believed: Floats  # (rows, outputs) targets, with the shared score in place of a wild one
    history: Floats  # (HISTORY_SERIES, rows, outputs): as Order.review takes it


class Calibration(NamedTuple):
    """The best straight line from the shared model's scores to a node's recent targets."""

    gain: float
    unexplained: float  # the line's loss
    loss: float  # the shared model's


class Personal(Stateful):
    STATE = (
        *("trace", "rows", "experts", "weights", "products", "count"),
        *("loss", "timeless_loss", "is_stale"),
    )

    def __init__(self, targets: Targets, most_rows: int, in_time: bool) -> None:
        self._bounds = (targets.codes.min(), targets.codes.max()) if targets.classes else None
        self.trace = np.zeros((_LAGS + most_rows + 1, _LINE, targets.outputs))
        self.trace[:, _ONE] = 1.0
        self._windows = _LINE * np.arange(_LAGS, len(self.trace))[:, None] + _WINDOW
        self.rows = 0  # since the last review
        self.experts = np.array([expert for expert, _ in _EXPERTS.values()])
        self.weights = _PRIORS[int(in_time)].copy()
        self.products = np.zeros((len(_TERMS) + 1,) * 2)  # of the terms and the residual
        self.count = 0.0
        self.loss = 1.0  # of what was served
        self.timeless_loss = 1.0  # of the experts that need no fresh label
        self.is_stale = True  # the last label is too old to go by, or there is none
        self._mix()

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._mix()

    @property
    def staleness(self) -> float:
        """The share by which the next row's loss will be higher, for want of a fresh label."""
        return max(self.timeless_loss / self.loss - 1, 0.0) if self.is_stale else 0.0

    def predict(self, scores: Floats) -> Floats:
        """From (rows, 2, outputs) scores to (rows, outputs), each as if it came next."""
        mixture = self._timeless if self.is_stale else self._mixture
        window = self._flat()[self._windows[self.rows]]
        if len(scores) == 1:
            # Summed as `serve` would, so that the two agree to the last bit.
            window[_SHARED : _OWN + 1] = scores[0]
            return np.dot(mixture, window)[None]
        window[_SHARED : _OWN + 1] = 0.0
        return mixture[_SHARED : _OWN + 1] @ scores + mixture @ window

    def serve(self, scores: Floats, targets: Floats) -> Floats:
        """Record rows in order, and predict each from the targets before it."""
        first, first_served = self.rows, self.predict(scores[:1])
        self.record(scores, targets)
        if len(scores) == 1:
            return first_served
        served = self._mixture @ self._flat()[self._windows[first : self.rows]]
        served[:1] = first_served
        return served

    def record(self, scores: Floats, targets: Floats) -> None:
        lines = self.trace[_LAGS + self.rows : _LAGS + self.rows + len(scores) + 1]
        lines[:-1, _SHARED : _OWN + 1] = lines[1:, _SHARED_BEFORE : _OWN_BEFORE + 1] = scores
        lines[:-1, _LABEL] = targets
        self.rows += len(scores)
        self.is_stale = False

    def lean(self, share: float) -> None:
        """The more the shared model is just this node's, the more its correction is plain news."""
        self.experts[0] = _shared + share**2 * _own
        self._mix()

    def rescore_last(self, scores: Floats) -> None:
        self.trace[_LAGS + self.rows, _SHARED_BEFORE : _OWN_BEFORE + 1] = scores

    def review(self, were_late: bool, in_time: bool) -> Reviewed:
        """Learn from the rows served since the last review."""
        rows, outputs = self.rows, self.trace.shape[2]
        windows = self._flat()[self._windows[:rows].T].reshape(len(_WINDOW), -1)
        targets = self.trace[_LAGS : _LAGS + rows, _LABEL].flatten()
        served = np.array([self._timeless, self._mixture]) @ windows
        self._reweigh(self.experts @ windows, served, targets, were_late)
        switched = -np.expm1(-_SWITCH_RATE * rows)
        self.weights += switched * (_PRIORS[int(in_time)] - self.weights)
        residuals = targets - windows[_SHARED]
        self._refit(np.vstack([_TERMS @ windows, residuals]))
        self._mix()
        self.trace[: _LAGS + 1] = self.trace[rows : rows + _LAGS + 1]
        self.rows = 0
        history = np.vstack([_HISTORY @ windows, targets, residuals]).reshape(-1, rows, outputs)
        return Reviewed(windows[_SHARED].reshape(rows, -1), targets.reshape(rows, -1), history)

    def calibration(self) -> Calibration:
        if self.count < _FEWEST_TO_CALIBRATE:
            return Calibration(1.0, self.loss, self.loss)
        (count, total, *_, errors), (_, squares, *_, cross) = self.products[:2].tolist()
        loss = float(self.products[-1, -1])
        spread, cross = squares - total * total / count + 1e-9, cross - total * errors / count
        unexplained = loss - errors * errors / count - cross * cross / spread
        return Calibration(1 + cross / spread, unexplained / count, loss / count)

    def forget(self, in_time: bool) -> None:
        """The shared model has been replaced, so what was learned about it no longer holds."""
        self.products *= 0.05
        self.count *= 0.05
        self.experts[[_CALIBRATED, _TRACKING]] = _shared
        self.weights = _PRIORS[int(in_time)].copy()
        self._mix()

    def _flat(self) -> Floats:
        return self.trace.reshape(-1, self.trace.shape[2])

    def _reweigh(self, guesses: Floats, served: Floats, targets: Floats, were_late: bool) -> None:
        """Fixed-share Hedge, on losses in units of the recent loss.

        `served` has two rows: the mixture without fresh labels, and with them.
        """
        guesses = np.vstack([guesses, served])
        if self._bounds:
            guesses = (_CLASS_MARGIN * guesses).clip(*self._bounds)
        losses = np.square(guesses - targets).reshape(len(guesses), self.rows, -1).mean(axis=2)
        # A row that every expert gets badly wrong says little about which is best.
        usual = max(self.loss, _LEAST_CLASS_LOSS) if self._bounds else self.loss
        regrets = losses[:-2] @ (1 / (usual + _OUTLIER_DAMPING * losses[:-2].max(axis=0)))
        if were_late:
            # The labels before these had not come yet when these rows were served.
            regrets[_USES_PAST] = regrets[~_USES_PAST].max() + self.rows
        weights = self.weights * np.exp(_HEDGE_RATE * (regrets.min() - regrets))
        self.weights = weights / weights.sum()
        rate = self.rows / (self.rows + min(self.count / 2 + 1, 50))
        timeless_loss, loss = (losses[-2:].mean(axis=1) + 1e-6).tolist()
        self.loss += rate * (loss - self.loss)
        # Over a longer past, since it must hold for as long as labels stay away.
        rate = self.rows / (self.rows + self.count / 2 + 1)
        self.timeless_loss += rate * (timeless_loss - self.timeless_loss)

    def _refit(self, columns: Floats) -> None:
        kept = 1 - self.rows / (self.rows + min(_FIT_SAMPLES, 2 * self.count + 10))
        self.count = kept * self.count + self.rows
        self.products = kept * self.products + columns @ columns.T / self.trace.shape[2]
        for expert, terms, ridge in _FITS:
            system = self.products[:terms, :terms] + ridge * self.loss * np.eye(terms)
            fitted = np.linalg.solve(system, self.products[:terms, -1])
            self.experts[expert] = _shared + fitted @ _TERMS[:terms]

    def _mix(self) -> None:
        self._mixture = self.weights @ self.experts
        timeless = self.weights[:_TRACKING]
        self._timeless = timeless @ self.experts[:_TRACKING] / timeless.sum()
