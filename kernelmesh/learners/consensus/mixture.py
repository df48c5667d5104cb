"""What a node serves: a mixture of the shared model and of cheap corrections, which costs no bits.

Every expert is a weighted sum of a row's terms. Weights change only between blocks of rows, so the
whole mixture is one such sum too. Terms are (rows, outputs, terms), in the units of targets.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.averages import blend
from kernelmesh.learners.consensus.loss import Loss
from kernelmesh.model.scaling import Mask

# The three models' means, 1, and from the rows before: the last label and the slow model's residual
# on it, and the means of the last few of each.
TERMS = 8
SHARED, SLOW, OWN, ONE, LAST_LABEL, LAST_RESIDUAL, MEAN_LABEL, MEAN_RESIDUAL = np.eye(TERMS)
_LAGS = 8

_EXPERTS = {  # name: (weights on the terms, prior weight)
    "shared": (SHARED, 0.55),
    "slow": (SLOW, 0.05),
    "own": (SHARED - SLOW + OWN, 0.1),
    "calibrated": (SHARED, 0.1),
    "tracking": (SHARED, 0.15),
    "half-residual": ((SHARED + SLOW + LAST_RESIDUAL) / 2, 0.045),
    "last-label": (LAST_LABEL, 0.005),
}
EXPERT_NAMES = tuple(_EXPERTS)
# The experts from `tracking` on need the label of the row just before.
_CALIBRATED, _TRACKING = map(EXPERT_NAMES.index, ("calibrated", "tracking"))
_PRIORS = np.array([[prior for _, prior in _EXPERTS.values()]] * 2)
_PRIORS[0, _TRACKING:] = 0.0
_PRIORS /= _PRIORS.sum(axis=1, keepdims=True)
# Ridge regression on the shared model's residual: `calibrated` takes the first two, `tracking` all.
_REGRESSORS = np.array(
    [
        *(ONE, SHARED, SLOW - SHARED, OWN - SLOW, LAST_RESIDUAL, MEAN_RESIDUAL),
        *(LAST_LABEL - SHARED, MEAN_LABEL - SHARED),
    ]
)
_FIT_ROWS = 400
# For each fitted expert, in units of the loss: the ridge on the regressors that it takes, and what
# they would explain by chance.
_CONSTANT_RIDGE = 0.5
_FITTED = (
    (_CALIBRATED, np.diag([_CONSTANT_RIDGE, 4.0]), 2.0),
    (_TRACKING, np.diag([_CONSTANT_RIDGE] + [15.0] * (len(_REGRESSORS) - 1)), 3.0),
)
_SWITCH_RATE = 0.002  # per row
_MOST_REGRET = 100.0  # so that no weight is rounded to zero
_OUTLIER_DAMPING = 0.3
_ROW_REGRET = 10.0


class Line(NamedTuple):
    """The best straight line from the shared model's means to a node's recent targets."""

    gain: float
    unexplained: float  # the line's loss
    loss: float  # the shared model's


class Mixture(Struct):
    history: Floats  # (lags, outputs, 2): the last labels, and the slow model's residuals on them
    experts: Floats  # (experts, terms)
    weights: Floats  # (2, experts): among those that need no label, and among all
    products: Floats  # recent sums of products of the regressors, and last the residual
    count: float = 0.0
    loss: float = 1.0  # recent, of what was served
    # Between rare large errors the recent loss is tiny, and alone it would favour the median.
    lasting_loss: float = 1.0
    rows: int = 0

    @classmethod
    def start(cls, outputs: int) -> "Mixture":
        experts = np.array([expert for expert, _ in _EXPERTS.values()])
        products = np.zeros((len(_REGRESSORS) + 1,) * 2)
        return cls(np.zeros((_LAGS, outputs, 2)), experts, _PRIORS.copy(), products)

    def afresh(self) -> "Mixture":
        return replace(Mixture.start(self.history.shape[1]), history=self.history)

    def prefer(self, name: str, weight: float) -> None:
        self.weights *= 1 - weight
        self.weights[:, EXPERT_NAMES.index(name)] += weight

    def sums(self) -> Floats:
        """(terms, 2): the mixture for a row that follows no label, and for one that does."""
        return self.weights.dot(self.experts).T

    def terms(self, means: Floats, labels: Floats | None = None) -> Floats:
        """From (rows, outputs, 3) means. With labels, each row follows the one before it."""
        terms = np.empty((*means.shape[:2], TERMS))
        terms[..., :3], terms[..., 3] = means, 1.0
        if labels is None:
            terms[..., 4:6], terms[..., 6:] = self.history[-1], self.history.sum(axis=0) / _LAGS
            return terms
        series = self._continued(means, labels)
        terms[..., 4:6] = series[_LAGS - 1 : -1]
        lags = np.arange(_LAGS)[:, None] + np.arange(len(labels))
        terms[..., 6:] = series[lags].sum(axis=0) / _LAGS
        return terms

    def remember(self, means: Floats, labels: Floats) -> None:
        self.history = self._continued(means, labels)[-_LAGS:]

    def review(
        self, terms: Floats, targets: Floats, follows: Mask, loss: Loss, rate: float
    ) -> None:
        """Fixed-share Hedge on losses in units of the recent loss, and then a refit."""
        # From here on there is a column for each output of each row.
        columns, is_alone = terms.reshape(-1, TERMS).T, ~follows.repeat(targets.shape[1])
        if rate:
            self._reweigh(columns, targets, is_alone, loss, rate)
        self._add_products(columns, targets, is_alone)  # which `line` needs too
        if rate:
            self._refit()

    def line(self) -> Line:
        (count, total), (_, squares) = self.products[:2, :2].tolist()
        errors, cross, *_, loss = self.products[-1].tolist()
        count += 1e-9
        spread, cross = squares - total * total / count + 1e-9, cross - total * errors / count
        unexplained = loss - errors * errors / count - cross * cross / spread
        return Line(1 + cross / spread, unexplained / count, loss / count)

    def _continued(self, means: Floats, labels: Floats) -> Floats:
        """The history, followed by these rows."""
        series = np.empty((_LAGS + len(labels), *self.history.shape[1:]))
        series[:_LAGS], series[_LAGS:, :, 0] = self.history, labels
        series[_LAGS:, :, 1] = labels - means[..., 1]
        return series

    def _reweigh(
        self, columns: Floats, targets: Floats, is_alone: Mask, loss: Loss, rate: float
    ) -> None:
        rows, errors = len(targets), self.experts.dot(columns) - targets.ravel()
        # An expert that could not have answered is given the answer of the others.
        np.copyto(errors[_TRACKING:], self.weights[0].dot(errors), where=is_alone)
        served = loss.squares(self.weights[1].dot(errors).reshape(targets.shape))
        losses = loss.squares(errors.reshape(-1, *targets.shape))
        # A row that every expert gets badly wrong says little about which is best.
        least, unit = losses.min(axis=0), max(self.loss, self.lasting_loss / 2)
        regrets = np.minimum((losses - least) / (unit + _OUTLIER_DAMPING * least), _ROW_REGRET)
        regrets = regrets.sum(axis=1)
        switched = -math.expm1(-_SWITCH_RATE * rows)
        weights = (1 - switched) * self.weights + switched * _PRIORS
        weights *= np.exp(np.maximum(rate * (regrets.min() - regrets), -_MOST_REGRET))
        self.weights = weights / weights.sum(axis=1, keepdims=True)
        mean = float(served.sum()) / rows + 1e-9
        self.loss += blend(rows, self.count + 2, 50) * (mean - self.loss)
        self.rows += rows
        self.lasting_loss += blend(rows, self.rows - rows, math.inf) * (
            self.loss - self.lasting_loss
        )

    def _add_products(self, columns: Floats, targets: Floats, is_alone: Mask) -> None:
        rows, outputs = targets.shape
        regressors = np.concatenate([_REGRESSORS.dot(columns), [targets.ravel() - columns[0]]])
        np.copyto(regressors[4:-1], 0.0, where=is_alone)
        kept = 1 - rows / (rows + min(_FIT_ROWS, 2 * self.count + 10))
        self.count = kept * self.count + rows
        self.products = kept * self.products + regressors.dot(regressors.T) / min(outputs, 2)

    def _refit(self) -> None:
        # Means may dwarf the loss, and a ridge that is lost in rounding leaves no solution.
        unit = max(self.loss, self.lasting_loss / 2) + 1e-14 * self.products.trace()
        for expert, ridge, chance in _FITTED:
            size = len(ridge)
            moment = self.products[:size, -1]
            fit = np.linalg.solve(self.products[:size, :size] + unit * ridge, moment)
            # James and Stein's shrinkage: a fit that explains no more than chance would is noise.
            fit *= max(1 - chance * unit / (float(fit.dot(moment)) + 1e-30), 0.0)
            self.experts[expert] = SHARED + fit.dot(_REGRESSORS[:size])
