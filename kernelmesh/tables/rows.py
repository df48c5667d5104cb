"""Streaming a file or a pipe against a schema, in constant memory."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.model.columns import are_serial_dates
from kernelmesh.model.encoding import Encoded, Encoder, Rejection
from kernelmesh.model.schema import SAMPLE_ID, Kind, Schema
from kernelmesh.model.values import Column, as_numbers, show_all
from kernelmesh.tables.block import Block
from kernelmesh.tables.header import no_such_columns
from kernelmesh.tables.table import Table, open_table


@dataclass(frozen=True, slots=True)
class Chunk:
    encoded: Encoded  # its row numbers index `lines`
    lines: list[int]  # where each row starts in the file, rejected ones too
    progress: float | None  # from 0 to 1; None for a pipe
    notes: list[str] = field(default_factory=list)  # warnings, each given once in a stream


def read_rows(
    source: Path | BinaryIO, schema: Schema, *, labels: bool = True, chunk_rows: int = 1000
) -> Iterator[Chunk]:
    """Yield up to `chunk_rows` rows at a time, and from a pipe whatever has arrived.

    Empty lines are not rows. With `labels` false the target is not read.
    """
    encoder = Encoder(schema)
    expected = (*schema.names, schema.target)
    numeric = {each.name for each in schema.inputs if each.kind != Kind.CATEGORY}
    numeric |= set() if schema.classes else {schema.target}
    with open_table(source, expected if labels else schema.names) as table:
        notes = None if table.header is None else _check_names(table, table.header, encoder, labels)
        is_empty = True
        for block in table.blocks(chunk_rows):
            keys = encoder.match(block.names)
            if not labels:
                keys.pop(schema.target, None)
            if notes is None and block.lines and (keys or not table.lines.is_live):
                notes = _check_names(table, block.names, encoder, labels)
            # A JSON record is read key by key, as one that lacks every input is refused.
            as_text = {k for name, k in keys.items() if name not in numeric or not table.header}
            columns = table.columns(block, list(keys.values()), as_text)
            if table.header:
                encoded = encoder.columns(columns, labels)
            else:
                encoded = encoder.records(_records(columns, len(block.lines)), labels)
            if is_empty and notes is not None:
                notes += _serial_dates(columns, keys, schema)
            encoded, lines = _add_faults(encoded, block)
            yield Chunk(encoded, lines, table.lines.progress, notes or [])
            notes, is_empty = (None if notes is None else []), False
        if is_empty:
            raise InputError(f"{table.lines.name} has a header and no rows")


def _check_names(table: Table, names: Sequence[str], encoder: Encoder, labels: bool) -> list[str]:
    schema, file = encoder.schema, table.lines.name
    found = encoder.match(names)
    lacking = [name for name in schema.names if name not in found]
    if len(lacking) == len(schema.names):
        if labels and schema.target in found and SAMPLE_ID in found:
            return []  # labels that come late
        raise no_such_columns(file, schema.names, names)
    notes = []
    if lacking:
        notes.append(f"{file} lacks {show_all(lacking)}, which will count as missing")
    if labels and schema.target not in found:
        notes.append(f"{file} lacks the target {schema.target!r}, so its rows are not learned")
    return notes


def _serial_dates(
    columns: Mapping[str, Column], keys: Mapping[str, str], schema: Schema
) -> list[str]:
    return [
        f"{each.name!r} is read as times on 1 January 1970; if it holds a spreadsheet's serial "
        "numbers, format them as dates"
        for each in schema.inputs
        if each.kind == Kind.TIME and each.name in keys
        if (numbers := as_numbers(columns[keys[each.name]])) is not None
        if are_serial_dates(numbers)
    ]


def _records(columns: Mapping[str, Column], count: int) -> list[dict[str, object]]:
    return [
        {name: cell for name, column in columns.items() if (cell := column[row]) is not None}
        for row in range(count)
    ]


def _add_faults(encoded: Encoded, block: Block) -> tuple[Encoded, list[int]]:
    """Number the rows again, with the malformed ones among them."""
    if not block.faults:
        return encoded, block.lines
    lines = sorted(block.lines + [fault.line for fault in block.faults])
    places = np.searchsorted(lines, block.lines)
    rejections = [each._replace(row=int(places[each.row])) for each in encoded.rejections]
    rejections += [Rejection(bisect_left(lines, line), "", why) for line, why in block.faults]
    return encoded._replace(rows=places[encoded.rows], rejections=sorted(rejections)), lines
