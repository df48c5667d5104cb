"""The error of predictions that were made before their labels were known."""

from typing import ClassVar

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Forecast
from kernelmesh.stateful import Stateful


def losses(values: Floats, labels: Floats, classifying: bool) -> Floats:
    """Each row's squared error, or 1 if its class is wrong."""
    return (values != labels).astype(float) if classifying else (values - labels) ** 2


class Score(Stateful):
    STATE: ClassVar[tuple[str, ...]] = ("samples", "loss", "network_loss")

    def __init__(self, classifying: bool) -> None:
        self.samples = 0
        self.loss = 0.0
        self.network_loss = 0.0
        self._classifying = classifying

    def add(self, forecast: Forecast, labels: Floats) -> None:
        self.samples += len(labels)
        self.loss += self._total(forecast.values, labels)
        self.network_loss += self._total(forecast.shared_values, labels)

    def _total(self, values: Floats, labels: Floats) -> float:
        """The sum of `losses`, in the fewest numpy calls, since a single row pays for each."""
        errors = values - labels
        return float(np.count_nonzero(errors) if self._classifying else errors.dot(errors))
