"""A node's samples, reduced to what least squares needs: A = Σφφᵀ and b = Σφy."""

import numpy as np

from kernelmesh.arrays import Floats, Singles
from kernelmesh.stateful import Stateful

# Samples reach a contribution in groups of at least this many.
LEAST_GROUP = 4
_FOLD_ROWS = 160
_TOLERANCE = 3e-4  # on the squared residual: far below what quantizing loses


class Evidence(Stateful):
    """Recent rows are kept as they are, and folded into the sums in blocks.

    The sums are of raw features, which spares each row a product with the basis.
    """

    STATE = ("gram", "moment", "energy", "rows", "targets", "held", "memory", "fading")

    def __init__(self, basis: Singles, outputs: int) -> None:
        self.basis = basis
        self.gram: Floats = np.zeros((0, 0))  # empty until the first fold
        self.moment = np.zeros((len(basis), outputs))
        self.energy = 0.0  # Σy²
        self.rows: Singles = np.zeros((0, len(basis)), np.float32)
        self.targets: Singles = np.zeros((0, outputs), np.float32)
        self.held = 0  # the last rows, too few for a group, which only this node may use
        self.memory = 0.0  # the weight of all other rows
        self.fading = 1.0  # owed by `gram`, which is too large to scale for every block

    def add(self, raw: Singles, targets: Floats) -> None:
        self.rows = np.concatenate([self.rows, raw]) if len(self.rows) else raw
        self.targets = np.concatenate([self.targets, targets], dtype=np.float32)
        self.held += len(raw)
        if self.held < LEAST_GROUP:
            return
        self.memory += self.held
        self.held = 0
        if len(self.rows) >= _FOLD_ROWS:
            self._fold()

    def fade(self, kept: float) -> None:
        """Scale down the weight of all but the held rows."""
        self.fading *= kept
        self.moment *= kept
        self.energy *= kept
        self.memory *= kept
        admitted = slice(len(self.rows) - self.held)
        self.rows[admitted] *= kept**0.5
        self.targets[admitted] *= kept**0.5

    def fit(self, weights: Singles, private: bool = False) -> tuple[Floats, float]:
        """Return b - Az for the vector z that has these raw weights, and z's mean loss."""
        rows, targets = self._recent(private)
        errors = targets - rows @ weights
        pull, loss = rows.T @ errors, float(np.vdot(errors, errors))
        if self.gram.size:
            folded = self.moment - self.gram @ (self.fading * weights.astype(float))
            loss += self.energy - float(np.vdot(folded + self.moment, weights))
            pull += folded
        count = max(self.memory + private * self.held, 1e-9) * weights.shape[1]
        return (self.basis.T @ pull).astype(float), max(loss, 0.0) / count

    def solve(
        self, stiffness: Floats, pull: Floats, most_steps: int, private: bool = False
    ) -> Floats:
        """Return x with (A + diag(stiffness)) x = pull, by conjugate gradients.

        Whitening leaves few large eigenvalues, so this takes a fraction of a factorisation's time.
        """
        rows, _ = self._recent(private)
        scales = 1 / (stiffness + 0.5 * self.memory)
        solution, residual = np.zeros_like(pull), pull.copy()
        direction = scales * residual
        size = (residual * direction).sum(axis=0)
        enough = _TOLERANCE * size.sum() + 1e-40
        for _ in range(most_steps):
            if size.sum() <= enough:
                break
            weights = self.basis @ direction.astype(np.float32)
            raw_image = rows.T @ (rows @ weights)
            if self.gram.size:
                raw_image += self.gram @ (self.fading * weights.astype(float))
            image = self.basis.T @ raw_image + stiffness * direction
            length = size / (np.abs((direction * image).sum(axis=0)) + 1e-300)
            solution += length * direction
            residual -= length * image
            scaled = scales * residual
            last_size, size = size, (residual * scaled).sum(axis=0)
            direction = scaled + size / (last_size + 1e-300) * direction
        return solution

    def _recent(self, private: bool) -> tuple[Singles, Singles]:
        count = len(self.rows) - (0 if private else self.held)
        return self.rows[:count], self.targets[:count]

    def _fold(self) -> None:
        block = self.rows.T @ self.rows
        if not self.gram.size:
            self.gram = np.zeros(block.shape)
        if self.fading < 1:
            self.gram *= self.fading
        self.gram += block
        self.fading = 1.0
        self.moment += self.rows.T @ self.targets
        self.energy += float(np.vdot(self.targets, self.targets))
        self.rows, self.targets = self.rows[:0].copy(), self.targets[:0].copy()
