"""Gaussians of a site's inputs, and what they say of each input given the others."""

from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.model.scaling import Mask

# A ridge, as a share of each variance: real inputs keep their relations only so exactly.
_SHRINKAGE = 0.02
LEAST_VARIANCE = 1e-12


class Gaussian(NamedTuple):
    mean: Floats  # (inputs,)
    covariance: Floats  # (inputs, inputs)

    @classmethod
    def of(cls, rows: Floats) -> "Gaussian":
        mean = rows.sum(axis=0) / len(rows)
        departures = rows - mean
        return cls(mean, departures.T @ departures / len(rows))

    def mixed(self, other: "Gaussian", share: float) -> "Gaussian":
        shift = other.mean - self.mean
        added = other.covariance + (1 - share) * shift[:, None] * shift
        return Gaussian(self.mean + share * shift, (1 - share) * self.covariance + share * added)

    def imputed(self, unknown: Mask, usual: "Gaussian") -> "Gaussian":
        """With the unknown inputs related to the rest as they usually are."""
        if not unknown.any():
            return self
        precision = _precision(usual.covariance)
        mapping = _imputation(precision, unknown)
        unexplained = usual.covariance - mapping @ usual.covariance @ mapping.T
        return Gaussian(
            usual.mean + mapping @ (self.mean - usual.mean),
            mapping @ self.covariance @ mapping.T
            + np.diag(unknown * unexplained.diagonal().clip(0)),
        )


class Regression(NamedTuple):
    """Of each input on all the others. An input's *residual* is what they leave unexplained."""

    centre: Floats  # (inputs,)
    weights: Floats  # (inputs, inputs): a column makes one input's residual
    deviations: Floats  # (inputs,) of the residuals

    @classmethod
    def of(
        cls, normal: Gaussian, noise: Floats | float = 0.0, faulty: Mask | None = None
    ) -> "Regression":
        """`noise` is variance to add to each input, which the others then rely on less.

        The `faulty` inputs have residuals of their own, and no part in any other's.
        """
        precision = _precision(normal.covariance, noise)
        if faulty is not None and faulty.any():
            mapping = _imputation(precision, faulty)
            own = precision.diagonal() * (np.eye(len(faulty)) - mapping).T
            precision = np.where(faulty, own, mapping.T @ precision)
        diagonal = precision.diagonal()
        return cls(normal.mean, precision / diagonal, diagonal**-0.5)

    def residuals(self, rows: Floats) -> Floats:
        return self.unexplained(rows - self.centre)

    def unexplained(self, departures: Floats) -> Floats:
        return _product(departures, self.weights)

    def filled(self, rows: Floats, gaps: Mask) -> Floats:
        """Put in each gap what the other inputs expect, so that it adds to no residual."""
        patterns: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(gaps.any(axis=1)).tolist():
            patterns.setdefault(gaps[row].tobytes(), []).append(row)
        departures = np.where(gaps, 0.0, rows - self.centre)
        for alike in patterns.values():
            mapping = _imputation(self.weights.T, gaps[alike[0]])
            departures[alike] = _product(departures[alike], mapping.T)
        return np.where(gaps, departures + self.centre, rows)


def _precision(covariance: Floats, noise: Floats | float = 0.0) -> Floats:
    ridge = _SHRINKAGE * covariance.diagonal() + LEAST_VARIANCE + noise
    return np.asarray(np.linalg.inv(covariance + np.diag(ridge)), float)


def _imputation(precision: Floats, unknown: Mask) -> Floats:
    """The matrix that keeps known departures from the mean, and gives the others their expected."""
    mapping, rows = np.diag(~unknown).astype(float), precision[unknown]
    mapping[unknown] = -np.linalg.solve(rows[:, unknown], rows * ~unknown)
    return mapping


def _product(rows: Floats, matrix: Floats) -> Floats:
    """Row by row, since the rounding of one matrix product depends on how many rows it has."""
    return (rows[:, None] @ matrix)[:, 0]
