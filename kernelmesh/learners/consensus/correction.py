"""A node's fit to the slow model's recent residuals.

Its regressors are 1, the slow model's scores, and the strongest coordinates. It is published only
while the fleet sees drift: while such fits foretell residuals better than the same fit to all of a
node's past. So a steady stream sends nothing, and sites that merely differ do not pull the fleet.
"""

import math

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.averages import blend
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.learners.consensus.problem import Problem

_CONSTANT_RIDGE, _GAIN_RIDGE, _RIDGE = 0.3, 1.0, 14.0
# The fleet's evidence of drift, in standard errors, from which and down to which it is published.
_SIGNIFICANT, _INSIGNIFICANT = 3, 1
_MOST_DRIFT = 5  # standard errors, so that a few sites cannot speak for the fleet
_EVIDENCE_ROWS = 300
_LEAST_SIGN = 0.15  # so that a drift too slight to matter is never significant
_STEP = 0.65  # in deviations of the fit's statistical noise


class Correction(Struct):
    # (fits, regressors, regressors + outputs + coordinates): the sums of the regressors' products
    # with themselves, the targets and every coordinate, so that they suit any later slow model.
    # The first are recent. Any second are of the whole past, to compare the recent fit with.
    moments: Floats
    fit: Floats  # (regressors, outputs) the recent one, while it is wanted
    offset: Floats  # (outputs,) the long-run mean of the bounded errors
    # For the two signs of drift: recent sums of them, and of their squares.
    signs: Floats
    sign_squares: Floats
    loss: float = 1.0  # long-run
    rows: int = 0
    is_wanted: bool = False

    @classmethod
    def start(cls, problem: Problem) -> "Correction":
        size, (coordinates, outputs) = problem.corrected, problem.shape
        # A classifier's recent fit always differs, since its logits keep growing sharper.
        fits = 1 if problem.schema.classes else 2
        moments = np.zeros((fits, size, size + outputs + coordinates))
        return cls(moments, np.zeros((size, outputs)), np.zeros(outputs), *np.zeros((2, 2)))

    @property
    def drift(self) -> int:
        """This node's evidence of drift, in standard errors."""
        errors = max((self.signs / (np.sqrt(self.sign_squares) + 1e-30)).tolist())
        return round(max(-_MOST_DRIFT, min(_MOST_DRIFT, errors)))

    def review(
        self,
        features: Floats,
        weights: Floats,
        targets: Floats,
        lagged: Floats,
        shared: Shared,
        half_life: float,
    ) -> None:
        """`lagged` are the slow model's residuals just before each row."""
        slow, (fits, size, _) = shared.slow, self.moments.shape
        rows, scores = len(features), features.dot(slow)
        strongest = features[:, : size - 1 - slow.shape[1]]
        parts = np.concatenate([np.ones((rows, 1)), scores, strongest, targets, features], axis=1)
        regressors = parts[:, :size]
        errors = weights[:, None] * (targets - scores)
        rate, self.rows = blend(rows, self.rows, math.inf), self.rows + rows
        self.loss += rate * (float(np.vdot(errors, errors)) / rows + 1e-12 - self.loss)
        loss = self.loss
        # Drift shows in errors that follow each other, or in a fit that suits recent rows only.
        # Both signs of it are bounded and on one scale, or a few large errors would decide.
        bounded, products = np.tanh(errors / loss**0.5), np.zeros((2, rows))
        before = np.tanh(lagged / loss**0.5)
        products[0] = np.vecdot(bounded - self.offset, before)
        if fits > 1:
            recent, lasting = _solve(self.moments, slow)
            # The fleet's correction is evidence too, for as long as it helps.
            change = regressors.dot(recent - lasting + shared.correction)
            products[1] = np.tanh(np.vecdot(errors, change) / loss)
        self.offset += rate * (bounded.sum(axis=0) / rows - self.offset)
        kept = _EVIDENCE_ROWS / (_EVIDENCE_ROWS + rows)
        self.signs = kept * self.signs + products.sum(axis=1)
        self.sign_squares = kept**2 * self.sign_squares + np.vecdot(products, products)
        self.sign_squares += rows * _LEAST_SIGN**2
        self.is_wanted = shared.fleet.drift >= (_INSIGNIFICANT if self.is_wanted else _SIGNIFICANT)

        ages = 0.5 ** (np.arange(rows, -1, -1) / half_life)
        weighted = regressors.T * np.array([weights * ages[1:], weights])[:fits, None]
        self.moments[0] *= ages[0]
        self.moments += weighted.reshape(-1, rows).dot(parts).reshape(fits, size, -1)
        if self.is_wanted:
            self.fit = _solve(self.moments[:1], slow)[0]

    def step(self, loss: float) -> float:
        """About the fit's statistical noise."""
        squares = self.moments[0].diagonal()
        return float(_STEP * (loss / (max(squares[0], squares.mean()) + _RIDGE)) ** 0.5)


def _solve(moments: Floats, slow: Floats) -> Floats:
    """Ridge regressions on the slow model's residuals, as (fits, regressors, outputs)."""
    size, outputs = moments.shape[1], slow.shape[1]
    gram, targets = moments[..., :size], moments[..., size : size + outputs]
    ridges = np.diag([_CONSTANT_RIDGE] + [_GAIN_RIDGE] * outputs + [_RIDGE] * (size - 1 - outputs))
    # A ridge that is lost in rounding leaves no solution.
    system = gram + ridges + 1e-12 * gram.trace(axis1=1, axis2=2)[:, None, None] * np.eye(size)
    residuals = targets - moments[..., size + outputs :] @ slow
    return np.asarray(np.linalg.solve(system, residuals), float)
