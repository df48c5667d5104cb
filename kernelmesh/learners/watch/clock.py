"""Tells from their times which of a site's readings follow one another."""

import math
from dataclasses import dataclass
from enum import Enum, auto

# In steps: a longer silence is a gap, and a reading that is older than this is not merely late.
_LONGEST_PAUSE, _LATEST = 8, 256
_SHORTEST_GAP_S, _SEASON_S, _HOUR_S = 60, 14 * 86_400, 3600
# Readings that come faster are likely a recording, whose times say nothing of its days.
_SHORTEST_STEP_S = 0.5
# The step is a mean over so many readings, in which an outage counts as at most so many steps.
_STEP_MEMORY, _MOST_STEPS_COUNTED = 256, 64


class Place(Enum):
    NEXT = auto()
    AFTER_GAP = auto()
    AFTER_SEASON = auto()  # a gap in which the weather may have changed for good
    ASIDE = auto()  # late, repeated, or at a time that is not yet believed


@dataclass(slots=True)
class Clock:
    newest_s: float | None = None
    step_s: float = 0.0  # the mean time between readings, or 0 if unknown
    steps: int = 0  # that the mean is of
    stray_s: float = math.inf  # the time of a reading far from the newest, if one has come since

    @property
    def hour(self) -> float:
        """In readings. Those that come less often, or at unknown times, count as hourly."""
        return max(1.0, _HOUR_S / self.step_s) if self.step_s >= _SHORTEST_STEP_S else 1.0

    def place(self, time_s: float, is_repeat: bool) -> Place:
        """A time of NaN is the next. So is the newest again, as from a coarse clock.

        But not if the reading `is_repeat`, with the same values as the last.
        """
        if math.isnan(time_s):
            return Place.NEXT
        if self.newest_s is None:
            self.newest_s = time_s
            return Place.NEXT
        ahead, step, place = time_s - self.newest_s, self.step_s, Place.NEXT
        if -_LATEST * step <= ahead < 0 or (not ahead and is_repeat):
            return Place.ASIDE
        if ahead < 0 or (step and ahead > max(_LONGEST_PAUSE * step, _SHORTEST_GAP_S)):
            # One such time may be wrong. A later one after it shows an outage, or a new clock.
            if time_s <= self.stray_s:
                self.stray_s = time_s
                return Place.ASIDE
            is_season = ahead > max(_SEASON_S, _MOST_STEPS_COUNTED * step)
            place = Place.AFTER_SEASON if is_season else Place.AFTER_GAP
        if ahead >= 0:
            self.steps = min(self.steps + 1, _STEP_MEMORY)
            counted = min(ahead, _MOST_STEPS_COUNTED * step) if step else ahead
            self.step_s += (counted - step) / self.steps
        self.newest_s, self.stray_s = time_s, math.inf
        return place
