"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator
from typing import Any

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_INPUTS
from kernelmesh.model.values import spell
from kernelmesh.tables.block import NOT_UTF8, Block, SkippedRow
from kernelmesh.tables.lines import UNDECODABLE, Lines

# Leaves room for keys that are not inputs.
MAX_COLUMNS = 2 * MAX_INPUTS


def read_block(lines: Lines, rows: int) -> Block | None:
    first = lines.taken + 1
    texts = lines.take(rows)
    if not texts:
        return None
    records, numbers, faults = [], [], []
    for number, text in enumerate(texts, first):
        if text.strip():
            try:
                records.append(_parse(text))
                numbers.append(number)
            except ValueError as error:
                faults.append(SkippedRow(number, str(error)))
    names = list(dict.fromkeys(name for record in records for name in record))
    check_width(len(names), lines.name)
    return Block(names, numbers, faults, lambda at: [record.get(names[at]) for record in records])


def check_width(columns: int, file: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{file} has {columns:,} columns; a model takes {MAX_INPUTS:,} inputs")


def _parse(text: str) -> dict[str, object]:
    if UNDECODABLE in text:
        raise ValueError(NOT_UTF8)
    try:
        # The standard library also reads the NaN and Infinity that Python scripts print.
        record = json.loads(text)
        if "\\u" in text:
            json.dumps(record, ensure_ascii=False).encode()  # refuses half a surrogate pair
        if isinstance(record, dict):
            return dict(_flatten(record, ""))
    except json.JSONDecodeError as error:
        raise ValueError(f"the row is not JSON: {error.msg}, column {error.colno}") from None
    except UnicodeError:
        raise ValueError(NOT_UTF8) from None
    except (ValueError, RecursionError):
        raise ValueError("the row is nested too deeply, or holds too long a number") from None
    raise ValueError("the row is not a JSON object")


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    """Name nested values by their path, as in `fields.co2`."""
    for key, value in record.items():
        name = prefix + key.strip()
        if isinstance(value, dict):
            yield from _flatten(value, name + ".")
        elif value is None:
            yield name, ""
        else:
            yield name, spell(value) if isinstance(value, bool | list) else value
