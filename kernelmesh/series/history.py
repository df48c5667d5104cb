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
# The hour that summer time repeats is waited out, or each past day would be an hour off. Shorter
# steps than this keep no whole days, and cannot spare the hour.
_REPEATED_S, _SHORTEST_DAILY_STEP_S = 3600, 60


class Window(NamedTuple):
    """Each part is (columns, steps), newest step first. It is never changed, so it is shared."""

    targets: Floats
    inputs: Floats

    def at(self, age: int) -> list[float]:
        """One value for each column, with the targets first."""
        return [
            value
            for part in self
            for value in (part[:, age].tolist() if age < part.shape[1] else [math.nan] * len(part))
        ]

    def moved(self, steps: int, values: Sequence[float], age: int = 0) -> "Window":
        """As it stands this many steps later, or stood earlier, with `values` at an age."""
        parts = []
        for part in self:
            moved = np.empty(part.shape)
            if steps > 0:
                moved[:, :steps], moved[:, steps:] = np.nan, part[:, :-steps]
            elif steps < 0:
                moved[:, steps:], moved[:, :steps] = np.nan, part[:, -steps:]
            else:
                moved[:] = part
            if age < part.shape[1]:
                moved[:, age] = values[: len(part)]
            values = values[len(part) :]
            parts.append(moved)
        return Window(*parts)


class Placement(NamedTuple):
    origin: Window  # that ends with the reading. A stray is taken to follow the newest step.
    completed: Window | None = None  # that ends at a step which can now serve as a label
    step: int = 0  # its number at the site, from 1; or 0 for a late reading or a stray


@dataclass(slots=True)
class Strays:
    steps: int  # in a row
    middle_s: float  # this and the rest are of the last of those steps
    total: float = 0.0
    count: int = 0


@dataclass(slots=True)
class History:
    window: Window
    counts: list[int]  # per column: the readings in the newest step
    newest_s: float | None = None  # the middle of the newest step, on the site's clock
    last_s: float = 0.0  # when its last reading was taken
    step: int = 0  # the number of the newest
    strays: Strays | None = None
    # As it stood before the clock changed, and for how many more steps the clock may change back.
    former: "tuple[History, int] | None" = None

    @classmethod
    def empty(cls, targets: tuple[int, int], inputs: tuple[int, int]) -> "History":
        """From the shapes of its window's parts."""
        window = Window(np.full(targets, np.nan), np.full(inputs, np.nan))
        return cls(window, [0] * (targets[0] + inputs[0]))

    def copy(self) -> "History":
        return replace(self, strays=self.strays and replace(self.strays))

    def with_inputs(self, places: list[int]) -> "History":
        """`places` are those of the new inputs among the old, or -1 for one that was not there."""
        targets, inputs = self.window
        counts = [*self.counts[len(targets) :], 0]
        return replace(
            self,
            window=Window(targets, np.vstack([inputs, np.full(inputs.shape[1], np.nan)])[places]),
            counts=self.counts[: len(targets)] + [counts[at] for at in places],
            former=self.former and (self.former[0].with_inputs(places), self.former[1]),
        )

    def add(self, time_s: float, reading: Sequence[float], step_s: float) -> Placement:
        """Take one value per column. A time of NaN is one step after the newest."""
        if math.isnan(time_s):
            time_s = (self.newest_s or 0.0) + step_s
        self._return_to_former_clock(time_s)
        if self.newest_s is None:
            return self._advance(1, time_s, time_s, reading)
        gap_s = time_s - self.newest_s
        ahead = round(gap_s / step_s)
        middle_s = self.newest_s + ahead * step_s
        depth = self.window.targets.shape[1]
        held = self.window.targets.item(0, -ahead) if -depth < ahead < 0 else math.nan
        # Just behind the newest step, readings merely overtook each other. NaN compares as false.
        is_taken = ahead < -1 and abs(held - reading[0]) > 0
        if -depth < ahead <= _LONGEST_PLAUSIBLE_GAP_STEPS and not is_taken:
            self.strays = None
            if ahead < 0:
                return self._fill(-ahead, reading)
            return self._advance(ahead, middle_s, time_s, reading)
        is_repeated_hour = -_REPEATED_S < gap_s < 0 and step_s >= _SHORTEST_DAILY_STEP_S
        if is_repeated_hour or not self._is_believed(middle_s, reading[0], held, step_s):
            return Placement(self.window.moved(1, reading))
        self.strays, is_outage = None, 0 < gap_s < _LONGEST_OUTAGE_S
        if not is_outage or ahead >= depth:
            before = self.former[0] if self.former else self.copy()
            self.former = before, _LONGEST_PLAUSIBLE_GAP_STEPS
        if is_outage:
            return self._advance(ahead, middle_s, time_s, reading)
        # The clock was set. The history runs on, with a step for each stray.
        return self._advance(_STRAYS_TO_BELIEVE, time_s, time_s, reading)

    def _return_to_former_clock(self, time_s: float) -> None:
        """If the reading follows the history as it was, more closely than as it is."""
        if self.former and self.newest_s is not None:
            former = self.former[0]
            if 0 < time_s - (former.newest_s or 0.0) < abs(time_s - self.newest_s):
                for name in self.__slots__:
                    setattr(self, name, getattr(former, name))

    def _is_believed(self, middle_s: float, value: float, held: float, step_s: float) -> bool:
        """Count a stray, whose step has the value `held`."""
        strays = self.strays or Strays(0, middle_s)
        steps = round((middle_s - strays.middle_s) / step_s)
        if steps or not self.strays:
            follows = 0 < steps <= _LONGEST_PLAUSIBLE_GAP_STEPS
            strays = self.strays = Strays(follows * strays.steps + 1, middle_s)
        strays.total, strays.count = strays.total + value, strays.count + 1
        if math.isclose(strays.total / strays.count, held):
            self.strays = None  # the readings that made the step's mean have been sent again
        return strays.steps >= _STRAYS_TO_BELIEVE

    def _advance(
        self, steps: int, middle_s: float, time_s: float, reading: Sequence[float]
    ) -> Placement:
        before, counts = self.window, [int(value == value) for value in reading]
        if not steps:
            is_repeat, means = time_s == self.last_s, before.at(0)
            for column, (value, count) in enumerate(zip(reading, self.counts, strict=True)):
                if math.isnan(value) or (count and is_repeat):
                    counts[column] = count
                else:
                    mean = means[column] if count else value
                    means[column], counts[column] = mean + (value - mean) / (count + 1), count + 1
            reading = means
        elif self.former:
            former, steps_left = self.former
            self.former = (former, steps_left - 1) if steps_left else None
        self.window, self.counts = before.moved(steps, reading), counts
        self.newest_s, self.last_s, self.step = middle_s, time_s, self.step + steps
        return Placement(self.window, before if steps else None, self.step)

    def _fill(self, age: int, reading: Sequence[float]) -> Placement:
        """A late reading only fills gaps, so one that is sent twice changes nothing."""
        held = self.window.at(age)
        filled = _without_gaps(held, reading)
        self.window = self.window.moved(0, filled, age)
        origin = self.window.moved(-age, _without_gaps(reading, filled))
        return Placement(origin, origin if math.isnan(held[0]) else None)


def _without_gaps(values: Sequence[float], others: Sequence[float]) -> list[float]:
    return [
        other if math.isnan(value) else value for value, other in zip(values, others, strict=True)
    ]
