"""What inputs the fleet has labels for, and the warnings for a row that is unlike them.

Each number has five whole levels: how low and how high it has been, where the bulk of it begins and
ends, and how long it has stood still. The fleet's are the largest of any origin's. Values are tamed
by asinh, so that a level is a share of the spread near the median and of the value far from it.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Doubt, no_doubts
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.model.scaling import Mask

LEVELS_PER_INPUT = 5
# Levels per unit, for the low and high end of the range and of the bulk.
_LEVELS = np.array([[3], [3], [8], [8]])
_BULK_DEVIATIONS = 1.8
_FEWEST_FOR_BULK, _MOST_INPUTS_FOR_BULK = 100, 32
_ZERO = 4  # the level of a bound at the median. Level 0 is no bound.
RANGE_SCALE = _LEVELS.tolist(), _ZERO
_HIGHEST_LEVEL = 200
# Beyond the range, in units of asinh: from where a value is warned of, and is taken for missing.
_UNFAMILIAR, _IMPLAUSIBLE = 0.25, 2.3
_USUAL_END = 1.7  # of the range, until it is known: about four deviations
# An input is stuck after this many times its longest run, and at least this many rows.
_STUCK_RUNS, _FEWEST_STUCK_ROWS = 4, 16
_RAREST = 0.7
_KINDS = ("missing", "stuck", "out_of_range")


class RangesState(Struct):
    # (2, 2, numbers): the two largest values of minus the column, and of the column. The second
    # largest is the bound, so that a single wild value is none.
    extremes: Floats
    sums: Floats  # (3, numbers): of 1, the tamed value, and its square
    last: Floats  # (numbers,) the last row's
    run: Integers  # rows for which each has had that value
    longest: Integers  # the longest run that has ended, or 0

    @classmethod
    def start(cls, count: int) -> "RangesState":
        run, longest = np.zeros((2, count), np.int64)
        return cls(
            np.full((2, 2, count), -np.inf), np.zeros((3, count)), np.zeros(count), run, longest
        )

    def levels(self) -> Integers:
        counts, totals, squares = self.sums
        means = totals / np.maximum(counts, 1)
        spreads = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - means**2, 0))
        ends = np.arcsinh(self.extremes[:, 0])
        bulk = np.minimum(np.array([-means, means]) + _BULK_DEVIATIONS * spreads, ends + 0.1)
        # Among many inputs, some are always beyond their bulk, and it says little.
        bulk[:, (counts < _FEWEST_FOR_BULK) | (len(counts) > _MOST_INPUTS_FOR_BULK)] = -np.inf
        bounds = np.vstack([np.ceil(_LEVELS[:2] * ends), np.round(_LEVELS[2:] * bulk)]) + _ZERO
        bounds = np.where(np.isinf(bounds), 0, np.maximum(bounds, 1))
        longest = np.where(self.longest > 0, self.longest, self.run)
        runs = np.ceil(np.log2(np.maximum(longest, 0.25)) / 2) + 1
        return np.vstack([bounds, runs]).astype(np.int64).ravel()


class Runs(NamedTuple):
    """Repeated values, if some rows came next in the stream."""

    stuck: Mask | None  # (rows, numbers), or None if none is
    # What RangesState would hold after the last of them.
    last: Floats
    run: Integers
    longest: Integers


class Check(NamedTuple):
    """How some rows compare with what the fleet knows."""

    given: Floats  # (rows, columns)
    columns: Floats  # with 0 in place of a missing or implausible value
    tamed: Floats  # the same, and 0 for a column that has no weight
    unknown: Mask | None  # (rows, columns) missing, implausible or stuck
    # (rows,) mean squared distances: beyond the bulk but at most a little, and beyond the range.
    rarities: Floats
    novelties: Floats
    doubts: NDArray[np.object_] | None
    runs: Runs


class Ranges:
    def __init__(self, problem: Problem, state: RangesState) -> None:
        scaler = problem.features.scaler
        self.state, self._count, self._is_used = state, len(scaler.numbers), scaler.gains > 0
        self._names = [problem.schema.inputs[index].name for index in scaler.inputs]
        self._gains = problem.features.standard_gains * self._is_used
        self._number_gains = problem.features.standard_gains[: self._count]
        self._fleet: bytes | None = None

    def follow(self, fleet: Integers) -> None:
        """Judge rows from now on by these levels. Called before first use."""
        if self._fleet == fleet.tobytes():
            return
        self._fleet = fleet.tobytes()
        levels = fleet.reshape(LEVELS_PER_INPUT, -1).clip(0, _HIGHEST_LEVEL)
        is_known = (levels > 0) & self._is_used[: self._count]
        bounds = np.where(is_known[:4], (levels[:4] - _ZERO) / _LEVELS, np.inf)
        signs, ends = np.array([[-1], [1]]), bounds[:2]
        # (low and high, bulk and range, 1, numbers)
        self._bounds = np.stack([signs * np.minimum(bounds[2:], ends), signs * ends], 1)[:, :, None]
        furthest = np.where(is_known[:2] | ~self._is_used[: self._count], ends, _USUAL_END)
        self.plausible = signs * np.sinh(furthest + _IMPLAUSIBLE) / self._number_gains
        self._familiar = signs * np.minimum(ends + _UNFAMILIAR, furthest + _IMPLAUSIBLE)
        self._longest = np.where(is_known[4], 4.0 ** (levels[4] - 1), np.inf)

    def note_labelled(self, columns: Floats) -> None:
        state, numbers = self.state, columns[:, : self._count] * self._number_gains
        is_given = ~np.isnan(numbers)
        tamed = np.arcsinh(np.where(is_given, numbers, 0.0))
        state.sums += np.array([is_given, tamed, tamed * tamed]).sum(axis=1)
        signed = np.where(is_given, np.array([-numbers, numbers]), -np.inf)
        if np.count_nonzero(signed > state.extremes[:, :1]):
            state.extremes = np.sort(np.hstack([state.extremes, signed]), axis=1)[:, -2:]

    def check(self, given: Floats, is_next: bool) -> Check:
        """`is_next` is whether the rows are next in the node's stream, or only asked about."""
        columns, tamed = given, np.arcsinh(given * self._gains)
        numbers, tamed_numbers = given[:, : self._count], tamed[:, : self._count]
        runs = self._runs(numbers)
        stuck = runs.stuck if is_next else self._stuck_when_asked(numbers, runs.stuck)
        below, above = self._bounds[0] - tamed_numbers, tamed_numbers - self._bounds[1]
        # Unlike maximum, fmax gives 0 for a value that is missing.
        distances = np.fmax(np.fmax(below, above), 0.0)
        beyond_bulk, beyond_range = distances[0], distances[1]
        np.minimum(beyond_bulk, _RAREST, out=beyond_bulk)
        is_missing = np.isnan(columns)
        is_unfamiliar = (tamed_numbers < self._familiar[0]) | (tamed_numbers > self._familiar[1])
        unknown = doubts = None
        if stuck is not None or np.count_nonzero(is_missing) or np.count_nonzero(is_unfamiliar):
            flags = np.zeros((len(_KINDS) + 1, *columns.shape), bool)
            flags[0] = is_missing & self._is_used
            is_stuck, is_outside, is_implausible = flags[1:, :, : self._count]
            is_stuck[:], is_outside[:] = False if stuck is None else stuck, is_unfamiliar
            is_implausible[:] = (numbers < self.plausible[0]) | (numbers > self.plausible[1])
            beyond_range[is_implausible] = 0.0
            is_ignored = is_missing | flags[3]
            columns, tamed = np.where(is_ignored, 0.0, columns), np.where(is_ignored, 0.0, tamed)
            unknown, doubts = flags[0] | flags[1] | flags[3], self._doubts(flags[:-1])
            unknown = unknown if unknown.any() else None
        squares = np.vecdot(distances, distances) / max(self._count, 1)
        return Check(given, columns, tamed, unknown, squares[0], squares[1], doubts, runs)

    def advance(self, runs: Runs) -> None:
        """The rows that were checked have come in the stream."""
        _, self.state.last, self.state.run, self.state.longest = runs

    def _runs(self, numbers: Floats) -> Runs:
        state, rows = self.state, len(numbers)
        if not rows:
            return Runs(None, state.last, state.run, state.longest)
        last, stuck = numbers[-1].copy(), None
        if rows == 1:  # the same as below, without the cost of accumulating
            repeats = last == state.last
            runs = (state.run * repeats + 1)[None]
            longest = np.maximum(state.run * ~repeats, state.longest)[None]
        else:
            repeats, places = self._repeats(numbers), np.arange(rows)[:, None]
            runs = places + 1 - np.maximum.accumulate(np.where(repeats, -state.run, places))
            ended = np.where(repeats, 0, np.concatenate([state.run[None], runs[:-1]]))
            longest = np.maximum(np.maximum.accumulate(ended), state.longest)
        if np.count_nonzero(is_long := runs >= _FEWEST_STUCK_ROWS):
            is_long &= runs >= _STUCK_RUNS * np.maximum(longest, self._longest)
            stuck = is_long if is_long.any() else None
        return Runs(stuck, last, runs[-1], longest[-1])

    def _repeats(self, numbers: Floats) -> Mask:
        repeats: Mask = numbers == np.concatenate([self.state.last[None], numbers[:-1]])
        return repeats

    def _stuck_when_asked(self, numbers: Floats, stuck: Mask | None) -> Mask | None:
        """Most inputs stand still when someone asks what one of them does."""
        if stuck is None:
            return None
        stuck = stuck & (self._repeats(numbers).mean(axis=1, keepdims=True) < 0.5)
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
