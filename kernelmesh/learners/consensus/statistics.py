"""Samples, reduced to what weighted least squares needs of them."""

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.receipts import Receipts, find, without

_TOLERANCE = 1e-6  # on the squared residual: far below what quantizing loses
# Adding to the Gram matrix costs as much as about 60 rows do, however few there are.
_MOST_UNSUMMED = 128


class SufficientStatistics(Struct):
    """The loss Σ w (y - φᵀx)² of any vector x is `squares - 2 xᵀ moment + xᵀ gram x`."""

    summed: Floats  # (coordinates, coordinates) Σ w φφᵀ, without the rows in `unsummed`
    moment: Floats  # (coordinates, outputs) Σ w φy
    squares: float = 0.0  # Σ w y²
    weight: float = 0.0  # Σ w
    samples: int = 0
    unsummed: list[Floats] = []  # blocks of √w φ
    receipts: Receipts | None = None

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> "SufficientStatistics":
        return cls(np.zeros((shape[0], shape[0])), np.zeros(shape))

    @property
    def gram(self) -> Floats:
        self._sum()
        return self.summed

    def add(self, rows: Floats, weights: Floats, targets: Floats) -> None:
        roots = np.sqrt(weights)[:, None]
        rows, targets = roots * rows, roots * targets
        self.moment += rows.T.dot(targets)
        self.squares += float(np.vdot(targets, targets))
        self.weight += float(weights.sum())
        self.samples += len(rows)
        self.unsummed.append(rows)
        if sum(map(len, self.unsummed)) > _MOST_UNSUMMED:
            self._sum()

    def note(self, receipts: Receipts) -> None:
        self.receipts = self.receipts.then(receipts) if self.receipts else receipts

    def remove(self, key: Floats, row: Floats) -> bool:
        """Take out a row, if it has a receipt. It still counts among the samples that came."""
        if not self.receipts or (at := find(key, self.receipts.keys)) is None:
            return False
        weight, target = self.receipts.weights.item(at), self.receipts.working_targets[at]
        self.receipts = Receipts._make(without(at, self.receipts))
        self.summed -= weight * np.outer(row, row)
        self.moment -= weight * np.outer(row, target)
        self.squares -= weight * float(target.dot(target))
        self.weight = max(self.weight - weight, 0.0)
        return True

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        return SufficientStatistics(
            self.gram + other.gram,
            self.moment + other.moment,
            self.squares + other.squares,
            self.weight + other.weight,
            self.samples + other.samples,
            receipts=self.receipts.then(other.receipts) if self.receipts else other.receipts,
        )

    def scaled(self, factor: float, samples: int) -> "SufficientStatistics":
        gram, moment = factor * self.gram, factor * self.moment
        return SufficientStatistics(
            gram, moment, factor * self.squares, factor * self.weight, samples
        )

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
        gram, penalty = self.gram, penalty[:, None]
        scales = 1 / (penalty + gram.diagonal()[:, None])
        solution, residual, direction = np.zeros_like(descent), descent.copy(), scales * descent
        size = float(np.vdot(residual, direction))
        enough = _TOLERANCE * size + 1e-30
        for _ in range(len(penalty)):
            if size <= enough:
                break
            image = gram.dot(direction) + penalty * direction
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

    def _sum(self) -> None:
        if self.unsummed:
            rows, self.unsummed = np.concatenate(self.unsummed), []
            self.summed += rows.T.dot(rows)
