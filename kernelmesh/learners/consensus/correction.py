"""A node's fit to the slow model's recent residuals.

Its regressors are 1, the slow model's scores, and the strongest coordinates. It is published only
while the fleet sees drift: while such fits foretell residuals better than the same fit to all of a
node's past. So a steady stream sends nothing, and sites that merely differ do not pull the fleet.
"""

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.pooling import Shared

_CONSTANT_RIDGE, _GAIN_RIDGE, _RIDGE = 1.0, 3.0, 6.0
# The fleet's evidence of drift, in standard errors, from which and down to which it is published.
_SIGNIFICANT, _INSIGNIFICANT = 3, 2
_MOST_DRIFT = 4  # standard errors, so that a few sites cannot speak for the fleet
_EVIDENCE_ROWS = 300
_STEP = 0.5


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

    def mean_residual(self, slow: Floats) -> Floats:
        return (self.targets[0] - self.features[0].dot(slow)) / (self.gram[0, 0] + 1e-9)

    def refit(self, slow: Floats) -> None:
        ridges = np.full(len(self.gram), _RIDGE)
        ridges[0], ridges[1 : 1 + slow.shape[1]] = _CONSTANT_RIDGE, _GAIN_RIDGE
        system = self.gram + np.diag(ridges + 1e-12 * self.gram.trace())
        self.fit = np.linalg.solve(system, self.targets - self.features.dot(slow))


class Correction(Struct):
    recent: Moments
    lasting: Moments
    # Recent products of a row's residual and its correction: their sum, and their squares'.
    agreement: float = 0.0
    agreement_squares: float = 0.0
    is_wanted: bool = False

    @classmethod
    def start(cls, size: int, shape: tuple[int, int]) -> "Correction":
        return cls(Moments.empty(size, shape), Moments.empty(size, shape))

    @property
    def drift(self) -> int:
        """This node's evidence of drift, in standard errors."""
        errors = self.agreement / (self.agreement_squares**0.5 + 1e-30)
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
        self.lasting.refit(slow)
        self.recent.refit(slow)
        residuals = targets - scores
        # Drift shows in a fit that suits recent rows only, or in residuals that follow each other.
        change = regressors.dot(self.recent.fit - self.lasting.fit)
        offset = self.lasting.mean_residual(slow)
        products = np.vecdot(residuals, change) + np.vecdot(residuals - offset, lagged - offset)
        # On one scale and bounded, or a young model's large residuals would decide.
        products = np.tanh(weights * products / shared.fleet.loss)
        kept = _EVIDENCE_ROWS / (_EVIDENCE_ROWS + rows)
        self.agreement = kept * self.agreement + float(products.sum())
        self.agreement_squares = kept**2 * self.agreement_squares + float(products.dot(products))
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
