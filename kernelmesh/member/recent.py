"""A learner's latest labelled rows, on which new features are tried."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch

_MOST_ROWS, _MOST_VALUES = 4000, 1 << 16


class RecentRows:
    def __init__(self, inputs: int) -> None:
        # The label comes last.
        self._ring = np.zeros((min(_MOST_ROWS, _MOST_VALUES // (inputs + 1)), inputs + 1))
        self._count = 0

    def add(self, inputs: Floats, labels: Floats) -> None:
        places = np.arange(self._count, self._count + len(labels)) % len(self._ring)
        self._ring[places, :-1], self._ring[places, -1] = inputs, labels
        self._count += len(labels)

    def batch(self) -> Batch:
        """Oldest first."""
        size = len(self._ring)
        rows = self._ring[np.arange(max(0, self._count - size), self._count) % size]
        return Batch(rows[:, :-1], rows[:, -1])
