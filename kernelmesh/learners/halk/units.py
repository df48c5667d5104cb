"""Between the user's units and those that a node's function works in."""

from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import ArrayGroup, Arrays, Floats
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Estimate
from kernelmesh.learners.halk.notes import LARGEST
from kernelmesh.learners.losses import LOGISTIC, SQUARED, sigmoid
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import CLIP, Scaler, Spread
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema


@dataclass(frozen=True)
class UnitArrays(ArrayGroup):
    PREFIX = "units."

    label: Floats  # its centre and its deviation
    limits: Floats  # where a scaled input is clipped, and where a scaled label is


def fit_units(schema: Schema, sample: Batch, scale_inputs: bool, scale_labels: bool) -> Arrays:
    if len(schema.classes) > 2:
        raise InputError(
            f"this method tells two classes apart, and {schema.target!r} has "
            f"{len(schema.classes)}; use the method consensus"
        )
    scaler = Scaler.fit(schema, sample.inputs)
    if not scale_inputs:
        scaler = Scaler(schema, np.zeros(scaler.width), np.ones(scaler.width))
    labels = Spread.of(sample.labels) if scale_labels else Spread()
    limits = [CLIP if scaled else LARGEST for scaled in (scale_inputs, scale_labels)]
    arrays = UnitArrays(np.array([labels.mean, labels.deviation]), np.array(limits))
    return scaler.arrays() | arrays.to_arrays()


class Units:
    """Regression takes squared loss, and classification logistic loss on targets of -1 and 1."""

    def __init__(self, model: Model) -> None:
        self._scaler = Scaler.from_arrays(model.schema, model.arrays)
        self._classifying = bool(model.schema.classes)
        arrays = UnitArrays.from_arrays(model.arrays)
        self._centre, self._deviation = arrays.label.tolist()
        self._input_limit, self._label_limit = arrays.limits.tolist()
        self.width = self._scaler.width
        self.loss = LOGISTIC if self._classifying else SQUARED

    def points(self, inputs: Floats) -> Floats:
        """Rounded as for a query, so that a node and its neighbours speak of the same point."""
        columns = self._scaler.unclipped(inputs).clip(-self._input_limit, self._input_limit)
        return columns.astype(np.float32).astype(float)

    def targets(self, labels: Floats) -> Floats:
        if self._classifying:
            return 2 * labels - 1
        reach = self._label_limit * self._deviation
        return (labels - self._centre).clip(-reach, reach) / self._deviation

    def estimate(self, scores: Floats) -> Estimate:
        """No model is shared, so the node's own function stands for both."""
        if not self._classifying:
            values = self._centre + self._deviation * scores
            return Estimate(values, values)
        values, second = (scores > 0).astype(float), sigmoid(scores)
        return Estimate(values, values, probabilities=np.column_stack([1 - second, second]))
