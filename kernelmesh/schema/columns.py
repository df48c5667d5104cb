"""Telling from a column's values what kind of thing it holds."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.limits import MAX_CATEGORIES
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.schema import Kind
from kernelmesh.schema.times import DAY_SECONDS, time_from_number
from kernelmesh.schema.values import Column, Values, as_numbers, fold, show

_ID_NAME = re.compile(r"(.*[ _.-])?(id|index|idx|row|seq|serial)|no\.?|nr\.?|#|unnamed: \d+")
_TIME_NAME = re.compile(
    r"(?<!life)(?<!up)(?<!run)time|(?<!up)dat(e|um)|epoch|stamp|unix|zeit"
    r"|\b(t|ts|dt|day|utc|when|created|updated|changed)\b|\wed at$"
)
_COUNTER_NAME = re.compile(r"(up|run|life) ?time|count|total|energy|\bk?wh\b|ticks|pulses")
_CALENDAR_NAME = re.compile(r"minute|hour|day|week|month|year")
_WITH_UNIT = re.compile(r"[^\w\s]{0,2} ?[-+]?\d+([.,]\d+)?( ?[^\d\s]{0,6}\d?| \S*/\S+)")
# What a spreadsheet that expects decimal commas makes of 21.5 and of 1.25: 21. Mai and Jan 25.
_PART_OF_A_DATE = re.compile(r"\d\d(\. |-)[^\W\d]{3,4}\.?|[^\W\d]{3,4}\.?[ -]\d\d")
# From 1990 to 2100. Other numbers rise too, but seldom within this range.
_EPOCH_SECONDS = (6.3e8, 4.1e9)
# From 1982 to 2064, in days since 1900.
_SERIAL_DATES = (30_000, 60_000)
_NINES = re.compile(r"-?99+(\.9+)?|-[1-9]00+")
_REGISTER_LIMITS = frozenset({-127, -128, -32767, -32768, 32767, 65535, 2**31 - 1, 2**32 - 1})
_WORDS_TRIED_AS_TIMES = 200
# Fewer could be readings that happen to fall so.
_FEWEST_COUNTS, _FEWEST_RISES = 10, 19


@dataclass(frozen=True, slots=True)
class Contents:
    """A column's cells, other than the missing ones."""

    numbers: Floats  # in order
    words: Counter[str]  # folded

    @classmethod
    def of(cls, column: Column, values: Values) -> "Contents":
        if (numbers := as_numbers(column)) is not None:
            numbers = values.blank_missing(numbers)
            return cls(numbers[~np.isnan(numbers)], Counter())
        key_of = {cell: values.key(cell) for cell in set(column)}
        keys = [key_of[cell] for cell in column]
        return cls(
            np.array([key for key in keys if isinstance(key, float)]),
            Counter(key for key in keys if isinstance(key, str)),
        )

    def __len__(self) -> int:
        return len(self.numbers) + self.words.total()

    def is_numeric(self) -> bool:
        """Numbers with some bad cells, and not codes such as 1, 2, 3 and X."""
        if self.words.total() <= max(0.05 * len(self), len(self.numbers) > 2):
            return len(self.numbers) > 0
        distinct = np.unique(self.numbers)
        are_readings = len(distinct) > 10 or bool(np.any(distinct % 1))
        return are_readings and len(self.numbers) >= 0.2 * len(self)

    def spells_times(self, values: Values) -> bool:
        return _share_of_times(self.words, values) * self.words.total() > len(self) / 2

    def has_numbers_as_dates(self, values: Values) -> bool:
        """Whether small numbers stand among dates, and are too few to pass for the column."""
        if len(np.unique(self.numbers)) < 3 or self.numbers.max() > 1e4 or self.is_numeric():
            return False
        parts = [word for word in self.words if _PART_OF_A_DATE.fullmatch(word)]
        return len(parts) > max(10, len(self.words) / 2) or self.spells_times(values)

    def has_units(self) -> bool:
        """Readings such as 21.5 °C. A few such as 2b, or as 1 low and 2 high, are categories."""
        matches = [word for word in self.words if has_unit(word)]
        units = {word.partition(" ")[2] for word in matches}
        most_categories = 10 if "" in units else len(units)
        return len(matches) > max(most_categories, len(self.words) / 2)


@dataclass(frozen=True, slots=True)
class Unusable:
    """Why a column is not an input. Finishes the sentence "'x' is left out: ..."."""

    reason: str


COUNTER = Unusable("it numbers the rows, or only counts up")
NUMBERS_AS_DATES = Unusable(
    "a spreadsheet seems to have turned its numbers into dates; use the file as it was before"
)
MAYBE_TIMES = Unusable("it only counts up; if it holds times, give their --time-format")


