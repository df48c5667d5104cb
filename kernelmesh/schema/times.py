"""Dates and times, as seconds since 1970 on the sensor's own wall clock.

An input's time zone is dropped, as what matters to a sensor is the hour where it stands. To put
readings in order, `utc_offset` takes the zone into account.
"""

import re
from contextlib import suppress
from datetime import date, datetime

DAY_SECONDS = 86_400
_EPOCH = datetime(1970, 1, 1)
_FIRST_DAY = _EPOCH.toordinal()
# The year 5138 in seconds, and 1973 in milliseconds.
_LARGEST_EPOCH = 1e11
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_ZONE = r"(?: ?(?:z|utc|gmt|[a-z]{1,3}[sd]?t))?(?: ?[+-]\d\d(?::?\d\d)?)?"
_CLOCK = re.compile(
    r"(?:^|(?<=\d)t|,? (?:at |- )?|_)(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"|\.(?P<dotted_minute>\d\d)\.(?P<dotted_second>\d\d)|(?= ?[ap]\.?m))"
    rf"(?: ?(?P<half>[ap])(?:\.?m\.?)?)?{_ZONE}(?P<year> \d{{4}})?$"
)
# What most loggers write. The library reads it several times as fast as the patterns below do.
_ISO = re.compile(r"(\d{4}-\d\d-\d\d[t ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)(?:z|[+-]\d\d:\d\d)?")
_ISO_HOUR = re.compile(r"\d{4}-\d\d-\d\d[t ]\d\d")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[t_ -]?(\d\d):?(\d\d)(?::?(\d\d))?z?)?")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
# Day and month in either order.
YEAR_LAST = re.compile(r"(\d\d?)([-/])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_DOTTED = re.compile(r"(\d\d?)\. ?(\d\d?)\. ?(\d{4}|\d\d)")
_DAY_NAMED = re.compile(r"(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?([a-z]+)\.?,?[-/ ]?(\d{4}|\d\d)")
_NAMED_DAY = re.compile(r"([a-z]+)\.?[-/ ](\d\d?)(?:st|nd|rd|th)?,?[-/ ](\d{4})")
_OFFSET = re.compile(r"[:.]\d+ ?(?:[a-z]+ ?){0,2}([+-])(\d\d):?(\d\d)?(?: \d{4})?$")
_ZONE_NAME = re.compile(r"([a-z]+)(?: \d{4})?$")
# Names that come in pairs, for winter and summer. Any other has one offset all through a file.
_ZONE_HOURS = (
    {"bst": 1, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
    | {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
    | {"aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
)
_NOT_A_TIME = "is not a time such as 2026-03-14 09:26:53"


def time_from_number(count: float) -> float:
    """Read seconds, milliseconds, microseconds or nanoseconds by their size, or 20260314."""
    # As counts, these would fall in 1970, in 1976 or after the year 2590.
    if any(19700101 * size <= count < 21000000 * size for size in (1, 1e4, 1e6)):
        with suppress(ValueError):
            return parse_time(f"{count:.0f}")
    return count_to_seconds(count)


def count_to_seconds(count: float) -> float:
    for unit in (1.0, 1e3, 1e6, 1e9):
        if abs(count) < _LARGEST_EPOCH * unit:
            return count / unit
    raise ValueError(_NOT_A_TIME)


def parse_time(text: str) -> float:
    """Read lower-case text. A date alone is its midnight, and a clock alone is on day 0."""
    if len(text) > 64:
        raise ValueError(_NOT_A_TIME)
    if iso := _ISO.fullmatch(text):
        with suppress(ValueError):  # such as a leap second
            return (datetime.fromisoformat(iso[1]) - _EPOCH).total_seconds()
    text += ":00" * bool(_ISO_HOUR.fullmatch(text))
    if compact := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*compact.groups("00"))
    text = _WEEKDAY.sub("", text)
    clock = _CLOCK.search(text)
    if clock is None:
        return _midnight(text)
    day = text[: clock.start()] + (clock["year"] or "")
    if not day and clock["dotted_minute"] and not _could_be_dotted_clock(clock):
        return _midnight(text)
    return (_midnight(day) if day else 0.0) + _seconds_into_day(clock)


def utc_offset(text: str) -> float:
    """How many seconds a time that `parse_time` reads is ahead of UTC, or 0 if it does not say."""
    if ":" in text and (offset := _OFFSET.search(text)):
        sign, hours, minutes = offset.groups("0")
        return int(sign + "1") * (3600.0 * int(hours) + 60 * int(minutes))
    name = _ZONE_NAME.search(text)
    return 3600.0 * _ZONE_HOURS.get(name[1], 0) if name else 0.0


def _could_be_dotted_clock(clock: re.Match[str]) -> bool:
    """18.00.00 is a clock and 31.12.24 a date. 10.03.24 is either, so only a column can tell."""
    first, second = int(clock["hour"]), int(clock["dotted_minute"])
    if 1 <= first < 24 and 1 <= second <= 12:
        raise ValueError("could be a date or a time of day; write 2026-03-14 or 09:26:53")
    return first < 24


def _seconds_into_day(clock: re.Match[str]) -> float:
    hour = int(clock["hour"])
    minute = int(clock["minute"] or clock["dotted_minute"] or 0)
    second = float((clock["second"] or clock["dotted_second"] or "0").replace(",", "."))
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    seconds = hour * 3600 + minute * 60 + second
    if minute > 59 or second >= 61 or seconds > DAY_SECONDS:
        raise ValueError(_NOT_A_TIME)
    return seconds


def _midnight(text: str) -> float:
    month: str | int
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day = match.groups()
    elif match := YEAR_LAST.fullmatch(text):
        day, _, month, year = match.groups()
        if int(month) > 12:
            day, month = month, day
        elif int(day) <= 12 and int(day) != int(month):
            raise ValueError("could have the day or the month first; write year-month-day")
    elif match := _DOTTED.fullmatch(text):
        day, month, year = match.groups()
    elif match := _DAY_NAMED.fullmatch(text):
        day, month, year = match[1], _MONTHS.get(match[2], 0), match[3]
    elif match := _NAMED_DAY.fullmatch(text):
        day, month, year = match[2], _MONTHS.get(match[1], 0), match[3]
    else:
        raise ValueError(_NOT_A_TIME)
    try:
        days = date(full_year(year), int(month), int(day)).toordinal() - _FIRST_DAY
    except ValueError:
        raise ValueError(_NOT_A_TIME) from None
    return float(days * DAY_SECONDS)


def full_year(digits: str) -> int:
    """Two digits are read as POSIX reads them: 69 is 1969, and 68 is 2068."""
    year = int(digits)
    return year if len(digits) > 2 else year + (1900 if year >= 69 else 2000)
