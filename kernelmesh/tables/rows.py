"""Streaming a file or a pipe against a schema, in constant memory."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.columns import are_serial_dates
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID, Kind, Schema
from kernelmesh.schema.values import Column, as_numbers, show_all
from kernelmesh.tables.block import Block, SkippedRow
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
    with open_table(source, (*schema.names, schema.target) if labels else schema.names) as table:
        notes = _check_names(table, table.header, encoder, labels) if table.header else []
        is_checked, is_first, noted_categories = bool(table.header), True, False
        for block in table.blocks(chunk_rows):
            if table.header:
                encoded, columns = _encode_columns(table, block, encoder, labels)
            else:
                encoded, columns = _encode_records(table, block, encoder, labels)
            # A script may print JSON of its own, such as a greeting, before its first sample.
            if not is_checked and (len(encoded.rows) or (block.lines and not table.lines.is_live)):
                notes += _check_names(table, block.names, encoder, labels)
                is_checked = True
            if is_first:
                notes += _serial_dates(columns, encoder)
            if encoded.unknown_categories and not noted_categories:
                notes.append(
                    f"{table.lines.name} has categories that the model file does not list, "
                    "which will count as missing"
                )
                noted_categories = True
            if not labels:
                # Predictions are matched to their rows by position, so every row must have one.
                block.faults.extend(SkippedRow(at, "the row is empty") for at in block.empty_lines)
            yield Chunk(*_add_faults(encoded, block), table.lines.progress, notes)
            notes, is_first = [], False
        if is_first:
            raise InputError(f"{table.lines.name} has a header and no rows")


def _encode_columns(
    table: Table, block: Block, encoder: Encoder, labels: bool
) -> tuple[Encoded, dict[str, Column]]:
    schema, keys = encoder.schema, encoder.match(block.names, labels)
    spelled = {SAMPLE_ID, *(each.name for each in schema.inputs if each.kind == Kind.CATEGORY)}
    spelled |= {schema.target} if schema.classes else set()
    columns = table.columns(block, [*keys.values()], {keys[name] for name in spelled & keys.keys()})
    return encoder.columns(columns, labels), columns


def _encode_records(
    table: Table, block: Block, encoder: Encoder, labels: bool
) -> tuple[Encoded, dict[str, Column]]:
    """Each JSON record has its own keys, in its own letter case."""
    keys = [key for key in block.names if encoder.match([key], labels)]
    columns = table.columns(block, keys, as_text=set(keys))
    records = [
        {key: cell for key, column in columns.items() if (cell := column[row]) is not None}
        for row in range(len(block.lines))
    ]
    return encoder.records(records, labels), columns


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


def _serial_dates(columns: Mapping[str, Column], encoder: Encoder) -> list[str]:
    keys = encoder.match(columns)
    return [
        f"{each.name!r} is read as times on 1 January 1970; if it holds a spreadsheet's serial "
        "numbers, format them as dates"
        for each in encoder.schema.inputs
        if each.kind == Kind.TIME and each.name in keys
        if (numbers := as_numbers(columns[keys[each.name]])) is not None
        if are_serial_dates("time", numbers)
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
