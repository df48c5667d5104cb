"""Times that a cell alone does not show to be times, such as 2026031318 or a serial date."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.columns import are_epochs, are_serial_dates, is_named_time
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.times import count_to_seconds, parse_time
from kernelmesh.schema.values import Column, Values, as_numbers, spell

NAMED_FORMATS = ("epoch", "serial")
_HOURS = "YYYYMMDDHH"
# These have as many digits as an epoch count, and could have the day or the month first.
_LIKE_EPOCHS = ("%y%m%d%H%M", "%d%m%Y%H", "%m%d%Y%H", "%d%m%y%H%M", "%m%d%y%H%M")
_FEWEST_TO_DOUBT = 8  # distinct values; fewer could be counts that fit by chance
_YEAR_1970, _FIRST_SERIAL_DAY = datetime(1970, 1, 1), datetime(1899, 12, 30)
_DAY_OF_A_CLOCK_ALONE = date(1900, 1, 1)  # as strptime gives it


class TimeFormats:
    """A column's format is told, or else settled by its first rows."""

    def __init__(self, told: Sequence[tuple[str, str]], values: Values) -> None:
        self._told = {fold_name(name): form for name, form in told}
        self._values = values
        self._of_column: dict[str, str | None] = {}

    def format_of(self, name: str, column: Column, is_time: bool) -> str | None:
        """None if the column is read as it stands. `is_time` if it is known to hold times."""
        if name not in self._of_column:
            if told := self._told.get(fold_name(name)):
                self._of_column[name] = told
            elif (numbers := as_numbers(column)) is None:
                self._of_column[name] = None
            elif len(numbers := numbers[~np.isnan(self._values.blank_missing(numbers))]):
                self._of_column[name] = _settle(name, numbers, is_time)
        return self._of_column.get(name)

    def rewrite(self, cells: Sequence[object], form: str) -> list[object]:
        times = {
            cell: _as_iso(spell(cell), form)
            for cell in set(cells)
            if self._values.key(cell) is not None
        }
        return [times.get(cell, cell) for cell in cells]


def _settle(name: str, numbers: Floats, is_time: bool) -> str | None:
    if is_time and are_serial_dates(name, numbers):
        raise InputError(
            f"{name!r} could hold a spreadsheet's serial dates or seconds; add "
            f'--time-format "{name}=serial" or --time-format "{name}=epoch"'
        )
    is_time = is_time or is_named_time(name)
    if is_time and len(numbers) >= _FEWEST_TO_DOUBT and all(map(_is_rounded, numbers.tolist())):
        raise InputError(
            f"a spreadsheet has rounded the times in {name!r}, as in {numbers[0]:.5E}; use the "
            "file from before it was saved"
        )
    # As epoch counts these would be in 2033 to 2036, and one in a hundred would spell an hour.
    distinct = np.unique(numbers[(numbers >= 1970010100) & (numbers < 2100000000)])
    hours = [number for number in distinct.tolist() if _spells(number, _HOURS)]
    if len(hours) >= (1 if is_time else 3) and np.isin(numbers, hours).mean() >= 0.9:
        return _HOURS
    if is_time and are_epochs(numbers) and len(distinct := np.unique(numbers)) >= _FEWEST_TO_DOUBT:
        for form in _LIKE_EPOCHS:
            if all(_spells(number, form) for number in distinct.tolist()):
                raise InputError(
                    f"{name!r} could hold epoch counts or the digits of dates; add "
                    f'--time-format "{name}=epoch", or else as in --time-format "{name}={form}"'
                )
    return None


def _is_rounded(number: float) -> bool:
    """Excel saves a number of twelve digits or more with six: 202603131800 as 2.02603E+11."""
    return number >= 1e11 and float(f"{number:.5e}") == number


def _spells(number: float, form: str) -> bool:
    digits = spell(number).zfill(len(_HOURS))
    with suppress(ValueError):
        moment = _read(digits, form)
        return form == _HOURS or (moment.strftime(form) == digits and 1990 < moment.year < 2100)
    return False


def _as_iso(text: str, form: str) -> str:
    try:
        moment = _read(text, form)
    except (ValueError, OverflowError):
        return f"{text} (not {form})"  # which no reader takes for a time in another form
    is_clock = moment.date() == _DAY_OF_A_CLOCK_ALONE
    return moment.time().isoformat() if is_clock else moment.isoformat()


def _read(text: str, form: str) -> datetime:
    if form == _HOURS:  # whose hours may run from 1 to 24
        return _YEAR_1970 + timedelta(seconds=parse_time(f"{text}00"))
    if form not in NAMED_FORMATS:
        return datetime.strptime(text, form)
    number = float(text.replace(",", "."))
    if form == "serial":
        return _FIRST_SERIAL_DAY + timedelta(seconds=round(number * 86_400))
    return _YEAR_1970 + timedelta(seconds=count_to_seconds(number))
