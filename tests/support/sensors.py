"""Synthetic sensor streams whose noise, and so whose best possible error, is known."""

import numpy as np

from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.stream import deal

NOISE = 0.3**2


def schema_for(width, classes=0):
    inputs = tuple(Input(f"x{index}") for index in range(width))
    return Schema(inputs, "y", tuple(map(str, range(classes))))


def readings(rows, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, 3))
    truth = np.sin(2 * points[:, 0]) + points[:, 1] * points[:, 2] / 2 + points[:, 1]
    return Batch(points * [3, 50, 0.01] + [20, 1000, 0], 20 + truth + rng.normal(0, 0.3, rows))


def stream_of(batch, nodes=8, classes=0, **options):
    return deal(schema_for(batch.inputs.shape[1], classes), batch, nodes, **options)


def excess(values, batch):
    """The mean squared error, as a multiple of the noise."""
    return np.mean((values - batch.labels) ** 2) / NOISE


def late_excess(result, shared=False):
    return result.summary()["network_error_second_half" if shared else "error_second_half"] / NOISE
