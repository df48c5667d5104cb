"""A function stored as Gaussian bumps, kept small by kernel orthogonal matching pursuit (KOMP)."""

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats

# Added to the Gram matrix's diagonal. With less, rank-one steps on its inverse lose their digits.
JITTER = 1e-6
# A point this close to the span of the atoms is a repeat: an exact one lies at 2 * JITTER.
_LEAST_NOVELTY = 4 * JITTER
# The inverse is worked out afresh this often, so that rounding errors cannot build up.
_STEPS_PER_INVERSION = 256


class DictionaryState(Struct):
    atoms: Floats  # (atoms, width)
    weights: Floats  # (atoms,)
    squared_lengths: Floats  # (atoms,)
    inverse: Floats  # (atoms, atoms)
    steps_since_inversion: int


class Dictionary:
    """f(x) = sum over n of weights[n] * exp(-|x - atoms[n]|² / (2 bandwidth²)).

    With m atoms of width d, a step costs O(m d + m²).
    """

    def __init__(self, width: int, bandwidth: float, capacity: int) -> None:
        self.atoms = np.zeros((0, width))
        self.weights = np.zeros(0)
        self._squared_lengths = np.zeros(0)
        self._inverse = np.zeros((0, 0))  # of the atoms' Gram matrix
        self._steps_since_inversion = 0
        self._rate = -0.5 / bandwidth**2
        self._capacity = capacity

    def __len__(self) -> int:
        return len(self.weights)

    def __call__(self, points: Floats) -> Floats:
        """Evaluate (rows, width) points in one product."""
        distances = points @ self.atoms.T
        distances *= -2
        distances += self._squared_lengths
        distances += np.vecdot(points, points)[:, None]
        return np.exp(self._rate * np.maximum(distances, 0)) @ self.weights

    def save(self) -> DictionaryState:
        return DictionaryState(
            self.atoms,
            self.weights,
            self._squared_lengths,
            self._inverse,
            self._steps_since_inversion,
        )

    def load(self, state: DictionaryState) -> None:
        self.atoms, self.weights = state.atoms, state.weights
        self._squared_lengths, self._inverse = state.squared_lengths, state.inverse
        self._steps_since_inversion = state.steps_since_inversion

    def shrink(self, factor: float) -> None:
        self.weights *= factor

    def add(self, point: Floats, weight: float, budget: float) -> None:
        """Add an atom, then drop the cheapest atoms one at a time, refitting the others.

        The result is within `budget` of the unpruned function in kernel norm, but for two
        exceptions: an atom beyond the capacity always goes, and a repeated point is always merged.
        """
        similarities = self._similarities(point)
        projection = self._inverse @ similarities
        novelty = 1 + JITTER - float(similarities @ projection)
        allowance = budget**2
        # Most often the new atom is the first to go, and the inverse need not change at all.
        cost = weight**2 * max(novelty, 0)
        if novelty < _LEAST_NOVELTY or (
            (cost <= allowance or len(self) >= self._capacity)
            and (cost <= self._costs(projection**2 / novelty)).all()
        ):
            self.weights += weight * projection
            allowance -= cost
        else:
            self._append(point, weight, projection, novelty)
        self._prune(allowance)
        if self._steps_since_inversion >= _STEPS_PER_INVERSION:
            self._invert()

    def _similarities(self, point: Floats) -> Floats:
        # By differences, which unlike a product stay exact far from the origin.
        offsets = self.atoms - point
        return np.exp(self._rate * np.vecdot(offsets, offsets))

    def _costs(self, added_diagonal: Floats | float = 0.0) -> Floats:
        """For each atom, the squared distance that dropping it and refitting would move f."""
        return self.weights**2 / (self._inverse.diagonal() + added_diagonal)

    def _prune(self, allowance: float) -> None:
        while len(self):
            costs = self._costs()
            cheapest = int(costs.argmin())
            if costs[cheapest] > allowance and len(self) <= self._capacity:
                return
            allowance -= costs[cheapest]
            self._drop(cheapest)

    def _append(self, point: Floats, weight: float, projection: Floats, novelty: float) -> None:
        border = np.append(projection, -1.0) / novelty**0.5
        inverse = np.outer(border, border)
        inverse[:-1, :-1] += self._inverse
        self._inverse = inverse
        self.atoms = np.vstack([self.atoms, point])
        self.weights = np.append(self.weights, weight)
        self._squared_lengths = np.append(self._squared_lengths, point @ point)
        self._steps_since_inversion += 1

    def _drop(self, atom: int) -> None:
        row = self._inverse[atom].copy()
        self.weights -= row * (self.weights[atom] / row[atom])
        row /= row[atom] ** 0.5
        self._inverse -= np.outer(row, row)
        # The last atom fills the gap, so nothing else moves.
        for array in (self.atoms, self.weights, self._squared_lengths, self._inverse):
            array[atom] = array[-1]
        self._inverse[:, atom] = self._inverse[:, -1]
        self._inverse = self._inverse[:-1, :-1].copy()
        self.atoms = self.atoms[:-1]
        self.weights = self.weights[:-1]
        self._squared_lengths = self._squared_lengths[:-1]
        self._steps_since_inversion += 1

    def _invert(self) -> None:
        gram = np.array([self._similarities(atom) for atom in self.atoms])
        inverse = np.linalg.inv(gram.reshape(len(self), len(self)) + JITTER * np.eye(len(self)))
        self._inverse = (inverse + inverse.T) / 2
        self._steps_since_inversion = 0
