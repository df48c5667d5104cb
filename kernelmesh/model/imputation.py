"""Rows of one generation as rows of another, with estimates of the inputs that they lack."""

import zlib

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.model.file import Model
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.conversion import convert_inputs
from kernelmesh.schema.schema import Kind, Schema

_ROWS = 2000
_RANKS = np.linspace(-0.5, 0.5, _ROWS)
_RIDGE = 1e-4


class Imputer:
    """Regresses the ranks of the numbers that `source` lacks on those of the numbers that it has.

    A model fitted to such estimates still suits rows with the true values. One fitted to a constant
    would not, as far as the inputs go together.
    """

    def __init__(self, source: Schema, model: Model, scattered: float = 0.0) -> None:
        """A `scattered` share of rows get a likely value, and not the likeliest.

        Kernels that are fitted to the likeliest alone know nothing of rows that have any other.
        """
        self._source, self._target = source, model.schema
        is_number = np.array([each.kind == Kind.NUMBER for each in model.schema.inputs], bool)
        is_given = np.array([each in source.inputs for each in model.schema.inputs], bool)
        self._given = np.flatnonzero(is_number & is_given)
        self._lacking = np.flatnonzero(is_number & ~is_given)
        if len(self._lacking):
            rows = Recipe.of_model(model).draw(_ROWS)
            self._sorted = np.sort(rows, axis=0)
            given, lacking = self._ranks(rows, self._given), self._ranks(rows, self._lacking)
            gram = given.T @ given + _RIDGE * _ROWS * np.eye(len(self._given))
            self._weights = np.linalg.solve(gram, given.T @ lacking)
            self._errors = lacking - given @ self._weights
            self._errors[round(scattered * _ROWS) :] = 0

    def convert(self, inputs: Floats) -> Floats:
        """A row with no number, such as a late label, gets none."""
        inputs = convert_inputs(inputs, self._source, self._target)
        if len(self._lacking):
            rows = np.count_nonzero(~np.isnan(inputs[:, self._given]), axis=1) > 0
            ranks = self._ranks(inputs[rows], self._given) @ self._weights
            # Equal rows must stay equal, however many came together: a late label may repeat one.
            picks = [zlib.crc32(row.tobytes()) % _ROWS for row in inputs[rows]]
            ranks = ranks.astype(np.float32) + self._errors[picks]
            for at, column in zip(self._lacking, ranks.T, strict=True):
                inputs[rows, at] = np.interp(column, _RANKS, self._sorted[:, at])
        return inputs

    def _ranks(self, inputs: Floats, columns: Integers) -> Floats:
        """From -1/2 to 1/2, and 0 where a value is missing."""
        ranks = np.zeros((len(inputs), len(columns)))
        for rank, at in zip(ranks.T, columns, strict=True):
            rank[:] = np.interp(inputs[:, at], self._sorted[:, at], _RANKS)
        return np.nan_to_num(ranks)
