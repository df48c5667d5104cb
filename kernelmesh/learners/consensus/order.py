"""Tells a stream in time order, whose labels follow from the last ones, from a steady one."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.personal import HISTORY_SERIES
from kernelmesh.stateful import Stateful

_WINDOW = 1500
_SIGNIFICANCE = 4.2  # standard errors
_LEAST_CORRELATION = 0.13
_HYSTERESIS = 0.5
# Until a node has this many samples, the model file's sample, or its own past, speaks for it.
_OWN_SAMPLES = 150


class Order(Stateful):
    STATE = ("count", "sums", "products", "is_in_time", "presumption")

    def __init__(self, outputs: int, presumption: bool) -> None:
        self.presumption = self.is_in_time = presumption
        self.count = 0.0
        self.sums = np.zeros((HISTORY_SERIES, outputs))
        self.products = np.zeros((HISTORY_SERIES, HISTORY_SERIES))

    def restart(self) -> None:
        self.presumption = self.is_in_time
        self.count, self.sums, self.products = 0.0, 0 * self.sums, 0 * self.products

    def review(self, history: Floats, loss: float) -> None:
        """Takes series of (rows, outputs).

        They are each of the last few targets, their mean, the mean of their residuals, and then
        each row's own target and residual.
        """
        tamed = np.tanh(history)
        # In units of the present loss, or the large residuals of a young model would decide.
        tamed[-3::2] = np.tanh(history[-3::2] / loss**0.5)
        flat = tamed.reshape(HISTORY_SERIES, -1)
        kept = _WINDOW / (_WINDOW + history.shape[1])
        self.count = kept * self.count + history.shape[1]
        self.sums = kept * self.sums + tamed.sum(axis=1)
        self.products = kept * self.products + flat @ flat.T
        scatter = self.products - self.sums @ self.sums.T / self.count
        spreads = np.sqrt(scatter.diagonal() + 1e-4 * self.count)
        by_target = np.abs(scatter[-2, :-3] / spreads[:-3]).max() / spreads[-2]
        correlation = float(max(by_target, scatter[-1, -3] / (spreads[-1] * spreads[-3])))
        needed = max(_LEAST_CORRELATION, _SIGNIFICANCE / self.count**0.5)
        needed *= _HYSTERESIS if self.is_in_time else 1
        is_presumed = self.presumption and self.count < _OWN_SAMPLES
        self.is_in_time = is_presumed or correlation > needed