def judge(name: str, contents: Contents, values: Values) -> Kind | Unusable:
    if not contents:
        return Unusable("it has no values")
    if not is_named_time(name) and contents.has_numbers_as_dates(values):
        return NUMBERS_AS_DATES
    if contents.spells_times(values):
        return Kind.TIME
    if contents.is_numeric():
        return _judge_numbers(fold(name), contents.numbers)
    distinct = len(contents.words) + len(np.unique(contents.numbers))
    example = show(next(iter(contents.words)))
    if contents.has_units():
        return Unusable(f"its numbers have units, as in {example}; make them plain numbers")
    if distinct > max(4, 0.6 * len(contents)):
        advice = "; if they are times, give their --time-format" if is_named_time(name) else ""
        return Unusable(f"it holds names or free text, such as {example}{advice}")
    if distinct > MAX_CATEGORIES:
        return Unusable(f"it has {distinct:,} categories, and the limit is {MAX_CATEGORIES}")
    return Kind.CATEGORY


def are_serial_dates(name: str, numbers: Floats) -> bool:
    low, high = _SERIAL_DATES
    are_within = np.any(numbers > low) and not np.any((numbers <= low) | (numbers >= high))
    return is_named_time(name) and bool(are_within)


def has_unit(word: str) -> bool:
    return bool(_WITH_UNIT.fullmatch(word))


def is_named_time(name: str) -> bool:
    return bool(_TIME_NAME.search(fold_name(name)))


def suspect_codes(numbers: Floats) -> list[float]:
    """Extreme values that look like a logger's way to say that it had no reading."""
    suspects = []
    for value in sorted({float(numbers.min()), float(numbers.max())}):
        if value in _REGISTER_LIMITS or _NINES.fullmatch(f"{value:.10g}"):
            others = np.unique(numbers[numbers != value])
            if len(others) > 1 and np.abs(others - value).min() > 20 * np.median(np.diff(others)):
                suspects.append(value)
    return suspects


def _share_of_times(words: Counter[str], values: Values) -> float:
    tried = list(islice(words, _WORDS_TRIED_AS_TIMES))
    times = 0
    for word in tried:
        try:
            values.time(word)
        except ValueError:
            continue
        times += words[word]
    return times / max(1, sum(words[word] for word in tried))


def _judge_numbers(name: str, numbers: Floats) -> Kind | Unusable:
    if is_named_time(name) and are_epochs(numbers):
        return Kind.TIME
    if are_serial_dates(name, numbers) and _is_ordered(numbers):
        return Unusable(
            "it may hold a spreadsheet's serial dates; if so, add --time-format COL=serial"
        )
    # In a short sample, the hour of the day counts up just as a row number does.
    comes_round = _CALENDAR_NAME.search(name) and numbers.max() <= 60
    if not comes_round and is_counter(numbers, bool(_ID_NAME.fullmatch(name))):
        return MAYBE_TIMES if is_named_time(name) or are_epochs(numbers) else COUNTER
    return Kind.NUMBER


def ticks_like_a_clock(name: str, numbers: Floats) -> bool:
    """Epoch counts that keep one step. A meter's total rises too, but unevenly."""
    if len(numbers) < 2 or not are_epochs(numbers) or not _is_ordered(numbers):
        return False
    if _ID_NAME.fullmatch(fold(name)) or _COUNTER_NAME.search(fold_name(name)):
        return False
    try:
        seconds = np.array([time_from_number(each) for each in np.unique(numbers)[:1000].tolist()])
    except ValueError:
        return False
    step, count = Counter(np.round(np.diff(seconds)).tolist()).most_common(1)[0]
    return step <= DAY_SECONDS and count >= (len(seconds) - 1) / 2


def are_epochs(numbers: Floats) -> bool:
    low, high = _EPOCH_SECONDS
    try:
        # Not the extremes, as a clock may read 1970 until it is set.
        ends = np.quantile(numbers[:: 1 + len(numbers) // 1000], (0.1, 0.9), method="nearest")
        return all(low < time_from_number(end) < high for end in ends.tolist())
    except ValueError:
        return False


def _is_ordered(numbers: Floats) -> bool:
    """Nearly always rising, or nearly always falling. Clocks get set, and logs get joined."""
    steps = np.sign(np.diff(numbers))
    return bool(abs(steps.sum()) > 0.8 * np.count_nonzero(steps))


def is_counter(numbers: Floats, is_named_id: bool = False) -> bool:
    """Whether a column counts rows, time or use, and so never returns to a value once learned."""
    if len(numbers) < (2 if is_named_id else _FEWEST_COUNTS):
        return False
    is_whole, steps = not np.any(numbers % 1), np.diff(numbers)
    # In any order, as a shuffled file's row numbers are.
    gaps = np.diff(np.sort(numbers))
    if is_whole and gaps.all() and (is_named_id or np.mean(gaps == 1) >= 0.9):
        return True
    if np.count_nonzero(steps > 0) < _FEWEST_RISES:
        return False
    if (median := np.median(numbers)) > _EPOCH_SECONDS[0]:  # a clock, which may be set back
        return bool(np.mean(numbers[len(numbers) // 2 :] > median) > 0.9)
    return is_whole and not np.any(steps < 0)
