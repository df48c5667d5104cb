"""How much each input moves a prediction: Shapley values, for any method.

A typical row is turned into the given one an input at a time, and each input is credited with the
change that it makes. Credits are averaged over a few typical rows. Each has its own order of inputs
and the reverse of it, which is exact if inputs interact at most in pairs.
"""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_EXPLAINED_INPUTS, MAX_EXPLAINED_ROWS
from kernelmesh.model.file import Model
from kernelmesh.model.quantiles import quantiles_of
from kernelmesh.model.scaling import WEEK_S
from kernelmesh.schema.schema import Job, Kind, Schema

Predict = Callable[[Floats], Estimate]

# A row costs two predictions for each input and typical row.
_STARTS = 8
_MOST_DRAWN_VALUES = 4096
# Bounds the memory of one call to `predict`.
_COLUMNS_AT_ONCE = 1 << 19


class Attribution(NamedTuple):
    """What is explained is the shared model's number, or the chance of the predicted class."""

    estimate: Estimate
    inputs: Floats  # (rows, inputs)
    baselines: Floats  # (rows,) its mean on typical rows
    effects: Floats  # (rows, inputs) which take the baseline to what is explained

    @classmethod
    def join(cls, parts: Sequence["Attribution"]) -> "Attribution":
        estimates, *arrays = zip(*parts, strict=True)
        return cls(Estimate.join(estimates), *map(np.concatenate, arrays))

    def importance(self) -> Floats:
        """Each input's mean absolute effect."""
        return np.abs(self.effects).sum(axis=0) / max(1, len(self.effects))


class Explainer:
    def __init__(self, model: Model, predict: Predict) -> None:
        """Raises InputError if the model cannot be explained."""
        check_explainable(model.schema)
        self._model, self._predict = model, predict
        self._quantiles = quantiles_of(model)
        width, rng = len(model.schema.inputs), Random(1)
        forward = np.array([rng.sample(range(width), width) for _ in range(_STARTS)])
        self._turns = np.vstack([forward, width - 1 - forward])  # (paths, inputs)
        self._starts = np.tile(self._draw(_STARTS), (2, 1))  # (paths, inputs)

    def explain(self, inputs: Floats) -> Attribution:
        estimate = self._predict_in_parts(inputs)
        baselines, effects = np.empty(len(inputs)), np.empty_like(inputs)
        paths, width = self._turns.shape
        is_changed = self._turns[:, None] < np.arange(width + 1)[:, None]
        for row, value in enumerate(estimate.values):
            steps = np.where(is_changed, inputs[row], self._starts[:, None]).reshape(-1, width)
            outputs = self._explained(self._predict_in_parts(steps), value).reshape(paths, -1)
            baselines[row] = outputs[:, 0].mean()
            effects[row] = np.take_along_axis(np.diff(outputs), self._turns, axis=1).mean(axis=0)
        return Attribution(estimate, inputs, baselines, effects)

    def typical_rows(self) -> Floats:
        """Enough of them to show which inputs matter."""
        width = len(self._model.schema.inputs)
        return self._draw(min(MAX_EXPLAINED_ROWS, _MOST_DRAWN_VALUES // width))

    def _draw(self, count: int) -> Floats:
        """Each input takes evenly spaced quantiles of the model's sample, in a seeded order."""
        shares, rng = (np.arange(count) + 0.5) / count, Random(0)
        rows = self._quantiles[(shares * len(self._quantiles)).astype(int)]
        for at, field in enumerate(self._model.schema.inputs):
            # Of a time, only the hour and the weekday count.
            values = shares * WEEK_S if field.kind == Kind.TIME else rows[:, at]
            rows[:, at] = values[rng.sample(range(count), count)]
        return rows

    def _predict_in_parts(self, inputs: Floats) -> Estimate:
        columns = sum(1 + len(each.categories) for each in self._model.schema.inputs)
        size = 1 + _COLUMNS_AT_ONCE // columns
        starts = range(0, max(1, len(inputs)), size)
        return Estimate.join([self._predict(inputs[start : start + size]) for start in starts])

    def _explained(self, estimate: Estimate, predicted: float) -> Floats:
        if not self._model.schema.classes:
            return estimate.shared_values
        if estimate.probabilities is None:
            return (estimate.values == predicted).astype(float)
        return estimate.probabilities[:, int(predicted)]


def check_explainable(schema: Schema) -> None:
    if schema.job == Job.WATCH:
        raise InputError(
            "this fleet predicts nothing; each of its answers names the likeliest input"
        )
    if schema.job == Job.FORECAST:
        raise InputError("a forecast comes from a series' history, so one row cannot explain it")
    if not schema.has_one_prediction:
        raise InputError("explain takes a model of one target")
    if len(schema.inputs) > MAX_EXPLAINED_INPUTS:
        raise InputError(
            f"explain takes up to {MAX_EXPLAINED_INPUTS} inputs, and this model has "
            f"{len(schema.inputs):,}"
        )
