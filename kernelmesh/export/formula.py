"""The shared model as one formula, with all that can be worked out beforehand folded in.

    value  = the column's input, or whether that is its category, or the sine of its phase
    column = (value - median) * gain, or 0 if the input is missing
    tamed  = asinh(clip(column, tamed_limits)) - tamed_shift
    angles = tamed @ frequencies
    scores = bias + clip(column, plain_limits) @ plain + tamed @ linear
             + sin(angles) @ sines + cos(angles) @ cosines

A number is its one score, within `bounds`. Classes have a score each, and their softmax gives the
probabilities. model/features.py is the original, and the tests hold each export to it.
"""

from dataclasses import dataclass
from random import Random

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.learners.consensus.learner import Consensus
from kernelmesh.learners.consensus.loss import Huber, Logistic, Loss
from kernelmesh.learners.consensus.pooling import ConsensusPooling
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.model.features import Features
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import WEEK_S
from kernelmesh.schema.schema import Kind, Schema
from kernelmesh.schema.times import DAY_SECONDS
from kernelmesh.schema.values import LARGEST, Values

# Drivers report a fault as the largest float, so that is no reading.
_LARGEST_READING = 0.999 * LARGEST


@dataclass(frozen=True)
class Formula:
    """The columns are the numbers, then each category's indicators, then each time's phases."""

    schema: Schema
    sources: Integers  # (columns,) the input that each comes from
    known_limits: Floats  # (2, columns) beyond which its input counts as missing
    missing_codes: Floats  # as does a number that is one of these
    categories: Floats  # (indicators,)
    periods: Floats  # (phases,) in seconds
    phase_shifts: Floats  # (phases,) in radians
    medians: Floats  # (columns,)
    gains: Floats
    plain_limits: Floats  # (2, columns)
    tamed_limits: Floats
    tamed_shifts: Floats
    frequencies: Floats  # (columns, waves)
    bias: Floats  # (scores,)
    plain: Floats  # (columns, scores)
    linear: Floats
    sines: Floats  # (waves, scores)
    cosines: Floats
    bounds: Floats  # (2,)

    @property
    def numbers(self) -> int:
        return len(self.sources) - len(self.categories) - len(self.periods)


def formula_of(model: Model, shared_model: SharedModel) -> Formula:
    if model.method != METHOD.name:
        raise InputError(
            f"ONNX and C are written for {METHOD.name} only, and this fleet uses {model.method}; "
            "export a saved learner, as with -o learner.state"
        )
    schema, problem = model.schema, Problem.of(model)
    features, shared = problem.features, shared_model.pooled(ConsensusPooling(model))
    learner = Consensus(model, NodeContext("export", Random(0)))
    learner.follow(shared)
    weights = _in_units(shared.weights, problem.loss)

    plain, gains = np.zeros((features.scaler.width, weights.shape[1])), features.plain_gains
    plain[: len(weights[features.plain])] = weights[features.plain]
    plain *= gains[:, None]
    reach = np.divide(features.plain_limit, gains, out=np.zeros_like(gains), where=gains > 0)
    directions, frequencies = np.hsplit(features.projection, [len(weights[features.linear])])
    times = sum(each.kind == Kind.TIME for each in schema.inputs)
    return Formula(
        schema,
        sources=features.scaler.inputs,
        known_limits=_known_limits(schema, features, learner.predictor.ranges.plausible),
        missing_codes=np.array(
            sorted(c for c in Values(schema.missing_codes).codes if abs(c) < LARGEST)
        ),
        categories=np.array([at for each in schema.inputs for at in range(len(each.categories))]),
        periods=np.tile([DAY_SECONDS, WEEK_S], 2 * times).astype(float),
        phase_shifts=np.repeat([0, np.pi / 2], 2 * times),
        medians=features.medians,
        gains=features.gains,
        plain_limits=features.plain_shifts + np.array([-reach, reach]),
        tamed_limits=features.tamed_limits,
        tamed_shifts=features.tamed_shifts,
        frequencies=frequencies,
        bias=weights[0] - features.plain_shifts @ plain,
        plain=plain,
        linear=directions @ weights[features.linear],
        sines=weights[features.sines],
        cosines=weights[features.cosines],
        bounds=np.clip(learner.predictor.bounds, -LARGEST, LARGEST),
    )


def _in_units(weights: Floats, loss: Loss) -> Floats:
    """Weights that give the target itself, or each class's logit. The first feature is 1."""
    is_constant = np.eye(len(weights), 1)
    if isinstance(loss, Huber):
        return weights * loss.scale + is_constant * loss.centre
    assert isinstance(loss, Logistic)
    logits = 2 * (weights + is_constant * loss.centres)
    return np.hstack([np.zeros_like(logits), logits]) if loss.outputs == 1 else logits


def _known_limits(schema: Schema, features: Features, plausible: Floats) -> Floats:
    """A node takes a number that is wildly out of range, or an unlisted category, for missing."""
    counts = np.array([len(each.categories) for each in schema.inputs])[features.scaler.inputs]
    limits = np.where(counts > 0, [0 * counts, counts - 1], [[-np.inf], [np.inf]])
    numbers = slice(plausible.shape[1])
    limits[:, numbers] = features.medians[numbers] + plausible / features.gains[numbers]
    return limits.clip(-_LARGEST_READING, _LARGEST_READING)
