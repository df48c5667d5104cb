"""JSON as sensors write it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelmesh.errors import InputError

_SCALARS = frozenset({float, int, bool, str, type(None), np.float64})
MAX_DEPTH = 32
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
    """Name nested values by their path, as in `fields.co2`."""

    def walk(part: Mapping[str, object], prefix: str, depth: int) -> Iterator[tuple[str, object]]:
        for key, value in part.items():
            name = prefix + str(key).strip()
            if type(value) not in _SCALARS and isinstance(value, Mapping) and depth < MAX_DEPTH:
                yield from walk(value, name + ".", depth + 1)
            else:
                yield name, value

    return walk(record, "", 1)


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
