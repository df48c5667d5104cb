"""Rounds a change to whole steps, within an allowance of bits."""

import math
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.consensus.report import UNIT, Report
from kernelmesh.wire.update import Increment, Layout

# Below a half, so that doubtful entries round toward zero, which costs far fewer bits.
_ROUNDING = 0.35
_LEAST_EFFECT = 0.4  # in steps
# No change can then take a vector past what the wire carries.
_LARGEST_ENTRY = 2.0**24


class Change(NamedTuple):
    """To one block of a contribution, in the wire's units."""

    step: int
    codes: Integers

    @property
    def squared_length(self) -> float:
        codes = self.codes.astype(float)
        return (UNIT * self.step) ** 2 * float(codes.dot(codes))


NO_CHANGE = Change(0, np.zeros(0, np.int64))


def quantize(
    published: Floats,
    wanted: Floats,
    finest_step: float,
    layout: Layout,
    shares: Floats | float = 1.0,
    bits: float = math.inf,
) -> Change:
    """What rounding leaves out is not lost: it is part of the next change.

    `shares` say how much of a change in each coordinate will reach the model.
    """
    wanted = np.where(np.isnan(wanted), 0.0, wanted).clip(-_LARGEST_ENTRY, _LARGEST_ENTRY)
    change = (wanted - published).ravel()
    sizes = np.abs(change)
    effects = (sizes.reshape(wanted.shape) * shares).ravel()
    step = layout.round_step(finest_step / UNIT)
    while True:
        levels = np.floor(sizes / (UNIT * step) + _ROUNDING) * (
            effects > _LEAST_EFFECT * UNIT * step
        )
        if not np.count_nonzero(levels):
            return NO_CHANGE
        if bits == math.inf or (excess := _bits(levels) / bits) <= 1:
            return Change(step, np.copysign(levels, change).astype(np.int64))
        step = layout.round_step(step * (1 + min(excess - 1, 2) / 3) + 1)


def exact(published: Integers, wanted: Integers) -> Change:
    return NO_CHANGE if np.array_equal(published, wanted) else Change(1, wanted - published)


def increment(report: Report, *changes: Change) -> Increment:
    steps, codes = zip(*changes, strict=True)
    return Increment(report, steps, np.concatenate(codes))


def _bits(levels: Floats) -> float:
    """About what the wire's code will take: places, signs, and sizes."""
    sent = levels[levels.astype(bool)]
    size, count = len(levels), len(sent)
    places = _times_log(size) - _times_log(count) - _times_log(size - count)
    return places + count + 2 * float(np.add.reduce(np.log2(sent)))


def _times_log(count: int) -> float:
    return count * math.log2(count or 1)
