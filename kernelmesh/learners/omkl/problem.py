"""From samples to random Fourier features and targets, and from scores back to predictions."""

from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import ArrayGroup, Arrays, Floats
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Estimate
from kernelmesh.learners.losses import LOSSES, LossName, sigmoid
from kernelmesh.learners.omkl.settings import GradientSettings
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Scaler, Spread
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

# Features have unit length, so the squared loss is stable below a step of 1 on any data. Links
# that lag need some room below that.
_DEFAULT_STEPS: dict[LossName, float] = {"squared": 0.7, "logistic": 10.0, "hinge": 4.0}
# A larger residual counts as this one. That bounds the gradient, as the regret bound assumes.
_LARGEST_RESIDUAL = 8.0
_LARGEST_VALUE = 1e100
# Keeps an update well inside one message.
_MOST_PARAMETERS = 1 << 17


@dataclass(frozen=True)
class ProblemArrays(ArrayGroup):
    frequencies: Floats  # (kernels, width, frequencies)
    target: Floats  # its centre and its scale


def prepare(schema: Schema, sample: Batch, settings: GradientSettings) -> Arrays:
    if not schema.classes and settings.loss not in (None, "squared"):
        raise InputError(f"the {settings.loss} loss is for classification; leave `loss` unset")
    scaler = Scaler.fit(schema, sample.inputs)
    width = scaler.width if settings.standardise else len(schema.inputs)
    sigmas = np.array(settings.sigmas(width))
    parameters = len(sigmas) * 2 * settings.frequencies * _count_outputs(schema)
    if parameters > _MOST_PARAMETERS:
        raise InputError(
            f"the model would have {parameters} parameters, and the most is {_MOST_PARAMETERS}; "
            "set fewer frequencies or bandwidths"
        )
    rng = np.random.default_rng(settings.seed)
    draws = rng.standard_normal((len(sigmas), width, settings.frequencies))
    spread = Spread.of(sample.labels) if settings.standardise else Spread()
    arrays = ProblemArrays(draws / sigmas[:, None, None], np.array([spread.mean, spread.deviation]))
    return scaler.arrays() | arrays.to_arrays()


def _count_outputs(schema: Schema) -> int:
    """More than two classes are learned one against the rest."""
    return len(schema.classes) if len(schema.classes) > 2 else 1


class Problem:
    def __init__(
        self, model: Model, settings: GradientSettings, class_loss: LossName = "logistic"
    ) -> None:
        self.classifying = bool(model.schema.classes)
        self.loss_name = (settings.loss or class_loss) if self.classifying else "squared"
        self.loss = LOSSES[self.loss_name]
        self.step = settings.step or _DEFAULT_STEPS[self.loss_name]
        self.outputs = _count_outputs(model.schema)
        arrays = ProblemArrays.from_arrays(model.arrays)
        self._frequencies = arrays.frequencies
        self.kernels = len(self._frequencies)
        self._centre, self._scale = arrays.target.tolist()
        self._classes = np.arange(self.outputs) if self.outputs > 1 else np.ones(1)
        scaler = Scaler.from_arrays(model.schema, model.arrays)
        self._points = scaler.standardise if settings.standardise else _in_own_units

    def angles(self, inputs: Floats) -> Floats:
        """(kernels, rows, frequencies)"""
        return self._points(inputs) @ self._frequencies

    def features(self, inputs: Floats) -> Floats:
        """(kernels, rows, 2 * frequencies), each of unit length."""
        angles = self.angles(inputs)
        return np.concatenate([np.sin(angles), np.cos(angles)], axis=2) / angles.shape[2] ** 0.5

    def targets(self, labels: Floats) -> Floats:
        """(rows, outputs)"""
        if self.classifying:
            return np.where(labels[:, None] == self._classes, 1.0, -1.0)
        return (within(labels, _LARGEST_VALUE)[:, None] - self._centre) / self._scale

    def within_reach(self, targets: Floats, scores: Floats) -> Floats:
        """The targets to learn from, so that a wild label moves the model only so far."""
        if self.loss_name != "squared":
            return targets
        return np.minimum(
            np.maximum(targets, scores - _LARGEST_RESIDUAL), scores + _LARGEST_RESIDUAL
        )

    def estimate(self, scores: Floats) -> Estimate:
        """`scores` is (rows, outputs)."""
        if not self.classifying:
            values = scores[:, 0] * self._scale + self._centre
            return Estimate(values, values)
        if self.outputs == 1:
            scores = np.hstack([-scores, scores])
        values = scores.argmax(axis=1).astype(float)
        # The other losses aim at ±1, and 2f is the logit that matches (1 + f) / 2 near zero.
        chances = sigmoid(scores if self.loss_name == "logistic" else 2 * scores) + 1e-12
        return Estimate(values, values, probabilities=chances / chances.sum(axis=1, keepdims=True))


def within(values: Floats, reach: float) -> Floats:
    """As np.clip, which takes several times as long on a few values."""
    return np.minimum(np.maximum(values, -reach), reach)


def _in_own_units(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0.0, within(values, _LARGEST_VALUE))
