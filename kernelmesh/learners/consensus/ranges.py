"""What inputs the fleet has labels for, and the warnings for a row that is unlike them.

Each number has three whole levels: how low and how high it has been, on the scale of asinh, and how
long it has stood still. They only rise, so the fleet's are the largest of any origin's.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Doubt, no_doubts
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.model.scaling import Mask

_LEVELS = 4  # per unit of asinh, which far out is a factor of e
_ZERO = 4  # the level of a bound at the median. Level 0 is no bound.
_HIGHEST_LEVEL = 120
# Beyond the range, in units of asinh: from where a value is warned of, and is taken for missing.
_UNFAMILIAR, _IMPLAUSIBLE = 0.25, 3.0
# An input is stuck after this many times its longest run, and at least this many rows.
_STUCK_RUNS, _FEWEST_STUCK_ROWS = 4, 16
_KINDS = ("missing", "stuck", "out_of_range")


class RangesState(Struct):
    # (2, 2, numbers): the two largest values of minus the column, and of the column. The second
    # largest is the bound, so that a single wild value is none.
    extremes: Floats
    last: Floats  # (numbers,) the last row's
    run: Integers  # rows for which each has had that value
    longest: Integers  # the longest run that has ended, or 0

    @classmethod
    def start(cls, count: int) -> "RangesState":
        run, longest = np.zeros((2, count), np.int64)
        return cls(np.full((2, 2, count), -np.inf), np.zeros(count), run, longest)

    def levels(self) -> Integers:
        bounds = np.ceil(_LEVELS * np.arcsinh(self.extremes[:, 0])) + _ZERO
        bounds = np.where(np.isinf(bounds), 0, np.maximum(bounds, 1))
        longest = np.where(self.longest > 0, self.longest, self.run)
        runs = np.ceil(np.log2(np.maximum(longest, 0.25)) / 2) + 1
        return np.vstack([bounds, runs]).astype(np.int64).ravel()


class Check(NamedTuple):
    """How some rows compare with what the fleet knows."""

    columns: Floats  # with 0 in place of a missing or implausible value
    unknown: Mask | None  # (rows, columns) missing, implausible or stuck
    distances: Floats  # (rows,) squared, beyond the range, in ranges
    doubts: NDArray[np.object_] | None


class Ranges:
    def __init__(self, problem: Problem, state: RangesState) -> None:
        scaler = problem.features.scaler
        self.state, self._count, self._is_used = state, len(scaler.numbers), scaler.gains > 0
        self._names = [problem.schema.inputs[index].name for index in scaler.inputs]
        self._fleet: bytes | None = None

    def follow(self, fleet: Integers) -> None:
        """Judge rows from now on by these levels. Called before first use."""
        if self._fleet == fleet.tobytes():
            return
        self._fleet = fleet.tobytes()
        levels = fleet.reshape(3, -1).clip(0, _HIGHEST_LEVEL)
        is_known = (levels > 0) & self._is_used[: self._count]
        bounds = np.where(is_known[:2], (levels[:2] - _ZERO) / _LEVELS, np.inf)
        signs = np.array([[-1], [1]])
        self._range, self._familiar, self.plausible = (
            signs * np.sinh(bounds + margin) for margin in (0, _UNFAMILIAR, _IMPLAUSIBLE)
        )
        self._longest = np.where(is_known[2], 4.0 ** (levels[2] - 1), np.inf)

    def note_labelled(self, columns: Floats) -> None:
        numbers = columns[:, : self._count]
        signed = np.stack([-numbers, numbers])
        if (signed > self.state.extremes[:, :1]).any():
            signed = np.where(np.isnan(signed), -np.inf, signed)
            self.state.extremes = np.sort(np.hstack([self.state.extremes, signed]), axis=1)[:, -2:]

    def check(self, columns: Floats, is_next: bool) -> Check:
        """Rows that are next in the node's stream also move on its count of repeated values."""
        numbers = columns[:, : self._count]
        is_missing, stuck = np.isnan(columns), self._stuck(numbers, is_next)
        beyond = np.fmax(np.fmax(self._range[0] - numbers, numbers - self._range[1]), 0.0)
        if stuck is None and not is_missing.any() and not beyond.any():
            return Check(columns, None, np.zeros(len(columns)), None)
        flags = np.zeros((len(_KINDS) + 1, *columns.shape), bool)
        is_stuck, is_unfamiliar, is_implausible = flags[1:, :, : self._count]
        flags[0] = is_missing & self._is_used
        is_stuck[:] = False if stuck is None else stuck
        is_unfamiliar[:] = (numbers < self._familiar[0]) | (numbers > self._familiar[1])
        is_implausible[:] = (numbers < self.plausible[0]) | (numbers > self.plausible[1])
        widths = np.maximum(self._range[1] - self._range[0], 1.0)
        distances = np.square(np.where(is_implausible, 1.0, beyond / widths)).sum(axis=1)
        unknown = flags[0] | flags[1] | flags[3]
        return Check(
            np.where(is_missing | flags[3], 0.0, columns),
            unknown if unknown.any() else None,
            distances,
            self._doubts(flags[:-1]),
        )

    def _stuck(self, numbers: Floats, is_next: bool) -> Mask | None:
        state, rows = self.state, len(numbers)
        if not rows:
            return None
        repeats = numbers == np.concatenate([state.last[None], numbers[:-1]])
        if not np.count_nonzero(repeats):
            if is_next:
                state.last, state.longest = numbers[-1].copy(), np.maximum(state.longest, state.run)
                state.longest, state.run = (
                    np.maximum(state.longest, rows > 1),
                    np.ones_like(state.run),
                )
            return None
        places = np.arange(rows)[:, None]
        runs = places + 1 - np.maximum.accumulate(np.where(repeats, -state.run, places))
        ended = np.where(repeats, 0, np.concatenate([state.run[None], runs[:-1]]))
        longest = np.maximum(np.maximum.accumulate(ended), state.longest)
        if is_next:
            state.last, state.run, state.longest = numbers[-1].copy(), runs[-1], longest[-1]
        if runs.max(initial=0) < _FEWEST_STUCK_ROWS:
            return None
        stuck = runs >= np.maximum(
            _STUCK_RUNS * np.maximum(longest, self._longest), _FEWEST_STUCK_ROWS
        )
        if not is_next:
            # Most inputs stand still when someone asks what one of them does.
            stuck &= repeats.mean(axis=1, keepdims=True) < 0.5
        return stuck if stuck.any() else None

    def _doubts(self, flags: Mask) -> NDArray[np.object_] | None:
        by_row = flags.transpose(1, 0, 2)
        rows = np.flatnonzero(by_row.any(axis=(1, 2)))
        if not len(rows):
            return None
        doubts, known = no_doubts(len(by_row)), dict[bytes, tuple[Doubt, ...]]()
        for row in rows.tolist():
            if (key := by_row[row].tobytes()) not in known:
                places = np.argwhere(by_row[row]).tolist()
                found = (Doubt(_KINDS[kind], self._names[column]) for kind, column in places)
                known[key] = tuple(dict.fromkeys(found))
            doubts[row] = known[key]
        return doubts
