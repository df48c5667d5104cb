"""JSON Lines: one object on each line."""

import json

from kernelmesh.errors import InputError
from kernelmesh.schema.payload import flatten, parse_json
from kernelmesh.schema.values import spell
from kernelmesh.tables.block import NOT_TEXT, Block, SkippedRow, check_width
from kernelmesh.tables.lines import UNDECODABLE, Lines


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
            except InputError as error:
                faults.append(SkippedRow(number, str(error)))
    names = list(dict.fromkeys(name for record in records for name in record))
    check_width(len(names), lines.name)
    return Block(names, numbers, faults, lambda at: [record.get(names[at]) for record in records])


def _parse(text: str) -> dict[str, object]:
    if UNDECODABLE in text:
        raise InputError(NOT_TEXT)
    record = parse_json(text)
    if not isinstance(record, dict):
        raise InputError("the row is not a JSON object")
    if "\\u" in text:
        try:
            json.dumps(record, ensure_ascii=False).encode()
        except UnicodeError:  # half a surrogate pair
            raise InputError(NOT_TEXT) from None
    return {name: _as_cell(value) for name, value in flatten(record)}


def _as_cell(value: object) -> object:
    if value is None:
        return ""
    return spell(value) if type(value) in (bool, list) else value
