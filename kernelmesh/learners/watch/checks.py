"""The checks that each input of a reading goes through. See docs/design/series.md.

Each check has a measure and a limit, and a score is the one over the other. The measures are:

- departure: the distance from the input's recent level
- residual: what the other inputs leave unexplained of that
- jump: what their changes leave unexplained of its change. It has no score, and begins an offset
- shift: a count of residuals beyond a band, less those within it (a CUSUM of signs)
- offset: such a count with a band of its own, which a jump starts near its limit
- stuck: a count of equal values
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import ALARM_SCORE
from kernelmesh.learners.watch.clock import Place
from kernelmesh.learners.watch.gaussian import Regression
from kernelmesh.model.scaling import Mask

# The rows of a (measures, inputs) array. A shift and an offset each count upward and downward.
SHIFT, OFFSET, STUCK, RESIDUAL, DEPARTURE, JUMP = slice(0, 2), slice(2, 4), 4, 5, 6, 7
_COUNTERS, _SCORED, MEASURES = 5, 7, 8

# By counter. An offset is held while two readings in three agree, and any change ends a stuck run.
_SIDES = np.array([1.0, -1.0, 1.0, -1.0])[:, None, None]
_RISES = np.array([1.0, 1.0, 0.5, 0.5, 1.0])[:, None, None]
_FALLS = np.array([-1.0, -1.0, -1.0, -1.0, -1e10])[:, None, None]
# Only a jump can start an offset's count.
_FLOORS = np.array([0.0, 0.0, -np.inf, -np.inf, 0.0])[:, None, None]
# In limits. A counter stops here, so that it soon runs down once a fault is mended.
_CEILINGS = np.array([3.0, 3.0, 1.5, 1.5, np.inf])[:, None, None]
# An offset's count starts at its jump's score: at least this, and at most just over 1, so that a
# spike alarms once.
LOWEST_START = 0.65
# In limits, and no less than LOWEST_START: a jump back of this size ends a shift or an offset.
_JUMP_BACK = 0.7


class Findings(NamedTuple):
    scores: Floats  # (rows,)
    culprits: Integers  # (rows,)
    known: Floats  # (rows, inputs): see `Trail.carried`
    measures: Floats  # (MEASURES, inputs, rows)
    alarms: Mask | None = None  # (inputs, rows), if there are any
    outliers: int = 0


@dataclass(slots=True)
class Trail:
    """What the checks need of the readings so far."""

    last: Floats  # (inputs,)
    known: Floats  # (1, inputs): each input's last value that was not missing
    counters: Floats  # (_COUNTERS, inputs, 1)

    @classmethod
    def empty(cls, inputs: int) -> "Trail":
        return cls(np.full(inputs, np.nan), np.full((1, inputs), np.nan), _FLOORS.repeat(inputs, 1))

    def carried(self, rows: Floats) -> Floats:
        """The rows with the last known value in each gap, or the same array if they have none."""
        if not np.count_nonzero(gaps := np.isnan(rows)):
            return rows
        sources = np.maximum.accumulate(np.arange(1, len(rows) + 1)[:, None] * ~gaps)
        return np.take_along_axis(np.concatenate([self.known, rows]), sources, axis=0)

    def advance(self, rows: Floats, known: Floats, findings: Findings | None) -> None:
        self.last[:], self.known[:] = rows[-1], known[-1]
        if findings:
            self.counters[:] = findings.measures[:_COUNTERS, :, -1:]

    def rescaled(self, factor: float) -> "Trail":
        """For limits on shifts and offsets that have grown by this factor."""
        counters = np.concatenate([np.ceil(factor * self.counters[:STUCK]), self.counters[STUCK:]])
        return Trail(self.last, self.known, counters)

    def forget(self, inputs: Mask) -> None:
        self.counters[:, inputs] = _FLOORS


@dataclass(slots=True)
class Checks:
    """They stay the same for a block of readings, however that is cut into calls."""

    levels: Regression
    changes: Regression  # from one reading to the next
    bands: Floats  # (4, inputs, 1): a residual beyond these counts toward a shift or an offset
    least_jumps: Floats  # (inputs, 1): that start an offset, in limits
    limits: Floats  # (MEASURES, inputs, 1)
    extremes: Floats  # (2, inputs, 1)

    def run(self, rows: Floats, trail: Trail, place: Place) -> Findings:
        """`place` is the first row's. The others follow it."""
        known = trail.carried(rows)
        gaps = None if known is rows else np.isnan(rows)
        departures = (rows if gaps is None else self.levels.filled(rows, gaps)) - self.levels.centre
        changes = rows - _preceding(rows, trail.last[None])
        if np.count_nonzero(unknown := np.isnan(changes)):
            changes = self.changes.filled(changes, unknown)
        if place is not Place.NEXT:
            changes[0] = 0
        residuals = self.levels.unexplained(departures).T
        jumps = self.changes.unexplained(changes).T
        is_still = (known == _preceding(known, trail.known)).T
        if np.count_nonzero(is_still):
            # Rain, sunlight and switches rest at one end of their range for any length of time.
            is_still &= (self.extremes[0] != known.T) & (self.extremes[1] != known.T)

        measures = np.empty((MEASURES, *residuals.shape))
        np.abs(residuals, out=measures[RESIDUAL])
        np.abs(departures.T, out=measures[DEPARTURE])
        np.abs(jumps, out=measures[JUMP])
        rises = np.concatenate([_SIDES * residuals > self.bands, is_still[None]])
        terms = np.where(rises, _RISES, _FALLS)
        if gaps is not None:
            terms *= ~gaps.T
        lows, highs = _FLOORS, _CEILINGS * self.limits[:_COUNTERS]
        if np.count_nonzero(measures[JUMP] > LOWEST_START * self.limits[JUMP]):
            lows, highs = self._after_jumps(jumps, changes.T, rises, highs)
        if place is Place.ASIDE:
            measures[:_COUNTERS] = trail.counters
        else:
            measures[:_COUNTERS] = clamped_sums(trail.counters, terms, lows, highs)
        scores = measures[:_SCORED] / self.limits[:_SCORED]
        if gaps is not None:
            scores[:, gaps.T] = 0
        return self._blame(scores, known, measures)

    def surprise(self, residuals: Floats, counters: Floats) -> Floats:
        """(inputs, rows), to choose the culprit among inputs that alarm together.

        A fault upsets the residuals of the inputs that follow its own, though by less. An offset
        or a stuck value is the input's own.
        """
        surprise = np.abs(residuals) / self.levels.deviations[:, None]
        surprise[(counters[OFFSET] > LOWEST_START * self.limits[OFFSET]).any(axis=0)] *= 2
        surprise[counters[STUCK] > self.limits[STUCK]] = np.inf
        return surprise

    def is_stuck(self, trail: Trail) -> Mask:
        return (trail.counters[STUCK] > self.limits[STUCK])[:, 0]

    def is_offset(self, trail: Trail) -> Mask:
        return trail.counters[OFFSET, :, 0].max(axis=0) > self.limits[OFFSET, :, 0].max(axis=0)

    def drop_faded_offsets(self, trail: Trail) -> None:
        counts = trail.counters[OFFSET]
        counts[counts < LOWEST_START * self.limits[OFFSET]] = -np.inf

    def _after_jumps(
        self, jumps: Floats, changes: Floats, rises: Mask, ceilings: Floats
    ) -> tuple[Floats, Floats]:
        """Each reading's bounds on the counters, by which a jump starts a count or ends it."""
        jumps, changes = (_SIDES * (each / self.limits[JUMP]) for each in (jumps, changes))
        lows, highs = _FLOORS + np.zeros(rises.shape), ceilings + np.zeros(rises.shape)
        # Unless the input itself made half of the jump, that is another input's.
        starts = rises[:STUCK] & (jumps > self.least_jumps) & (changes > jumps / 2)
        counts = np.floor(np.minimum(jumps[OFFSET], ALARM_SCORE) * self.limits[OFFSET]) + 0.5
        np.copyto(lows[OFFSET], counts, where=starts[OFFSET])
        np.copyto(highs[:STUCK], lows[:STUCK], where=(jumps < -_JUMP_BACK) & ~rises[:STUCK])
        return lows, highs

    def _blame(self, scores: Floats, known: Floats, measures: Floats) -> Findings:
        by_input = np.maximum.reduce(scores)
        highest = np.maximum.reduce(by_input)
        if not np.count_nonzero(alarms := by_input > ALARM_SCORE):
            return Findings(highest, by_input.argmax(axis=0), known, measures)
        surprise = self.surprise(measures[RESIDUAL], measures[:_COUNTERS])
        culprits = np.where(alarms, ALARM_SCORE + surprise, by_input).argmax(axis=0)
        outliers = int(np.count_nonzero(scores[RESIDUAL].max(axis=0) > ALARM_SCORE))
        return Findings(highest, culprits, known, measures, alarms, outliers)


def _preceding(rows: Floats, before: Floats) -> Floats:
    return before if len(rows) == 1 else np.concatenate([before, rows[:-1]])


def clamped_sums(start: Floats, terms: Floats, lows: Floats, highs: Floats) -> Floats:
    """Each `total = clip(total + term, low, high)` along the last axis.

    Less the plain running sum, a total that meets only its lows is a running maximum. The terms
    are multiples of a half, so the result is exact however a stream is cut.
    """
    if terms.shape[-1] == 1:
        return np.minimum(np.maximum(start + terms, lows), highs)
    sums = terms.cumsum(axis=-1)
    totals = sums + np.maximum(start, np.maximum.accumulate(lows - sums, axis=-1))
    # Few counters meet their highs, and those are counted again in turn.
    for at in map(tuple, np.argwhere((totals > highs).any(axis=-1))):
        total, counted = start[at].item(), []
        parts = (each[at].tolist() for each in np.broadcast_arrays(terms, lows, highs))
        for term, low, high in zip(*parts, strict=True):
            counted.append(total := min(max(total + term, low), high))
        totals[at] = counted
    return totals
