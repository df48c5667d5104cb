"""The error of predictions that were made before their labels were known."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Gauge
from kernelmesh.limits import PUBLIC_BLOCK_LABELS
from kernelmesh.model.file import Model
from kernelmesh.model.quantiles import TARGET_RANGE

# In widths of the target's range. One wild label would otherwise make a running total so large that
# adding ordinary errors to it changed nothing.
_LARGEST_ERROR = 10.0


def losses(values: Floats, labels: Floats, classifying: bool) -> Floats:
    """Each row's squared error, or 1 if its class is wrong."""
    return (values != labels).astype(float) if classifying else (values - labels) ** 2


class Totals(Struct, frozen=True):
    samples: int = 0
    loss: float = 0.0
    network_loss: float = 0.0


class ScoreState(Struct):
    exact: Totals
    public: Totals
    public_gauges: list[Gauge]
    earlier: int = 0


class Score:
    """Given the prediction, the change in a total gives away a label.

    So those who may only look are shown the `public` figures, which move in blocks of labels.
    """

    def __init__(self, model: Model) -> None:
        self.samples = 0
        self._earlier = 0  # samples that came before the totals began
        self.loss = 0.0
        self.network_loss = 0.0
        self.public = Totals()
        self.public_gauges: list[Gauge] = []
        self._classifying = bool(model.schema.classes)
        lowest, highest = model.arrays[TARGET_RANGE].tolist()
        self._largest_loss = (_LARGEST_ERROR * (highest - lowest)) ** 2 or math.inf

    @property
    def exact(self) -> Totals:
        return Totals(self.samples - self._earlier, self.loss, self.network_loss)

    def add(self, estimate: Estimate, labels: Floats, gauges: Callable[[], list[Gauge]]) -> None:
        self.samples += len(labels)
        self.loss += self._total(estimate.values, labels)
        self.network_loss += self._total(estimate.shared_values, labels)
        if self.samples - self._earlier >= self.public.samples + PUBLIC_BLOCK_LABELS:
            self.public, self.public_gauges = self.exact, gauges()

    def add_unscored(self, samples: int) -> None:
        """Count samples that have no label, and so nothing to give away."""
        self.samples += samples
        self.public = self.exact

    def clear_totals(self) -> None:
        """Keep only the count of samples."""
        self._earlier, self.loss, self.network_loss = self.samples, 0.0, 0.0
        self.public, self.public_gauges = Totals(), []

    def save(self) -> bytes:
        return stored.encode(ScoreState(self.exact, self.public, self.public_gauges, self._earlier))

    def load(self, data: bytes) -> None:
        state = stored.decode(data, ScoreState)
        scored, self.loss, self.network_loss = astuple(state.exact)
        self.samples, self._earlier = state.earlier + scored, state.earlier
        self.public, self.public_gauges = state.public, state.public_gauges

    def _total(self, values: Floats, labels: Floats) -> float:
        """The sum of `losses`, in the fewest numpy calls, since a single row pays for each."""
        errors = values - labels
        if self._classifying:
            return float(np.count_nonzero(errors))
        total = float(errors.dot(errors))
        if total > self._largest_loss:
            return float(np.minimum(errors**2, self._largest_loss).sum())
        return total
