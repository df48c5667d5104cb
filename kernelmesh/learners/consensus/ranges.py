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
    novelties: Floats | None  # None if every row is within it
    doubts: NDArray[np.object_] | None
    runs: Runs
    holds_if_next: bool  # or else an input would be stuck, had the rows not just been asked about


class _Bounds(NamedTuple):
    """On tamed values. Each is (1, columns)."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, reaches: Floats, columns: int) -> "_Bounds":
        """From how far each number may go below zero, and above. Other columns have no bounds."""
        padded = np.full((2, 1, columns), np.inf)
        padded[:, 0, : reaches.shape[1]] = reaches
        return cls(-padded[0], padded[1])

    def hold(self, tamed: Floats) -> Mask:
        """False for a missing value."""
        return (self.low <= tamed) & (tamed <= self.high)

    def distances(self, tamed: Floats) -> Floats:
        """0 for a missing value."""
        return np.fmax(np.fmax(self.low - tamed, tamed - self.high), 0.0)


class Ranges:
    def __init__(self, problem: Problem, state: RangesState) -> None:
        scaler = problem.features.scaler
        self.state, self._count, self._is_used = state, len(scaler.numbers), scaler.gains > 0
        self._names = [problem.schema.inputs[index].name for index in scaler.inputs]
        # What a row is compared with is shaped like one, which spares numpy a broadcast.
        self._gains = (problem.features.standard_gains * self._is_used)[None]
        self._number_gains = problem.features.standard_gains[: self._count]
        # A rare row within the labelled range is as likely to be classed rightly as any.
        self._widens_for_rarity = problem.settings.widening and not problem.schema.classes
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
        furthest = np.where(is_known[:2] | ~self._is_used[: self._count], ends, _USUAL_END)
        self.plausible = signs * np.sinh(furthest + _IMPLAUSIBLE) / self._number_gains
        familiar = np.minimum(ends + _UNFAMILIAR, furthest + _IMPLAUSIBLE)
        self._bulk, self._range, self._familiar, self._usual = (
            _Bounds.of(each, len(self._is_used))
            for each in (np.minimum(bounds[2:], ends), ends, familiar, np.minimum(ends, familiar))
        )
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
        numbers, tamed = given[:, : self._count], np.arcsinh(given * self._gains)
        runs = self._runs(numbers)
        stuck = runs.stuck if is_next else self._stuck_when_asked(numbers, runs.stuck)
        holds_if_next, rarities = stuck is runs.stuck, np.zeros(len(given))
        if self._widens_for_rarity:
            rarities = self._mean_squares(np.minimum(self._bulk.distances(tamed), _RAREST))
        if stuck is None and np.count_nonzero(self._usual.hold(tamed)) == tamed.size:
            return Check(given, given, tamed, None, rarities, None, None, runs, holds_if_next)

        is_missing = np.isnan(given)
        flags = np.zeros((len(_KINDS) + 1, *given.shape), bool)
        flags[0], flags[2] = is_missing & self._is_used, ~(is_missing | self._familiar.hold(tamed))
        is_stuck, _, is_implausible = flags[1:, :, : self._count]
        is_stuck[:] = False if stuck is None else stuck
        is_implausible[:] = (numbers < self.plausible[0]) | (numbers > self.plausible[1])
        novelties = self._mean_squares(np.where(flags[3], 0.0, self._range.distances(tamed)))
        is_ignored, unknown = is_missing | flags[3], flags[0] | flags[1] | flags[3]
        return Check(
            given,
            np.where(is_ignored, 0.0, given),
            np.where(is_ignored, 0.0, tamed),
            unknown if np.count_nonzero(unknown) else None,
            rarities,
            novelties if np.count_nonzero(novelties) else None,
            self._doubts(flags[:-1]),
            runs,
            holds_if_next,
        )

    def advance(self, runs: Runs) -> None:
        """The rows that were checked have come in the stream."""
        _, self.state.last, self.state.run, self.state.longest = runs

    def _mean_squares(self, distances: Floats) -> Floats:
        return np.vecdot(distances, distances) / max(self._count, 1)

    def _runs(self, numbers: Floats) -> Runs:
        state, rows = self.state, len(numbers)
        if not rows:
            return Runs(None, state.last, state.run, state.longest)
        last, stuck = numbers[-1].copy(), None
        if rows == 1:  # the same as below, without the cost of accumulating
            repeats = last == state.last
            continued = np.where(repeats, state.run, 0)
            runs = (continued + 1)[None]
            longest = np.maximum(state.run - continued, state.longest)[None]
        else:
            repeats, places = self._repeats(numbers), np.arange(rows)[:, None]
            runs = places + 1 - np.maximum.accumulate(np.where(repeats, -state.run, places))
            ended = np.where(repeats, 0, np.concatenate([state.run[None], runs[:-1]]))
            longest = np.maximum(np.maximum.accumulate(ended), state.longest)
        if np.count_nonzero(is_long := runs >= _FEWEST_STUCK_ROWS):
            is_long &= runs >= _STUCK_RUNS * np.maximum(longest, self._longest)
            stuck = is_long if np.count_nonzero(is_long) else None
        return Runs(stuck, last, runs[-1], longest[-1])

    def _repeats(self, numbers: Floats) -> Mask:
        repeats: Mask = numbers == np.concatenate([self.state.last[None], numbers[:-1]])
        return repeats

    def _stuck_when_asked(self, numbers: Floats, stuck: Mask | None) -> Mask | None:
        """Most inputs stand still when someone asks what one of them does."""
        if stuck is None:
            return None
        is_probe = 2 * self._repeats(numbers).sum(axis=1, keepdims=True) >= self._count
        if np.count_nonzero(is_probe):
            stuck = stuck & ~is_probe
        return stuck if np.count_nonzero(stuck) else None

    def _doubts(self, flags: Mask) -> NDArray[np.object_] | None:
        if not np.count_nonzero(flags):
            return None
        by_row = flags.transpose(1, 0, 2)
        doubts, known = no_doubts(len(by_row)), dict[bytes, tuple[Doubt, ...]]()
        for row in np.flatnonzero(by_row.any(axis=(1, 2))).tolist():
            if (key := by_row[row].tobytes()) not in known:
                places = np.argwhere(by_row[row]).tolist()
                found = (Doubt(_KINDS[kind], self._names[column]) for kind, column in places)
                known[key] = tuple(dict.fromkeys(found))
            doubts[row] = known[key]
        return doubts
