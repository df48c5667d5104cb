"""Putting rows in the order in which they happened."""

import math
from collections.abc import Mapping

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.columns import Contents, are_serial_dates, judge
from kernelmesh.schema.schema import Kind
from kernelmesh.schema.times import DAY_SECONDS, from_serial_date
from kernelmesh.schema.values import Column, Values, show, show_all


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
    return times


def _read_column(name: str, column: Column, values: Values) -> Floats:
    contents = Contents.of(column, values)
    # As it is named for the purpose, numbers need not be in order to count as times.
    if judge("time", contents, values) == Kind.TIME:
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
    times = np.array([seconds.get(cell, math.nan) for cell in column])
    return from_serial_date(times) if are_serial_dates(name, contents.numbers) else times
