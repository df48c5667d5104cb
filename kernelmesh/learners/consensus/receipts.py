"""How each of a node's latest rows entered its statistics, so that it can be taken out again.

A row's weight depends on the model of its time, and cannot be worked out later. Its features can,
so a receipt names it by its label and by a few numbers drawn from its features.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Floats
from kernelmesh.limits import MAX_OPEN_PERIODS

# Many rows share a label, such as a class, and one number would not tell thousands apart.
_MARKS = 3
_TOLERANCE = 3e-4  # single-precision features differ with the rows that were whitened together


class Receipts(NamedTuple):
    keys: Floats  # (rows, 1 + _MARKS)
    weights: Floats
    working_targets: Floats  # (rows, outputs)

    def then(self, later: "Receipts | None") -> "Receipts":
        if later is None:
            return self
        pairs = zip(self, later, strict=True)
        return Receipts._make(np.concatenate(each)[-MAX_OPEN_PERIODS:] for each in pairs)


def keys_of(features: Floats, targets: Floats) -> Floats:
    mixing = np.cos(np.outer(np.arange(features.shape[1]), 1 + np.arange(_MARKS)))
    return np.column_stack([targets.dot(1.0 + np.arange(targets.shape[1])), features.dot(mixing)])


def find(key: Floats, keys: Floats) -> int | None:
    """The latest row that has this key."""
    is_close = np.abs(keys[:, 1:] - key[1:]).max(axis=1) <= _TOLERANCE * np.abs(key[1:]).max()
    found = np.flatnonzero((keys[:, 0] == key[0]) & is_close)
    return found.item(-1) if len(found) else None


def without(row: int, parts: tuple[NDArray[Any], ...]) -> list[NDArray[Any]]:
    return [np.delete(part, row, axis=0) for part in parts]
