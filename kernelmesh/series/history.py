"""One site's recent readings, resampled to a step.

A step holds the mean of the readings nearest to it, or NaN. Steps are counted back from the newest,
and are centred on the site's own first reading, so that jitter does not move a reading between two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats

# A reading is a stray if its time is far ahead, older than all history, or already taken by another
# value. One stray is a bad time. This many in a row, each later than the last, are a changed clock.
_STRAYS_TO_BELIEVE = 3
_LONGEST_PLAUSIBLE_GAP_STEPS = 256
# A longer gap is a clock being set, as after starting in 1970, and not an outage.
_LONGEST_OUTAGE_S = 2 * 365 * 86_400


class Placement(NamedTuple):
    age: int  # of the reading's step; -1 for a stray, which is taken to follow the newest
    completed_age: int | None = None  # of a step that can now serve as a label


@dataclass(slots=True)
class History:
    tracks: list[Floats]  # one per column, newest step first; the first is the longest
    counts: list[int]  # per column: the readings in the newest step
    newest_s: float | None = None  # the middle of the newest step, on the site's clock
    last_s: float = 0.0  # when its last reading was taken
    strays: int = 0
    stray_s: float = 0.0

    @classmethod
    def empty(cls, depths: Sequence[int]) -> "History":
        return cls([np.full(depth, np.nan) for depth in depths], [0] * len(depths))

    def copy(self) -> "History":
        return replace(self, tracks=[each.copy() for each in self.tracks], counts=[*self.counts])

    def add(self, time_s: float, reading: Sequence[float], step_s: float) -> Placement:
        """Take one value per column. A time of NaN is one step after the newest."""
        if math.isnan(time_s):
            time_s = (self.newest_s or 0.0) + step_s
        if self.newest_s is None:
            return self._advance(1, time_s, time_s, reading)
        ahead = round((time_s - self.newest_s) / step_s)
        step_middle_s = self.newest_s + ahead * step_s
        if not self._is_stray(ahead, reading):
            self.strays = 0
            if ahead < 0:
                return self._fill(-ahead, reading)
            return self._advance(ahead, step_middle_s, time_s, reading)
        if self._count_stray(time_s, step_s) < _STRAYS_TO_BELIEVE:
            return Placement(-1)
        self.strays = 0
        if 0 < time_s - self.newest_s < _LONGEST_OUTAGE_S:
            return self._advance(ahead, step_middle_s, time_s, reading)
        # The clock was set. The history runs on, with a step for each stray.
        return self._advance(_STRAYS_TO_BELIEVE, time_s, time_s, reading)

    def windows(self, age: int, reading: Sequence[float] = ()) -> list[Floats]:
        """A copy of each track as it stood at a step, with a late or stray `reading` put first."""
        if age == 0:
            return [track.copy() for track in self.tracks]
        windows = [_as_at(track, age) for track in self.tracks]
        for window, value in zip(windows, reading, strict=False):
            if not math.isnan(value):
                window[0] = value
        return windows

    def _is_stray(self, ahead: int, reading: Sequence[float]) -> bool:
        if not -len(self.tracks[0]) < ahead <= _LONGEST_PLAUSIBLE_GAP_STEPS:
            return True
        # Just behind the newest step, readings merely overtook each other. NaN compares as false.
        return ahead < -1 and abs(self.tracks[0].item(-ahead) - reading[0]) > 0

    def _count_stray(self, time_s: float, step_s: float) -> int:
        steps = round((time_s - self.stray_s) / step_s)
        if self.strays and steps == 0:
            return self.strays
        follows = 0 < steps <= _LONGEST_PLAUSIBLE_GAP_STEPS
        self.strays, self.stray_s = self.strays + 1 if follows else 1, time_s
        return self.strays

    def _advance(
        self, steps: int, middle_s: float, time_s: float, reading: Sequence[float]
    ) -> Placement:
        if steps:
            for track in self.tracks:
                track[steps:] = track[:-steps]
                track[:steps] = np.nan
            self.counts = [0] * len(self.tracks)
        is_repeat = time_s == self.last_s
        self.newest_s, self.last_s = middle_s, time_s
        for column, (track, value) in enumerate(zip(self.tracks, reading, strict=True)):
            count = self.counts[column]
            if not (math.isnan(value) or (count and is_repeat)):
                track[0] = track[0] + (value - track[0]) / (count + 1) if count else value
                self.counts[column] += 1
        return Placement(0, steps or None)

    def _fill(self, age: int, reading: Sequence[float]) -> Placement:
        """A late reading only fills gaps, so one that is sent twice changes nothing."""
        was_empty = math.isnan(self.tracks[0][age])
        for track, value in zip(self.tracks, reading, strict=True):
            if age < len(track) and math.isnan(track[age]):
                track[age] = value
        return Placement(age, age if was_empty else None)


def _as_at(track: Floats, age: int) -> Floats:
    window = np.empty(len(track))
    if age < 0:
        window[:-age], window[-age:] = np.nan, track[:age]
    else:
        window[:-age], window[-age:] = track[age:], np.nan
    return window
