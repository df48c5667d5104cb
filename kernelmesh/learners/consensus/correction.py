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


class Moments(Struct):
    """Sums of the regressors' products. They suit any later slow model."""

    gram: Floats  # with themselves
    features: Floats  # with every coordinate
    targets: Floats
    fit: Floats  # (regressors, outputs)

    @classmethod
    def empty(cls, size: int, shape: tuple[int, int]) -> "Moments":
        return cls(*(np.zeros((size, width)) for width in (size, *shape, shape[1])))

    def add(self, kept: float, weighted: Floats, *parts: Floats) -> None:
        for total, part in zip((self.gram, self.features, self.targets), parts, strict=True):
            total *= kept
            total += weighted.dot(part)

    def refit(self, slow: Floats) -> None:
        ridges = np.full(len(self.gram), _RIDGE)
        ridges[0], ridges[1 : 1 + slow.shape[1]] = _CONSTANT_RIDGE, _GAIN_RIDGE
        system = self.gram + np.diag(ridges + 1e-12 * self.gram.trace())
        self.fit = np.linalg.solve(system, self.targets - self.features.dot(slow))


class Correction(Struct):
    recent: Moments
    lasting: Moments
    offset: Floats  # (outputs,) the long-run mean of the bounded errors
    # For the two signs of drift: recent sums of them, and of their squares.
    signs: Floats
    sign_squares: Floats
    watches_fit: bool
    loss: float = 1.0  # long-run
    rows: int = 0
    is_wanted: bool = False

    @classmethod
    def start(cls, problem: Problem) -> "Correction":
        recent, lasting = (Moments.empty(problem.corrected, problem.shape) for _ in range(2))
        offset = np.zeros(problem.loss.outputs)
        signs, sign_squares = np.zeros((2, 2))
        # A classifier's recent fit always differs, since its logits keep growing sharper.
        watches_fit = not problem.schema.classes
        return cls(recent, lasting, offset, signs, sign_squares, watches_fit)

    @property
    def drift(self) -> int:
        """This node's evidence of drift, in standard errors."""
        errors = float(np.nan_to_num(self.signs / (np.sqrt(self.sign_squares) + 1e-30)).max())
        return round(min(max(errors, -_MOST_DRIFT), _MOST_DRIFT))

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
        slow = shared.slow
        rows, scores = len(features), features.dot(slow)
        strongest = features[:, : len(self.recent.gram) - 1 - slow.shape[1]]
        regressors = np.hstack([np.ones((rows, 1)), scores, strongest])
        errors = weights[:, None] * (targets - scores)
        rate, self.rows = blend(rows, self.rows, math.inf), self.rows + rows
        self.loss += rate * (float(np.vdot(errors, errors)) / rows + 1e-12 - self.loss)
        loss = self.loss
        # Drift shows in errors that follow each other, or in a fit that suits recent rows only.
        # Both signs of it are bounded and on one scale, or a few large errors would decide.
        bounded, products = np.tanh(errors / loss**0.5), np.zeros((2, rows))
        before = np.tanh(lagged / loss**0.5)
        products[0] = np.vecdot(bounded - self.offset, before)
        if self.watches_fit:
            self.lasting.refit(slow)
            self.recent.refit(slow)
            # The fleet's correction is evidence too, for as long as it helps.
            change = regressors.dot(self.recent.fit - self.lasting.fit + shared.correction)
            products[1] = np.tanh(np.vecdot(errors, change) / loss)
        self.offset += rate * (bounded.mean(axis=0) - self.offset)
        kept = _EVIDENCE_ROWS / (_EVIDENCE_ROWS + rows)
        self.signs = kept * self.signs + products.sum(axis=1)
        self.sign_squares = kept**2 * self.sign_squares + np.vecdot(products, products)
        self.sign_squares += rows * _LEAST_SIGN**2
        self.is_wanted = shared.fleet.drift >= (_INSIGNIFICANT if self.is_wanted else _SIGNIFICANT)

        ages = 0.5 ** (np.arange(rows, -1, -1) / half_life)
        weighted = regressors.T * weights
        self.lasting.add(1.0, weighted, regressors, features, targets)
        self.recent.add(ages[0], weighted * ages[1:], regressors, features, targets)
        if self.is_wanted:
            self.recent.refit(slow)

    def step(self, loss: float) -> float:
        """About the fit's statistical noise."""
        gram = self.recent.gram
        return float(_STEP * (loss / (max(gram[0, 0], gram.trace() / len(gram)) + _RIDGE)) ** 0.5)
