"""Small synthetic streams in raw units, which only a nonlinear learner can fit."""

import numpy as np

from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.stream import deal

INPUTS = (Input("pressure"), Input("humidity"))


def ripple(rows, classes=0, nodes=4, raw_units=True):
    """With `classes`, the target is cut into that many equal parts."""
    rng = np.random.default_rng(7)
    points = rng.uniform(-1, 1, (rows, 2))
    labels = np.sin(3 * points[:, 0]) + points[:, 1] ** 2 + 0.05 * rng.normal(size=rows)
    if classes:
        labels = (labels.argsort().argsort() * classes // rows).astype(float)
    if raw_units:
        points = points * [3000, 0.01] + [101_000, 0.5]
        labels = labels if classes else 400 + 50 * labels
    schema = Schema(INPUTS, "reading", tuple("abcdefgh"[:classes]))
    return deal(schema, Batch(points, labels), nodes)


def late_error(result):
    """Over the second half: the share wrong, or the squared error as a share of the variance."""
    error, stream = result.summary()["error_second_half"], result.stream
    return error if stream.schema.classes else error / stream.batch.labels.var()
