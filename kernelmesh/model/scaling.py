"""Turns rows of any units into finite columns of about unit size."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import ArrayGroup, Arrays, Floats
from kernelmesh.schema.columns import is_counter
from kernelmesh.schema.schema import Kind, Schema

Mask = NDArray[np.bool_]

CLIP = 8.0
_DAY_S = 86_400
WEEK_S = 7 * _DAY_S
_TURNS_PER_SECOND = 2 * np.pi / np.array([_DAY_S, WEEK_S])
# A value this many times further from the median than the 2% and 98% quantiles is a fault.
_FAULT_REACH = 12.0
_CHASM = 10.0
_FEWEST_LEVELS = 5
MOST_LEVELS, _FEWEST_ROWS_A_LEVEL = 60, 4
_RAREST_END, _MOST_UNEVEN = 0.4, 0.6  # of the mean rows at a level
_FEWEST_ROWS_IN_ORDER, _FEWEST_ROWS_FOR_STEPS = 20, 6


class Spread(NamedTuple):
    """Where a column lies, judged without its missing values and its spikes."""

    mean: float = 0.0
    deviation: float = 1.0
    median: float = 0.0
    absolute_deviation: float = 1.0  # the mean distance from the median

    @classmethod
    def of(cls, column: Floats) -> "Spread":
        values = without_faults(column)
        if not len(values):
            return cls()
        median, deviation = float(np.median(values)), float(values.std())
        if deviation <= 1e-12 * abs(median) + 1e-100:
            # It may yet move, so keep it, on the only scale that there is to go by.
            size = max(abs(median), 1.0)
            return cls(median, size, median, size)
        return cls(float(values.mean()), deviation, median, float(np.abs(values - median).mean()))


@dataclass(frozen=True)
class _ScalingArrays(ArrayGroup):
    PREFIX = "scaling."

    centres: Floats
    gains: Floats


class Scaler:
    """The columns are the numbers, then each category's indicators, then each time's phases."""

    def __init__(self, schema: Schema, centres: Floats, gains: Floats) -> None:
        kinds = np.array([each.kind for each in schema.inputs])
        self.numbers = np.flatnonzero(kinds == Kind.NUMBER)
        self._times = np.flatnonzero(kinds == Kind.TIME)
        self._turns_per_second = np.tile(_TURNS_PER_SECOND, len(self._times))
        sizes = [
            len(each.categories) if each.kind == Kind.CATEGORY else 0 for each in schema.inputs
        ]
        self._sources = np.repeat(np.arange(len(sizes)), sizes)
        self._categories = np.concatenate([np.arange(size) for size in sizes])
        self.width = len(self.numbers) + len(self._sources) + 4 * len(self._times)
        self.is_phase = np.arange(self.width) >= len(self.numbers) + len(self._sources)
        # The input that each column comes from.
        self.inputs = np.concatenate(
            [self.numbers, self._sources, np.tile(self._times.repeat(2), 2)]
        )
        self._only_numbers = len(self.numbers) == len(kinds)
        self.centres = centres
        self.gains = gains

    @classmethod
    def fit(cls, schema: Schema, sample_inputs: Floats, is_ignored: Mask | None = None) -> "Scaler":
        """`is_ignored` marks the inputs that count rows, if the sample cannot show that."""
        scaler = cls(schema, np.zeros(0), np.zeros(0))
        columns = scaler.expand(sample_inputs).T
        numbers = columns[: len(scaler.numbers)]
        spreads = [Spread.of(column) for column in numbers]
        # A row id or a clock only ever leaves the range that was learned, so it gets no weight.
        ignored = np.array([is_counter(column[~np.isnan(column)]) for column in numbers], bool)
        if is_ignored is not None:
            ignored = is_ignored[scaler.numbers]
        gains = np.array([1 / spread.deviation for spread in spreads])
        if ignored.sum() < scaler.width:
            gains[ignored] = 0.0
        # A change of category moves a row as far as a typical change in a number does.
        shares = [Spread.of(column).mean for column in columns[len(numbers) :]]
        indicators, phases = len(scaler._sources), 4 * len(scaler._times)
        return cls(
            schema,
            np.array([*(spread.mean for spread in spreads), *shares[:indicators], *[0.0] * phases]),
            np.array([*gains, *[2**0.5] * (indicators + phases)]),
        )

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Arrays) -> "Scaler":
        fitted = _ScalingArrays.from_arrays(arrays)
        return cls(schema, fitted.centres, fitted.gains)

    @property
    def is_measured(self) -> Mask:
        """The columns that count and are not a time's phases, or those if there is no other."""
        measured = (self.gains > 0) & ~self.is_phase
        return measured if measured.any() else self.gains > 0

    def arrays(self) -> Arrays:
        return _ScalingArrays(self.centres, self.gains).to_arrays()

    def standardise(self, inputs: Floats) -> Floats:
        """Return (rows, width) values within ±CLIP. What is missing lies at the centre, 0."""
        columns = self.unclipped(inputs)
        return np.clip(columns, -CLIP, CLIP, out=columns)

    def unclipped(self, inputs: Floats) -> Floats:
        """As `standardise`, but a value may be of any size, or infinite."""
        with np.errstate(over="ignore"):
            columns = (self.expand(inputs) - self.centres) * self.gains
        columns[np.isnan(columns)] = 0.0
        return columns

    def expand(self, inputs: Floats) -> Floats:
        """The columns in their own units, with NaN where missing. May be `inputs` itself."""
        if self._only_numbers:
            return inputs
        parts = [inputs.take(self.numbers, axis=-1)]
        if len(self._sources):
            indices = inputs.take(self._sources, axis=-1)
            parts.append(np.where(np.isnan(indices), np.nan, indices == self._categories))
        if len(self._times):
            angles = inputs.take(self._times, axis=-1).repeat(2, axis=-1) * self._turns_per_second
            parts += [np.sin(angles), np.cos(angles)]
        return np.concatenate(parts, axis=-1)


