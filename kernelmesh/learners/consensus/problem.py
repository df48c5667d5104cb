"""What a consensus fleet agrees on: its settings, its features, and the form of its targets."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from kernelmesh.arrays import Arrays, Floats, Reals
from kernelmesh.learners.settings import Settings
from kernelmesh.model.basis import fit_basis
from kernelmesh.model.features import Features, fit_features
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Spread, wander
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

_LARGEST_TARGET = 1e6  # in deviations
_FEWEST_LABELS = 30


class ConsensusSettings(Settings, frozen=True, kw_only=True):
    detail: Annotated[
        float,
        Meta(ge=0.05, le=20, description="scales the bits sent; more bits bring a lower error"),
    ] = 1.0


def prepare(schema: Schema, sample: Batch, settings: ConsensusSettings) -> Arrays:
    """Nothing is fitted to the labels: they give only a centre, a scale and the stream's order."""
    rng = np.random.default_rng(settings.seed)
    arrays = fit_features(schema, sample.inputs, rng)
    amplitudes = arrays["features.amplitudes"]
    basis, prior = fit_basis(Features(schema, arrays), amplitudes, sample.inputs, rng)
    labels = sample.labels[~np.isnan(sample.labels)]
    spread = Spread() if schema.classes else Spread.of(labels)
    reach = 3 * spread.deviation
    tamed = labels if schema.classes else (labels - spread.mean).clip(-reach, reach) / reach
    wandering = float(wander(tamed[:, None])[0])
    return arrays | {
        "basis": basis,
        "prior": prior,
        "target": np.array([spread.mean, spread.deviation * (1 + wandering)]),
        "in_time": np.array([wandering > 0.3 or _is_in_time_order(tamed)]),
    }


def _is_in_time_order(labels: Floats) -> bool:
    """Whether a sample's labels lie much closer to the next one than to any other."""
    if len(labels) < _FEWEST_LABELS:
        return False
    return bool(np.abs(np.diff(labels)).mean() < 0.7 * np.abs(labels - labels.mean()).mean())


class Targets:
    """Labels as (rows, outputs) targets whose mean square is about 1.

    Classes are learned by least squares too, so that all outputs share one matrix.
    """

    def __init__(self, model: Model) -> None:
        self.classes = classes = len(model.schema.classes)
        self.outputs = classes if classes > 2 else 1
        self.centre, self.scale = model.arrays["target"].tolist()
        codes = (classes * np.eye(classes) - 1) / max(classes - 1, 1) ** 0.5
        self.codes = codes[:, -self.outputs :]  # (classes, outputs)
        self._code_list = list(self.codes)
        reach = _LARGEST_TARGET * self.scale
        self._lowest, self._highest = self.centre - reach, self.centre + reach

    def encode(self, labels: Floats) -> Floats:
        if self.classes:
            return self.codes[labels.astype(np.intp)]
        bounded = np.minimum(np.maximum(labels[:, None], self._lowest), self._highest)
        return (bounded - self.centre) / self.scale

    def decode(self, scores: Reals) -> Floats:
        if not self.classes:
            return scores[:, 0].astype(float) * self.scale + self.centre
        chosen = scores[:, 0] > 0 if self.classes == 2 else scores.argmax(axis=1)
        return chosen.astype(float)

    def encode_one(self, label: float) -> Floats:
        if self.classes:
            return self._code_list[int(label)]
        return np.array([(min(max(label, self._lowest), self._highest) - self.centre) / self.scale])

    def decode_one(self, scores: Floats) -> float:
        if not self.classes:
            return scores.item() * self.scale + self.centre
        return float(scores.item() > 0 if self.classes == 2 else scores.argmax())


def mean_squares(errors: Reals) -> Floats:
    """Each row's loss, from errors whose last axis is the outputs."""
    if errors.shape[-1] == 1:
        return np.square(errors[..., 0])
    return np.vecdot(errors, errors) / errors.shape[-1]
