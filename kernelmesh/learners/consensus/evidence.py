"""A node's samples, reduced to what least squares needs: a loss, its slope and its curvature."""

from random import Random

import numpy as np

from kernelmesh.arrays import Floats, Reals, Singles, uniforms
from kernelmesh.learners.consensus.problem import mean_squares
from kernelmesh.stateful import Stateful

# Samples reach a contribution in groups of at least this many.
LEAST_GROUP = 4
FOLD_ROWS = 256
# For each sample per coordinate, a bundle may take this many more rows: a share of the loss over
# the weights' recent movement, up to a limit.
_BUNDLING, _FASTEST_BUNDLING = 0.05, 0.4
_LARGEST_BUNDLE = 16
# A row with this many times the usual loss will move the weights, so its curvature must be exact.
_SURPRISE = 4.0
# Weights with this many times the anchor's loss, as a faulty peer can cause, do not replace it.
# Sums taken so far out could not be carried back, and the harm would outlast the fault.
_ASTRAY = 4.0
_TOLERANCE = 2e-3  # on the squared residual: far below what quantizing loses


class Evidence(Stateful):
    """Recent rows are kept as they are, and folded into the sums in blocks.

    The sums are of raw features, which spares each row a product with the basis. The loss and its
    slope are kept at an anchor, as a rule the weights in use at the last fold. The curvature
    A = Σφφᵀ only carries them to weights nearby, so an estimate in single precision will do.
    """

    STATE = (
        *("anchor", "loss", "pull", "gram", "fading"),
        *("rows", "targets", "held", "memory", "rng"),
    )

    def __init__(self, basis: Singles, outputs: int) -> None:
        self.basis = basis
        self.anchor: Singles = np.zeros((len(basis), outputs), np.float32)
        self.loss = 0.0  # Σ(y - φᵀw)² at the anchor
        self.pull = np.zeros(self.anchor.shape)  # Σφ(y - φᵀw) at the anchor
        self.gram: Singles = np.zeros((0, 0), np.float32)  # empty until the first fold
        self.fading = 1.0  # owed by `gram`, which is too large to scale for every block
        self.rows: Singles = np.zeros((0, len(basis)), np.float32)
        self.targets: Singles = np.zeros((0, outputs), np.float32)
        self.held = 0  # the last rows, too few for a group, which only this node may use
        self.memory = 0.0  # the weight of all other rows
        self.rng = Random(0)

    def add(
        self, raw: Singles, targets: Floats, weights: Singles, correction: Singles | None
    ) -> None:
        """`weights` are the shared model's, and `correction` leads from them to the node's own.

        Without one, rows are not bundled.
        """
        self.rows = np.concatenate([self.rows, raw]) if len(self.rows) else raw
        self.targets = np.concatenate([self.targets, targets], dtype=np.float32)
        self.held += len(raw)
        if self.held < LEAST_GROUP:
            return
        if len(self.rows) >= FOLD_ROWS:
            self._fold(weights, correction)
        self.memory += self.held
        self.held = 0

    def fade(self, kept: float) -> None:
        """Scale down the weight of all but the held rows."""
        self.fading *= kept
        self.pull *= kept
        self.loss *= kept
        self.memory *= kept
        admitted = slice(len(self.rows) - self.held)
        self.rows[admitted] *= kept**0.5
        self.targets[admitted] *= kept**0.5

    def fit(self, weights: Singles, private: bool = False) -> tuple[Floats, float]:
        """Return the pull on these raw weights, Σφ(y - φᵀw), and their mean loss."""
        errors, folded, loss = self._sums(weights, private)
        return self.rows[: len(errors)].T.dot(errors) + folded, self._mean(loss, private)

    def mean_loss(self, weights: Singles) -> float:
        """The loss that `fit` gives, without the cost of the pull."""
        return self._mean(self._sums(weights, private=False)[2], private=False)

    def worsening(self, before: Singles, loss: float) -> float:
        """A mean loss, over that of the raw weights `before`."""
        return (loss + 1e-6) / (self.mean_loss(before) + 1e-6)

    def in_basis(self, raw_pull: Floats) -> Singles:
        return self.basis.T.dot(raw_pull.astype(np.float32))

    def solve(
        self, stiffness: Floats, pull: Reals, most_steps: int, private: bool = False
    ) -> Singles:
        """Return x with (A + diag(stiffness)) x = pull in the basis, by conjugate gradients.

        Whitening leaves few large eigenvalues, so this takes a fraction of a factorisation's time.
        """
        rows, basis = self._recent(private)[0], self.basis
        stiffness, residual = stiffness.astype(np.float32), pull.astype(np.float32)
        scales = 1 / (stiffness + 0.5 * self.memory)
        solution, direction = np.zeros_like(residual), scales * residual
        size = float(np.vdot(residual, direction))
        enough = _TOLERANCE * size + 1e-20
        for _ in range(most_steps):
            if size <= enough:
                break
            weights = basis.dot(direction)
            raw_image = rows.T.dot(rows.dot(weights))
            if self.gram.size:
                raw_image += self.gram.dot(self.fading * weights)
            image = basis.T.dot(raw_image) + stiffness * direction
            length = size / (abs(float(np.vdot(direction, image))) + 1e-30)
            solution += length * direction
            residual -= length * image
            scaled = scales * residual
            last_size, size = size, float(np.vdot(residual, scaled))
            direction = scaled + size / last_size * direction
        return solution

    def _mean(self, loss: float, private: bool) -> float:
        count = max(self.memory + private * self.held, 1e-9) * self.anchor.shape[1]
        return max(loss, 0.0) / count

    def _recent(self, private: bool) -> tuple[Singles, Singles]:
        count = len(self.rows) - (0 if private else self.held)
        return self.rows[:count], self.targets[:count]

    def _sums(self, weights: Singles, private: bool) -> tuple[Singles, Floats, float]:
        """The recent rows' errors, the folded rows' pull, and the summed loss of them all."""
        rows, targets = self._recent(private)
        errors = targets - rows.dot(weights)
        loss = _squares(errors)
        if not self.gram.size:
            return errors, self.pull, loss
        move = weights - self.anchor
        folded = self.pull - self.gram.dot(self.fading * move)
        return errors, folded, loss + self.loss - float(np.vdot(folded + self.pull, move))

    def _fold(self, weights: Singles, correction: Singles | None) -> None:
        errors, folded, loss = self._sums(weights, private=True)
        move, size = self.rows.dot(weights - self.anchor), 1
        if _squares(errors) > _ASTRAY * _squares(errors + move):
            weights = self.anchor
            errors, folded, loss = self._sums(weights, private=True)
        elif correction is not None:
            size = self._bundle_size(errors, move, self.rows.dot(correction))
        bundles = self._bundles(errors, size)
        self.anchor, self.loss, self.pull = weights, loss, folded + self.rows.T.dot(errors)
        block = bundles.T.dot(bundles)
        if self.gram.size:
            block += self.fading * self.gram if self.fading < 1 else self.gram
        self.gram, self.fading = block, 1.0
        self.rows, self.targets = self.rows[:0].copy(), self.targets[:0].copy()

    def _bundle_size(self, errors: Singles, move: Singles, correction: Singles) -> int:
        """An error in A does harm as far as the weights will move.

        Two changes in the rows' scores hint at that: from the anchor to the shared model, and from
        there to the node's own fit.
        """
        calm = _squares(errors - correction) / (_squares(move) + _squares(correction) + 1e-30)
        rate = min(_BUNDLING * calm, _FASTEST_BUNDLING)
        return min(1 + int(rate * self.memory / self.basis.shape[1]), _LARGEST_BUNDLE)

    def _bundles(self, errors: Singles, size: int) -> Singles:
        """Fewer rows with about the same Gram matrix: sums of a few rows each, with random signs.

        Unlike a subsample it leaves no row out, so it keeps the curvature of a rare direction.
        A bundle's rows lie far apart, since a reading that repeats could cancel itself.
        """
        rows = self.rows
        if size == 1:
            return rows
        end = len(rows) // size * size
        losses = mean_squares(errors)
        is_alone = losses > _SURPRISE * losses.sum() / len(losses)
        is_alone[end:] = True
        signs = np.copysign(~is_alone, uniforms(self.rng, len(rows)) - 0.5, dtype=np.float32)
        groups = rows[:end].reshape(size, -1, rows.shape[1]).swapaxes(0, 1)
        bundles = signs[:end].reshape(size, -1).T.copy()[:, None] @ groups
        return np.concatenate([bundles[:, 0], rows[is_alone]])


def _squares(values: Singles) -> float:
    return float(np.vdot(values, values))
