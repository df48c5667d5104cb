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
    sizes = np.abs(change.ravel()) / UNIT
    step = layout.round_step(finest_step / UNIT)
    while True:
        levels = np.floor(sizes / step + _ROUNDING)
        excess = _bits(levels) / allowance
        if excess <= 1:
            break
        step = layout.round_step(step * (1 + min(excess - 1, 2) / 3) + 1)
    return Increment(report, (step,), np.copysign(levels, change.ravel()).astype(np.int64))


def squared_length(increment: Increment) -> float:
    return float(np.square(UNIT * increment.steps[0] * increment.codes).sum())


def _bits(levels: Floats) -> float:
    """About what the wire's code will take: places, signs, and sizes."""
    sent = levels[levels > 0]
    share = len(sent) / len(levels)
    places = -sum(part * math.log2(part) for part in (share, 1 - share) if part) * len(levels)
    return places + len(sent) + 2 * float(np.log2(sent).sum())