def without_faults(column: Floats) -> Floats:
    """The values in order, but for those that are missing, spikes or error codes."""
    values = np.sort(np.clip(column[~np.isnan(column)], -1e100, 1e100))
    if not len(values):
        return values
    values = -_before_chasm(-_before_chasm(values)[::-1])[::-1]
    median = np.median(values)
    tail = max(1, len(values) // 50) if len(values) >= 5 else 0
    reach = max(median - values[tail], values[-1 - tail] - median)
    return values[np.abs(values - median) <= _FAULT_REACH * reach] if reach > 0 else values


def count_levels(column: Floats) -> int:
    """How many values a column takes if it is like an hour or a weekday, and otherwise 0.

    Such a column has few values, all about as common, so the sample shows its whole range.
    """
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    if not 2 < len(counts) <= min(MOST_LEVELS, counts.sum() / _FEWEST_ROWS_A_LEVEL):
        return 0
    has_tails = min(counts[0], counts[-1]) < _RAREST_END * counts.mean()
    return 0 if has_tails or counts.std() > _MOST_UNEVEN * counts.mean() else len(counts)


def _before_chasm(values: Floats) -> Floats:
    """Cut sorted values at a gap that dwarfs the range below it, as before an error code."""
    start, end = len(values) // 4, 3 * len(values) // 4
    gaps = np.diff(values)
    is_varied = np.cumsum(gaps[start:] > 0)[end - start :] > _FEWEST_LEVELS
    is_chasm = is_varied & (gaps[end:] > _CHASM * (values[end:-1] - values[start]))
    return values[: end + is_chasm.argmax() + 1] if is_chasm.any() else values


def wander(columns: Floats) -> Floats:
    """For each column, from 0 to 1: how surely a sample shows only part of its range.

    Rows in time order from a short spell differ more between the spell's fifths than shuffled
    rows do, and such a column will go on to values that the sample does not hold. Among very few
    rows, it shows in each being like the one before.
    """
    rows = len(columns)
    if rows < _FEWEST_ROWS_IN_ORDER:
        if rows < _FEWEST_ROWS_FOR_STEPS:
            return np.zeros(columns.shape[1])
        likeness = 1 - np.square(np.diff(columns, axis=0)).mean(axis=0) / (
            2 * columns.var(axis=0) + 1e-12
        )
        return np.clip((likeness - 0.2) / 0.3, 0, 1) * (np.ptp(columns, axis=0) > 0)
    means = np.array([part.mean(axis=0) for part in np.array_split(columns, 5)])
    share = means.var(axis=0) / (columns.var(axis=0) + 1e-12)
    return np.clip((share - 16 / rows) / 0.12, 0, 1) * min(1, 500 / rows) ** 0.5
