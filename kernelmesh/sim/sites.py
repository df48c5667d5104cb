"""Rows that say where they were taken. Each site becomes a node."""

import math
from collections.abc import Sequence

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.schema.values import Values, check_position, fold, show, show_all
from kernelmesh.tables.dataset import Dataset


class Sites:
    """Numbered in order of appearance. As with categories, `Roof` and `roof` are one site."""

    def __init__(self, dataset: Dataset, column: str) -> None:
        """`column`, and any that hold positions, are among the dataset's kept ones."""
        self._dataset = dataset
        cells = dataset.kept[column]
        folded = {cell: fold(cell) for cell in dict.fromkeys(cells)}
        self.names = list(dict.fromkeys(folded.values()))
        if len(self.names) >= MAX_ORIGINS:
            raise InputError(
                f"{column} has {len(self.names):,} values, and a fleet has under "
                f"{MAX_ORIGINS:,} nodes"
            )
        numbers = {name: number for number, name in enumerate(self.names)}
        self.of_rows = np.array([numbers[folded[cell]] for cell in cells])

    def numbers(self, names: Sequence[str]) -> list[int]:
        if unknown := [name for name in names if fold(name) not in self.names]:
            raise InputError(f"no site is {show_all(unknown)}; there are {show_all(self.names)}")
        return [self.names.index(fold(name)) for name in names]

    def positions(self, latitude: str, longitude: str) -> tuple[tuple[float, float], ...]:
        return tuple(map(check_position, self._degrees(latitude), self._degrees(longitude)))

    def _degrees(self, column: str) -> list[float]:
        """The first value that each site has in a column."""
        values, found = Values(self._dataset.schema.missing_codes), [math.nan] * len(self.names)
        pairs = zip(self.of_rows.tolist(), self._dataset.kept[column], strict=True)
        for site, cell in dict.fromkeys(pairs):
            try:
                if math.isnan(found[site]):
                    found[site] = values.number(cell)
            except ValueError as error:
                raise InputError(f"--position: {column!r} is {show(cell)}, which {error}") from None
        if lacking := [name for site, name in enumerate(self.names) if math.isnan(found[site])]:
            raise InputError(f"--position: {column!r} has no value for {show_all(lacking)}")
        return found
