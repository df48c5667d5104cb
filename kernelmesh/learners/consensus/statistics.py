"""Samples, reduced to what weighted least squares needs of them."""

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats

_TOLERANCE = 1e-6  # on the squared residual: far below what quantizing loses


class SufficientStatistics(Struct):
    """The loss Σ w (y - φᵀx)² of any vector x is `squares - 2 xᵀ moment + xᵀ gram x`."""

    gram: Floats  # (coordinates, coordinates) Σ w φφᵀ
    moment: Floats  # (coordinates, outputs) Σ w φy
    squares: float = 0.0  # Σ w y²
    weight: float = 0.0  # Σ w
    samples: int = 0

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> "SufficientStatistics":
        return cls(np.zeros((shape[0], shape[0])), np.zeros(shape))

    @classmethod
    def of(cls, rows: Floats, weights: Floats, targets: Floats) -> "SufficientStatistics":
        roots = np.sqrt(weights)[:, None]
        rows, targets = roots * rows, roots * targets
        squares, weight = float(np.vdot(targets, targets)), float(weights.sum())
        return cls(rows.T.dot(rows), rows.T.dot(targets), squares, weight, len(rows))

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        return SufficientStatistics(
            self.gram + other.gram,
            self.moment + other.moment,
            self.squares + other.squares,
            self.weight + other.weight,
            self.samples + other.samples,
        )

    def __iadd__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        self.gram += other.gram
        self.moment += other.moment
        self.squares += other.squares
        self.weight += other.weight
        self.samples += other.samples
        return self

    def descent(self, vector: Floats) -> Floats:
        """Minus the gradient of half the loss."""
        return self.moment - self.gram.dot(vector)

    def mean_loss(self, vector: Floats) -> float:
        loss = self.squares - float(np.vdot(vector, self.moment + self.descent(vector)))
        return max(loss, 0.0) / (self.weight + 1e-9) + 1e-9

    def squared_distance(self, one: Floats, other: Floats, penalty: Floats) -> float:
        """What moving from a ridge fit to another vector adds to the fit's objective."""
        move = other - one
        return float(np.vdot(move, self.gram.dot(move) + penalty[:, None] * move))

    def solve(self, penalty: Floats, descent: Floats) -> Floats:
        """Return x with (gram + diag(penalty)) x = descent, by conjugate gradients.

        Whitening leaves few large eigenvalues, so this takes a fraction of a factorisation's time.
        """
        penalty = penalty[:, None]
        scales = 1 / (penalty + self.gram.diagonal()[:, None])
        solution, residual, direction = np.zeros_like(descent), descent.copy(), scales * descent
        size = float(np.vdot(residual, direction))
        enough = _TOLERANCE * size + 1e-30
        for _ in range(len(penalty)):
            if size <= enough:
                break
            image = self.gram.dot(direction) + penalty * direction
            length = size / float(np.vdot(direction, image))
            solution += length * direction
            residual -= length * image
            scaled = scales * residual
            last_size, size = size, float(np.vdot(residual, scaled))
            direction = scaled + size / last_size * direction
        return solution

    def fit(self, centre: Floats, penalty: Floats, start: Floats) -> Floats:
        """Ridge regression that shrinks toward `centre`, from a guess at the answer."""
        return start + self.solve(
            penalty, self.descent(start) + penalty[:, None] * (centre - start)
        )
