"""Clocks and counters cost little when they mean nothing, and help when they do."""

from functools import cache

import numpy as np
import pytest

from kernelmesh.learners.consensus import METHOD
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import deal

pytestmark = pytest.mark.filterwarnings("error")
ROWS = np.arange(4000)
RNG = np.random.default_rng(0)
POINTS = RNG.uniform(-2, 2, (len(ROWS), 2))
LABELS = np.sin(2 * POINTS[:, 0]) + POINTS[:, 1] ** 2 + RNG.normal(0, 0.1, len(ROWS))
EPOCH = 1.77e9


def error(labels, column=None, kind=Kind.TIME):
    inputs, points = (Input("a"), Input("b")), POINTS
    if column is not None:
        inputs, points = (*inputs, Input("t", kind)), np.column_stack([points, column])
    stream = deal(Schema(inputs, "y"), Batch(points, labels), 4)
    return np.mean([simulate(stream, METHOD, {"seed": s}).losses().mean() for s in range(3)])


@cache
def plain_error():
    return error(LABELS)


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        *((EPOCH + step_s * ROWS, Kind.TIME) for step_s in (1, 60, 3600)),
        (EPOCH + 60 * ROWS, Kind.NUMBER),
        (1000 + 10 * ROWS + RNG.integers(3, size=len(ROWS)), Kind.NUMBER),
    ],
    ids=["seconds", "minutes", "hours", "epoch number", "uptime"],
)
def test_a_rising_column_that_means_nothing_changes_little(column, kind):
    assert error(LABELS, column, kind) < 1.1 * plain_error()


@pytest.mark.parametrize("gain", [1.0, POINTS[:, 0]], ids=["alone", "with an input"])
def test_the_time_of_day_is_learned(gain):
    times = EPOCH + 600 * ROWS
    labels = LABELS + gain * np.sin(2 * np.pi * times / 86_400)
    assert error(labels, times) < 0.6 * error(labels)
