"""Tells a stream in time order, whose labels follow from the last ones, from a steady one."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.stateful import Stateful

_WINDOW = 1500
_SIGNIFICANCE = 3.8  # standard errors
_LEAST_CORRELATION = 0.1
_HYSTERESIS = 0.4
# Until a node has this many samples, the model file's sample, or its own past, speaks for it.
_OWN_SAMPLES = 150


class Order(Stateful):
    STATE = ("count", "sums", "products", "is_in_time", "presumption")

    def __init__(self, outputs: int, presumption: bool) -> None:
        self.presumption = self.is_in_time = presumption
        self.count = 0.0
        self.sums = np.zeros((3, outputs))
        self.products = np.zeros((3, 3))

    def restart(self) -> None:
        self.presumption = self.is_in_time
        self.count, self.sums, self.products = 0.0, 0 * self.sums, 0 * self.products

    def review(self, labels: Floats) -> None:
        """Takes (3, rows, outputs): each target, the one before it, and the mean of several."""
        tamed = np.tanh(labels)
        flat = tamed.reshape(3, -1)
        kept = _WINDOW / (_WINDOW + labels.shape[1])
        self.count = kept * self.count + labels.shape[1]
        self.sums = kept * self.sums + tamed.sum(axis=1)
        self.products = kept * self.products + flat @ flat.T
        own, last, mean = (self.products - self.sums @ self.sums.T / self.count).tolist()
        least = 1e-3 * self.count
        correlation = max(
            abs(own[1]) / ((own[0] + least) * (last[1] + least)) ** 0.5,
            own[2] / ((own[0] + least) * (mean[2] + least)) ** 0.5,
        )
        needed = max(_LEAST_CORRELATION, _SIGNIFICANCE / self.count**0.5)
        needed *= _HYSTERESIS if self.is_in_time else 1
        is_presumed = self.presumption and self.count < _OWN_SAMPLES
        self.is_in_time = is_presumed or correlation > needed
