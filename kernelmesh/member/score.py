"""The error of predictions that were made before their labels were known."""

import math
from typing import ClassVar

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import TARGET_RANGE, Estimate
from kernelmesh.model.file import Model
from kernelmesh.stateful import Stateful

# In widths of the target's range. One wild label would otherwise make a running total so large that
# adding ordinary errors to it changed nothing.
_LARGEST_ERROR = 10.0


def losses(values: Floats, labels: Floats, classifying: bool) -> Floats:
    """Each row's squared error, or 1 if its class is wrong."""
    return (values != labels).astype(float) if classifying else (values - labels) ** 2


class Score(Stateful):
    STATE: ClassVar[tuple[str, ...]] = ("samples", "loss", "network_loss")

    def __init__(self, model: Model) -> None:
        self.samples = 0
        self.loss = 0.0
        self.network_loss = 0.0
        self._classifying = bool(model.schema.classes)
        lowest, highest = model.arrays[TARGET_RANGE].tolist()
        self._largest_loss = (_LARGEST_ERROR * (highest - lowest)) ** 2 or math.inf

    def add(self, estimate: Estimate, labels: Floats) -> None:
        self.samples += len(labels)
        self.loss += self._total(estimate.values, labels)
        self.network_loss += self._total(estimate.shared_values, labels)

    def _total(self, values: Floats, labels: Floats) -> float:
        """The sum of `losses`, in the fewest numpy calls, since a single row pays for each."""
        errors = values - labels
        if self._classifying:
            return float(np.count_nonzero(errors))
        total = float(errors.dot(errors))
        if total > self._largest_loss:
            return float(np.minimum(errors**2, self._largest_loss).sum())
        return total
