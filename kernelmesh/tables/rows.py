"""Streaming a file or a pipe against a schema, in constant memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID, Kind, Schema
from kernelmesh.schema.values import as_number, show_all
from kernelmesh.tables.block import Block, SkippedRow
from kernelmesh.tables.header import no_such_columns
from kernelmesh.tables.reading import DEFAULT_READING, Dialect
from kernelmesh.tables.table import Table, open_table


@dataclass(frozen=True, slots=True)
class Chunk:
    encoded: Encoded  # its row numbers index `lines`
    lines: list[int]  # where each row starts in the file, rejected ones too
    progress: float | None  # from 0 to 1; None for a pipe
    notes: list[str]  # warnings, each given once in a stream
    # The same rows against a revised schema, which later chunks then have too.
    encoded_for: Callable[[Schema], Encoded]


def read_rows(
    source: Path | BinaryIO,
    schema: Schema,
    dialect: Dialect = DEFAULT_READING,
    *,
    labels: bool = True,
    chunk_rows: int = 1000,
    note_lacking: bool = True,
) -> Iterator[Chunk]:
    """Yield up to `chunk_rows` rows at a time, and from a pipe whatever has arrived.

    Empty lines are not rows. With `labels` false the target is not read.
    """
    dialect = replace(dialect, missing=(*schema.missing_codes, *dialect.missing))
    encoder = Encoder(replace(schema, missing_codes=dialect.missing))

    def encoded_for(block: Block, encoded: Encoded, its_schema: Schema, wanted: Schema) -> Encoded:
        nonlocal encoder, schema
        if wanted == its_schema:
            return encoded
        encoder, schema = Encoder(replace(wanted, missing_codes=dialect.missing)), wanted
        return _add_faults(_encode(table, block, encoder, labels), block)[0]

    target = schema.target if labels or schema.horizons else ""
    expected = [*schema.names, target] if target else schema.names
    with open_table(source, expected, dialect, chunk_rows) as table:
        table.pivot_if_long(target)
        notes = _check_names(table, table.header, encoder, labels) if table.header else []
        is_checked, is_first, noted = bool(table.header), True, set[str]()
        for block in table.blocks:
            encoded = _encode(table, block, encoder, labels)
            # A script may print JSON of its own, such as a greeting, before its first sample.
            if not is_checked and (len(encoded.rows) or (block.lines and not table.lines.is_live)):
                notes += _check_names(table, block.names, encoder, labels)
                is_checked = True
            notes = notes if note_lacking else []
            latest = (*table.lines.notes, *_notes(encoded, table.lines.name))
            notes += [note for note in latest if note not in noted]
            noted.update(notes)
            if not labels:
                # Predictions are matched to their rows by position, so every row must have one.
                block.faults.extend(SkippedRow(at, "the row is empty") for at in block.empty_lines)
            encoded, lines = _add_faults(encoded, block)
            again = partial(encoded_for, block, encoded, schema)
            yield Chunk(encoded, lines, table.lines.progress, notes, again)
            notes, is_first = [], False
        if is_first:
            raise InputError(f"{table.lines.name} has a header and no rows")


def _encode(table: Table, block: Block, encoder: Encoder, labels: bool) -> Encoded:
    schema = encoder.schema
    if table.header:
        names = {key: name for name, key in encoder.match(block.names, labels).items()}
    else:  # Each JSON record has its own keys, in its own letter case.
        names = {key: name for key in block.names for name in encoder.match([key], labels)}
    listed = {each.name: each.categories for each in schema.inputs} | {
        schema.target: schema.classes
    }
    worded = {n for n, texts in listed.items() if any(as_number(each) is None for each in texts)}
    worded |= {SAMPLE_ID, schema.site}
    timed = {schema.time, *(each.name for each in schema.inputs if each.kind == Kind.TIME)}
    columns = table.columns(
        block,
        [*names],
        as_text=[key for key, name in names.items() if listed.get(name) or not table.header],
        verbatim=[key for key, name in names.items() if name in worded],
        times=[key for key, name in names.items() if name in timed],
    )
    if table.header:
        return encoder.columns(columns, labels)
    records = [
        {key: cell for key, column in columns.items() if (cell := column[row]) is not None}
        for row in range(len(block.lines))
    ]
    return encoder.records(records, labels)


def _notes(encoded: Encoded, file: str) -> Iterator[str]:
    if encoded.unknown_categories:
        yield f"{file} has categories that the model file does not list; they count as missing"
    # A logger's word for no reading comes again and again, and noise does not.
    reasons = [rejection.reason for rejection in encoded.rejections if rejection.field]
    if len(set(reasons)) < len(reasons):
        yield "if a cell that is refused stands for no reading, name it with --missing"


def _check_names(table: Table, names: Sequence[str], encoder: Encoder, labels: bool) -> list[str]:
    schema, file = encoder.schema, table.lines.name
    found = encoder.match(names)
    if not encoder.make_a_sample(encoder.match(names, labels)):
        raise no_such_columns(file, schema.names or [schema.target], names)
    has_labels = any(name in found for name in schema.targets)
    has_readings = any(name in found for name in schema.predictors if name != schema.time)
    if labels and has_labels and not has_readings and not schema.horizons:
        return []  # labels that come late
    notes = []
    # Another target is a label, unless its history is what is forecast from.
    needed = schema.names if schema.horizons else schema.predictors
    if lacking := [name for name in needed if name not in found]:
        notes.append(f"{file} lacks {show_all(lacking)}, which will count as missing")
    if labels and schema.target and not has_labels:
        notes.append(f"{file} lacks the target {schema.target!r}, so its rows are not learned")
    return notes


def _add_faults(encoded: Encoded, block: Block) -> tuple[Encoded, list[int]]:
    """Number the rows again, with the malformed ones among them."""
    if not block.faults:
        return encoded, block.lines
    lines = block.lines + [fault.line for fault in block.faults]
    # A pivoted block's lines are in time order, and its faults belong to no row.
    order = np.argsort(lines) if block.lines == sorted(block.lines) else np.arange(len(lines))
    places = np.argsort(order).tolist()
    rejections = [each._replace(row=places[each.row]) for each in encoded.rejections]
    rejections += [
        Rejection(row, "", fault.reason)
        for row, fault in zip(places[len(block.lines) :], block.faults, strict=True)
    ]
    rows = np.array(places, np.int64)[encoded.rows]
    return encoded._replace(rows=rows, rejections=sorted(rejections)), [lines[at] for at in order]
