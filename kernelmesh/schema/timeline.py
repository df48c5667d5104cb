"""Putting rows in the order in which they happened."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.columns import Contents, are_epochs, judge
from kernelmesh.schema.schema import Kind
from kernelmesh.schema.times import DAY_SECONDS, parse_time
from kernelmesh.schema.values import Column, Values, fold, show, show_all

_YEAR_S = 366 * DAY_SECONDS
_IN_A_FRACTION = re.compile(r":\d\d[.,]\d*1970")  # of a second, in a time of day with no date


def read_timeline(columns: Mapping[str, Column], values: Values) -> Floats:
    """Each row's time in seconds, or NaN. A date's column and a clock's add up."""
    times = sum(_read_column(name, column, values) for name, column in columns.items())
    assert isinstance(times, np.ndarray)
    known = times[~np.isnan(times)]
    are_numbers = all(Contents.of(column, values).is_numeric() for column in columns.values())
    if not are_numbers and np.all(abs(known) <= 2 * DAY_SECONDS) and np.any(np.diff(known) < 0):
        raise InputError(
            f"{show_all(columns)} has times of day and no dates; name both, as in --time date,clock"
        )
    # A clock that has not been set counts from 1970, and so lies decades before all other times.
    is_early, is_recent = abs(known) < _YEAR_S, known > 29 * _YEAR_S
    if is_recent.any() and np.all(is_early | is_recent):
        return np.where(abs(times) < _YEAR_S, np.nan, times)
    return times


def unset_clock(column: Column) -> str | None:
    """The first cell that spells a time in 1970, from when a clock counts until it is set."""
    for cell in () if isinstance(column, np.ndarray) else column:
        if isinstance(cell, str) and "1970" in cell:
            with suppress(ValueError):
                if abs(parse_time(fold(cell))) < _YEAR_S and not _IN_A_FRACTION.search(cell):
                    return cell
    return None


def find_times(columns: Mapping[str, Column], values: Values) -> list[str]:
    """The column of times that varies most, with the column of clocks if it has only dates."""
    found = {
        name: _read_column(name, column, values)
        for name, column in columns.items()
        if judge(name, Contents.of(column, values), values) == Kind.TIME
    }
    clocks = [name for name, times in found.items() if not np.any(abs(times) > 2 * DAY_SECONDS)]
    dates = [name for name in found if name not in clocks]
    if not dates:
        return clocks[:1]
    finest = max(dates, key=lambda name: len(np.unique(found[name])))
    return [finest] if np.any(found[finest] % DAY_SECONDS > 0) else [finest, *clocks[:1]]


def _read_column(name: str, column: Column, values: Values) -> Floats:
    contents = Contents.of(column, values)
    if contents.spells_times(values) or (len(contents.numbers) and are_epochs(contents.numbers)):
        read = values.instant
    elif contents.is_numeric():
        read = values.number
    else:
        example = f", such as {show(next(iter(contents.words)))}" if contents.words else ""
        raise InputError(f"--time needs times or numbers, and {name!r} has other values{example}")
    seconds = {}
    for cell in set(column):
        try:
            seconds[cell] = read(cell)
        except ValueError:
            seconds[cell] = math.nan
    return np.array([seconds.get(cell, math.nan) for cell in column])
