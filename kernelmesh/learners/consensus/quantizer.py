"""Rounds a change to whole steps, within an allowance of bits."""

import math

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.report import UNIT, Report
from kernelmesh.wire.update import Increment, Layout

# Below a half, so that doubtful entries round toward zero, which costs far fewer bits.
_ROUNDING = 0.35
# No change can then take a vector past what the wire carries.
LARGEST_ENTRY = 2.0**24


def quantize(
    change: Floats, finest_step: float, allowance: float, report: Report, layout: Layout
) -> Increment:
    """What rounding leaves out is not lost: it is part of the next change."""
    change = change.ravel()
    sizes = np.abs(change, dtype=float)
    step = layout.round_step(finest_step / UNIT)
    while True:
        levels = sizes / (UNIT * step)
        levels += _ROUNDING
        np.floor(levels, out=levels)
        excess = _bits(levels) / allowance
        if excess <= 1:
            break
        step = layout.round_step(step * (1 + min(excess - 1, 2) / 3) + 1)
    return Increment(report, (step,), np.copysign(levels, change).astype(np.int64))


def squared_length(increment: Increment) -> float:
    codes = increment.codes.astype(float)
    return (UNIT * increment.steps[0]) ** 2 * float(codes.dot(codes))


def _bits(levels: Floats) -> float:
    """About what the wire's code will take: places, signs, and sizes."""
    sent = levels[levels.astype(bool)]
    size, count = len(levels), len(sent)
    places = _times_log(size) - _times_log(count) - _times_log(size - count)
    return places + count + 2 * float(np.add.reduce(np.log2(sent)))


def _times_log(count: int) -> float:
    return count * math.log2(count or 1)
