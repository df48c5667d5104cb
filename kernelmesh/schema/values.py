"""Reading single values: numbers, missing values, categories and classes.

A reader returns NaN for a missing value. For a bad one it raises ValueError, with words that
finish the sentence "'x' is 'abc', which ...".
"""

import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.times import parse_time, time_from_number, utc_offset

Column = Sequence[object] | NDArray[Any]

# Features are single precision, and drivers report a fault as the largest float.
LARGEST = float(np.finfo(np.float32).max)
_MISSING_WORDS = frozenset(
    {"", "null", "none", "nil", "undefined", "unknown", "unavailable", "missing", "\\n"}
    | {"nan", "nat", "na", "n/a", "n.a.", "<na>"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
)
# What a display shows for no reading: ---, --.-, ? or ####.
_NO_READING = re.compile(r"[-–—.:?#]+")
_CONTAINERS = (list, tuple, dict, np.ndarray)
# Much else turns into a float, and yet is no reading or fails to match a code, as a Decimal may.
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})
_BOOLEANS = {"true": 1.0, "false": 0.0}
_SWITCHES = ((1.0, 0.0), (1.0, -1.0), ("on", "off"), ("yes", "no"), ("y", "n"), ("t", "f"))
_TYPOGRAPHY = str.maketrans("−－＋．", "--+.")
_SHOWN_CHARACTERS = 40


class UnlistedError(ValueError):
    """A well-formed value that is not among the model's categories or classes."""


def fold(text: str) -> str:
    """The form in which names and words are compared."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def show(value: object) -> str:
    """Quote a user's value on one short line."""
    text = reprlib.repr(value) if isinstance(value, list | dict) else str(value)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return repr(text)


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def show_all(values: Iterable[object], most: int = 12) -> str:
    listed = list(values)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(show, listed[:most])) + rest


def as_number(value: object) -> float | None:
    """The number that a value spells, or None."""
    if isinstance(value, str):
        if "_" in value:  # float() would read the name 1_2 as twelve
            return None
        value = value if value.isascii() else value.translate(_TYPOGRAPHY)
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        return None


def as_numbers(column: Column) -> Floats | None:
    """A new array, if every cell is plainly a number or missing. Faster than cell by cell."""
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "fiub":
        return column.astype(np.float64)
    kinds = set(map(type, column))
    texts: Any = column
    if kinds <= {float, int, type(None)}:
        with suppress(OverflowError):
            return np.array(column, np.float64)
    elif kinds == {str} and "_" not in "".join(texts):
        with suppress(ValueError):
            return np.array(texts, np.float64)
        with suppress(ValueError):
            blanks = {text for text in set(texts) if _is_blank(text.strip().lower())}
            return np.array(["nan" if text in blanks else text for text in texts], np.float64)
    return None


def as_seconds(column: Column) -> Floats | None:
    """Seconds since 1970, if the column is of numpy's times. Faster than cell by cell."""
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind == "M":
        return (column.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return None


def _seconds(key: float | str | None) -> float:
    if isinstance(key, str):
        return parse_time(key)
    return math.nan if key is None else time_from_number(key)


def _is_blank(word: str) -> bool:
    return word in _MISSING_WORDS or bool(_NO_READING.fullmatch(word))


def spell(value: object) -> str:
    """Write a category, class or id as its sender would. Protobuf turns 7 into 7.0."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def check_position(latitude: float, longitude: float) -> tuple[float, float]:
    if not (abs(latitude) <= 90 and abs(longitude) <= 360):
        raise InputError(
            f"{latitude:g},{longitude:g} is not a position: latitude goes from -90 to 90, "
            "and longitude from -360 to 360"
        )
    return latitude, longitude


class Values:
    """Reads values under one list of missing-value codes."""

    def __init__(self, missing_codes: Sequence[str] = ()) -> None:
        self._words = set(map(fold, missing_codes))
        numbers = (as_number(code.replace(",", ".")) for code in missing_codes)
        self.codes = frozenset(number for number in numbers if number is not None)

    def key(self, value: object) -> float | str | None:
        """What all spellings of a value have in common, or None if it is missing."""
        if isinstance(value, _CONTAINERS):
            raise ValueError("is not a single value")
        number = None if isinstance(value, np.datetime64) else as_number(value)
        if number is not None:
            return number if abs(number) < LARGEST and number not in self.codes else None
        word = fold(str(value))
        return None if word in self._words or _is_blank(word) else word

    def number(self, value: object) -> float:
        if (
            (type(value) is float or type(value) is int)
            and -LARGEST < value < LARGEST
            and value not in self.codes
        ):
            return float(value)
        key = self.key(value)
        if not isinstance(key, str):
            return math.nan if key is None else key
        if key in _BOOLEANS:
            return _BOOLEANS[key]
        raise ValueError("is not a number")

    def are_sound(self, numbers: Sequence[Any]) -> bool:
        """Whether `number` would leave them all as they are. A vast int raises OverflowError."""
        return (
            _PLAIN_NUMBERS.issuperset(map(type, numbers))
            and math.hypot(*numbers) < LARGEST
            and (not self.codes or self.codes.isdisjoint(numbers))
        )

    def time(self, value: object) -> float:
        return _seconds(self._word_key(value))

    def instant(self, value: object) -> float:
        """As `time`, but in UTC where the value gives its zone."""
        key = self._word_key(value)
        return _seconds(key) - (utc_offset(key) if isinstance(key, str) else 0.0)

    def blank_missing(self, numbers: Floats, coded: bool | NDArray[np.bool_] = True) -> Floats:
        """Do for an array what `number` does, copying it only to change it.

        Missing-value codes apply where `coded` is true, as an index is not a reading.
        """
        missing = np.abs(numbers) >= LARGEST
        for code in self.codes:
            missing |= (numbers == code) & coded
        return np.where(missing, np.nan, numbers) if np.count_nonzero(missing) else numbers

    def _word_key(self, value: object) -> float | str | None:
        """As `key`, but true and false are words, and not the first seconds of 1970."""
        return self.key(spell(value) if isinstance(value, bool | np.bool_) else value)


class Choices:
    """Finds a value among categories or classes, however it is spelled."""

    def __init__(self, listed: Sequence[str], values: Values, noun: str) -> None:
        self._values = values
        self._exact = {text: float(index) for index, text in enumerate(listed)}
        self._refusal = f"is not one of the {noun} {show_all(listed)}"
        keyed = ((values.key(text), index) for text, index in self._exact.items())
        self._by_key = {key: index for key, index in keyed if key is not None}
        self._add_booleans()

    def _add_booleans(self) -> None:
        """Let true and false stand for the two sides of a switch, and 1 and 0 for them."""
        listed = dict(self._by_key)
        for word, number in _BOOLEANS.items():
            if word in listed:
                self._by_key.setdefault(number, listed[word])
        for switch in _SWITCHES:
            if listed.keys() <= set(switch):
                for word, side in zip(_BOOLEANS, switch, strict=True):
                    if side in listed:
                        self._by_key[word] = listed[side]

    def index(self, value: object) -> float:
        if isinstance(value, bool | np.bool_):
            value = spell(value)
        if isinstance(value, str) and value in self._exact:
            return self._exact[value]
        key = self._values.key(value)
        if key is None:
            return math.nan
        if key not in self._by_key:
            raise UnlistedError(self._refusal)
        return self._by_key[key]
