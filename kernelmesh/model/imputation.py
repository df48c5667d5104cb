"""Estimates of the inputs that a generation has, for the rows of one that does not."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.schema import Kind, Schema

_ROWS = 2000
_RIDGE = 1e-4


class Imputer:
    """Regresses the ranks of the numbers that `source` lacks on those of the numbers that it has.

    A model fitted to such estimates still suits rows with the true values. One fitted to a constant
    would not, as far as the inputs go together.
    """

    def __init__(self, recipe: Recipe, source: Schema) -> None:
        is_number = np.array([each.kind == Kind.NUMBER for each in recipe.schema.inputs], bool)
        is_given = np.array([each in source.inputs for each in recipe.schema.inputs], bool)
        self._given = np.flatnonzero(is_number & is_given)
        self._added = np.flatnonzero(is_number & ~is_given)
        rows = recipe.draw(_ROWS)
        self._sorted, self._shares = np.sort(rows, axis=0), np.linspace(-0.5, 0.5, _ROWS)
        given, added = self._ranks(rows, self._given), self._ranks(rows, self._added)
        gram = given.T @ given + _RIDGE * _ROWS * np.eye(len(self._given))
        self._weights = np.linalg.solve(gram, given.T @ added)

    def fill(self, inputs: Floats) -> Floats:
        """`inputs` are in the recipe's schema. A row with no number, such as a label, stays so."""
        filled, ranks = inputs.copy(), self._ranks(inputs, self._given) @ self._weights
        rows = np.count_nonzero(~np.isnan(inputs[:, self._given]), axis=1) > 0
        for at, column in zip(self._added, ranks[rows].T, strict=True):
            filled[rows, at] = np.interp(column, self._shares, self._sorted[:, at])
        return filled

    def _ranks(self, inputs: Floats, columns: np.typing.NDArray[np.intp]) -> Floats:
        """From -1/2 to 1/2, and 0 where a value is missing."""
        ranks = np.zeros((len(inputs), len(columns)))
        for rank, at in zip(ranks.T, columns, strict=True):
            rank[:] = np.interp(inputs[:, at], self._sorted[:, at], self._shares)
        return np.nan_to_num(ranks)
