"""A row of sums that has no name, as a spreadsheet's AutoSum leaves under its columns."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from kernelmesh.schema.values import LARGEST, Column, as_numbers
from kernelmesh.tables.block import Block, SkippedRow

# A sum is of the cells before they were rounded for display.
_TOLERANCE = 0.005
# A reading may equal the sum of a few others by chance.
_TIMES_THE_LARGEST = 5


class Totals:
    def __init__(self) -> None:
        self._sums = defaultdict[str, float](float)
        self._largest = defaultdict[str, float](float)
        self._has_words = set[str]()
        self._last_line = 0

    def drop(self, block: Block, columns: Mapping[str, Column]) -> dict[str, Column]:
        """The columns without a last row of sums, which moves to the block's faults."""
        # After a revision, a block's columns are read a second time.
        if block.lines and block.lines[-1] > self._last_line:
            self._last_line = block.lines[-1]
            if self._ends_with_sums(columns):
                block.faults.append(SkippedRow(block.lines.pop(), "the row sums those above it"))
        return {name: column[: len(block.lines)] for name, column in columns.items()}

    def _ends_with_sums(self, columns: Mapping[str, Column]) -> bool:
        are_sums, stands_out = [], False
        for name, column in columns.items():
            if name in self._has_words or (numbers := as_numbers(column)) is None:
                self._has_words.add(name)
                continue
            numbers = np.where(np.abs(numbers) < LARGEST, numbers, 0.0)
            above, last = numbers[:-1], float(numbers[-1])
            total = self._sums[name] + above.sum()
            largest = np.abs(above).max(initial=self._largest[name])
            self._sums[name], self._largest[name] = total + last, max(largest, abs(last))
            if last:
                are_sums.append(math.isclose(last, total, rel_tol=_TOLERANCE))
                stands_out |= are_sums[-1] and abs(last) > _TIMES_THE_LARGEST * largest
        return stands_out and 2 * sum(are_sums) >= len(are_sums)
