"""Tells a stream in time order, whose labels follow from the last ones, from a steady one."""

import numpy as np

from kernelmesh.learners.consensus.trace import LABEL, PAST_LABELS, PAST_SCORES, SHARED, Windows
from kernelmesh.stateful import Stateful

# Each of the last few targets and their mean may foretell a row's target. The mean of their
# residuals may foretell its residual.
_SERIES = np.array(
    [
        *(*PAST_LABELS, PAST_LABELS.mean(axis=0), LABEL),
        *((PAST_LABELS - PAST_SCORES).mean(axis=0), LABEL - SHARED),
    ]
)
_TARGET, _PAST_RESIDUALS, _RESIDUAL = range(len(_SERIES))[-3:]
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
        self.sums = np.zeros((len(_SERIES), outputs))
        self.products = np.zeros((len(_SERIES), len(_SERIES)))

    def restart(self) -> None:
        self.presumption = self.is_in_time
        self.count, self.sums, self.products = 0.0, 0 * self.sums, 0 * self.products

    def review(self, windows: Windows, loss: float) -> None:
        series = windows.flat(_SERIES)
        # In units of the present loss, or the large residuals of a young model would decide.
        series[_PAST_RESIDUALS:] /= loss**0.5
        np.tanh(series, out=series)
        kept = _WINDOW / (_WINDOW + windows.rows)
        self.count = kept * self.count + windows.rows
        self.sums = kept * self.sums + series.reshape(-1, windows.rows, windows.outputs).sum(axis=1)
        self.products = kept * self.products + series.dot(series.T)
        needed = max(_LEAST_CORRELATION, _SIGNIFICANCE / self.count**0.5)
        needed *= _HYSTERESIS if self.is_in_time else 1
        is_presumed = self.presumption and self.count < _OWN_SAMPLES
        self.is_in_time = is_presumed or (needed < 1 and self._correlation() > needed)

    def _correlation(self) -> float:
        scatter = self.products - self.sums.dot(self.sums.T) / self.count
        spreads = np.sqrt(scatter.diagonal() + 1e-4 * self.count)
        correlations = scatter / spreads / spreads[:, None]
        by_target = max(map(abs, correlations[_TARGET, :_TARGET].tolist()))
        return float(max(by_target, correlations.item(_RESIDUAL, _PAST_RESIDUALS)))
