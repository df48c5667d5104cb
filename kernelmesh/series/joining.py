"""Joins labels to readings by time, when the two come apart and in either order.

Time is cut into periods of one step. A label is for the period that its time falls in, and is
paired with the mean of its site's readings in that period, once those are complete.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_OPEN_PERIODS
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Kind, Schema
from kernelmesh.series.sites import SiteTable


class Pair(NamedTuple):
    inputs: Floats
    label: float
    corrects: "Pair | None" = None  # that was handed over for the same period before


@dataclass(slots=True)
class Period:
    means: Floats  # (inputs,) of its readings; for a category or a time, the first one
    counts: Floats
    label: float | None = None
    paired: Pair | None = None  # the last that was handed over

    @property
    def inputs(self) -> Floats:
        return np.where(self.counts > 0, self.means, np.nan)

    @property
    def is_waiting(self) -> bool:
        return self.label is not None and not (self.paired and self.paired.label == self.label)


@dataclass(slots=True)
class Cadence:
    """When a site last sent a reading, and so when it should send the next."""

    last_s: float = -math.inf
    spacing_s: float = math.inf
    period: int | None = None  # that the last reading was in


@dataclass
class JoinState:
    periods: dict[tuple[str, int], Period] = field(default_factory=dict)  # the oldest first
    cadences: dict[str, Cadence] = field(default_factory=dict)


class TimeJoin:
    """Each call returns the pairs of inputs and label that it completes."""

    def __init__(self, schema: Schema, state: JoinState | None = None) -> None:
        state = state or JoinState()
        self.expired = 0  # labels that gave way before they were paired
        self._step_s = schema.step_s
        self._is_number = np.array([each.kind == Kind.NUMBER for each in schema.inputs])
        self._periods = state.periods
        self._cadences = SiteTable(Cadence, state.cadences)

    @property
    def state(self) -> JoinState:
        return JoinState(self._periods, self._cadences.states)

    def add_reading(self, site: str, time_s: float, inputs: Floats) -> list[Pair]:
        number, cadence = self._number(time_s), self._cadences.touch(site)
        period, earlier = self._period(site, number), cadence.period
        if time_s != cadence.last_s or not period.counts.any():
            is_taken = ~np.isnan(inputs) & (self._is_number | (period.counts == 0))
            period.counts += is_taken
            change = (inputs - period.means) / np.maximum(period.counts, 1)
            period.means += np.where(is_taken, change, 0.0)
        if 0 < cadence.last_s - time_s < self._step_s:
            return self._pair(site, number)  # it was overtaken, and says nothing of the next
        if gap := abs(time_s - cadence.last_s):
            # It grows only by steps, so that one outage does not pass for a slower sensor.
            cadence.spacing_s = min(gap, 2 * cadence.spacing_s)
        cadence.last_s, cadence.period = time_s, number
        left_behind = [] if earlier is None or earlier == number else self._pair(site, earlier)
        return left_behind + self._pair(site, number)

    def add_label(self, site: str, time_s: float, label: float) -> list[Pair]:
        """A label that is sent again changes nothing. A different one is a correction."""
        number = self._number(time_s)
        self._period(site, number).label = label
        return self._pair(site, number)

    def means(self, site: str, time_s: float) -> Floats:
        """Of the readings so far in a time's period, with NaN for an input that has had none."""
        return self._period(site, self._number(time_s)).inputs

    def _number(self, time_s: float) -> int:
        return math.floor(time_s / self._step_s)

    def _period(self, site: str, number: int) -> Period:
        if (site, number) not in self._periods:
            self._periods[site, number] = Period(*np.zeros((2, len(self._is_number))))
            if len(self._periods) > MAX_OPEN_PERIODS:
                oldest = self._periods.pop(next(iter(self._periods)))
                self.expired += oldest.is_waiting
        return self._periods[site, number]

    def _pair(self, site: str, number: int) -> list[Pair]:
        period = self._periods.get((site, number))
        if (
            period is None
            or period.label is None
            or not (period.is_waiting and period.counts.any())
        ):
            return []
        cadence = self._cadences.peek(site)
        next_s = cadence.last_s + min(cadence.spacing_s, self._step_s)
        if cadence.period == number == self._number(next_s):
            return []  # more of its readings are to come
        earlier, inputs = period.paired, period.inputs
        period.paired = Pair(inputs, period.label)
        return [Pair(inputs, period.label, earlier)]


def join_table(schema: Schema, batch: Batch) -> Batch:
    """Give each row that has only labels the mean of its period's readings.

    Its time becomes the period's end, when that is known. With no readings it loses its label.
    """
    if batch.times is None or not schema.step_s:
        raise InputError("the labels have rows of their own; give the time each covers with --step")
    is_predictor = np.isin(schema.names, schema.predictors)
    is_measured = is_predictor & (np.array(schema.names) != schema.time)
    is_label = np.count_nonzero(~np.isnan(batch.inputs[:, is_measured]), axis=1) == 0
    times = np.where(is_label, (batch.times // schema.step_s + 1) * schema.step_s, batch.times)
    join, sites, inputs = TimeJoin(schema), batch.row_sites(), batch.inputs.copy()
    for row in np.argsort(times).tolist():
        if is_label[row]:
            inputs[row, is_predictor] = join.means(sites[row], batch.times.item(row))[is_predictor]
        else:
            join.add_reading(sites[row], times.item(row), inputs[row])
    is_lone = np.isnan(inputs[:, is_measured]).all(axis=1)
    inputs[is_lone] = np.nan
    labels = np.where(is_lone, np.nan, batch.labels)
    if np.isnan(labels).all():
        raise InputError(f"no value of {schema.target!r} falls in the same step as any reading")
    return replace(batch, inputs=inputs, labels=labels, times=times)
