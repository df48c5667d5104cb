"""JSON as sensors write it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernelmesh.errors import InputError

_SCALARS = frozenset({float, int, bool, str, type(None), np.float64})
MAX_DEPTH = 32
# In order of preference. `n` and `v` are SenML's, and `value_type` is Sensor.Community's.
_NAME_KEYS = ("name", "n", "value_type", "key", "variable", "parameter", "sensor", "id", "type")
_VALUE_KEYS = ("value", "val", "v", "vs", "vb")
# C and Python print nan and inf. Strings are matched only so that they are passed over.
_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[-+]?\b(?:nan|inf|infinity)\b', re.I | re.S)
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep"


def decode_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        raise InputError("the text is not UTF-8") from None


def parse_json(text: str) -> Any:
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError:
            document = json.loads(_NOT_FINITE.sub(lambda match: match[1] or "NaN", text))
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg} at character {error.pos + 1}") from None
    except ValueError:
        raise InputError("a number in the JSON has thousands of digits") from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(document)
    return document


def is_flat(record: Mapping[str, object]) -> bool:
    """Whether every value is surely a single one. It is quick, and errs toward false."""
    return _SCALARS.issuperset(map(type, record.values()))


def flatten(record: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Name nested values by their path, as in `fields.co2`. Pairs in a list go by their names."""

    def walk(part: Mapping[str, object], prefix: str, depth: int) -> Iterator[tuple[str, object]]:
        for key, value in part.items():
            name = prefix + str(key).strip()
            if type(value) is list:
                value = by_name(value) or value
            if type(value) not in _SCALARS and isinstance(value, Mapping) and depth < MAX_DEPTH:
                yield from walk(value, name + ".", depth + 1)
            else:
                yield name, value

    return walk(record, "", 1)


def by_name(items: Sequence[Any]) -> dict[str, Any] | None:
    """A list of named values as a mapping, since a position shifts when a sensor drops out.

    An item is {"name": "co2", "value": 612}, {"name": "co2", "mean": 612} or ["co2", 612].
    Any other list gives None, as does one that has a name twice.
    """
    named = {}
    for item in items:
        if (pair := _as_pair(item)) is None or pair[0] in named:
            return None
        named[pair[0]] = pair[1]
    return named or None


def _as_pair(item: Any) -> tuple[str, Any] | None:
    if type(item) is list and len(item) == 2 and type(item[0]) is str:
        return item[0].strip(), item[1]
    if not isinstance(item, Mapping):
        return None
    keys = {str(key).lower(): key for key in item}
    value_key = next((keys.pop(key) for key in _VALUE_KEYS if key in keys), None)
    candidates = [keys[key] for key in _NAME_KEYS if key in keys]
    if value_key is not None and len(keys) == 1:
        candidates = [*keys.values()]
    name_key = next((key for key in candidates if type(item[key]) in (str, int)), None)
    if name_key is None:
        return None
    rest = {key: value for key, value in item.items() if key != name_key}
    return str(item[name_key]).strip(), rest if value_key is None else item[value_key]


def _check_depth(document: Any) -> None:
    level = [document] if type(document) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise InputError(_TOO_DEEP)
