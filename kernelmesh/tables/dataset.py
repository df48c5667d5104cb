"""A whole file in memory, with the schema that its contents suggest."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_INPUTS
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.inference import infer_schema, never_varies
from kernelmesh.schema.schema import Schema
from kernelmesh.schema.timeline import read_timeline
from kernelmesh.schema.values import Column, Values, show_all, spell
from kernelmesh.tables.block import Block, SkippedRow, check_width
from kernelmesh.tables.header import find_name, no_such_columns
from kernelmesh.tables.reading import DEFAULT_READING, Reading
from kernelmesh.tables.table import Table, open_table

_BLOCK_ROWS = 4096


@dataclass(frozen=True, slots=True)
class Dataset:
    schema: Schema
    batch: Batch  # the good rows, in file order
    rows: Integers  # where each of them stands among the file's data rows, from 0
    skipped: list[SkippedRow]  # all other rows
    kept: dict[str, list[str]]  # the text of the `keep` columns, aligned with `batch`
    notes: list[str]  # warnings for the user
    left_out: dict[str, str] = field(default_factory=dict)  # columns found unusable, and why

    @property
    def times(self) -> Floats | None:
        """Each row's, in seconds, if a time column was named."""
        return self.batch.times


def load_dataset(
    path: Path,
    target: str,
    reading: Reading = DEFAULT_READING,
    *,
    keep: Sequence[str] = (),
    unlabelled: bool = False,
    on_progress: Callable[[float], object] | None = None,
) -> Dataset:
    """Read CSV or JSON Lines. Columns named in `keep` are not inputs.

    A row with no label is skipped, unless `unlabelled` keeps it with the label NaN.
    """
    with open_table(path, [target]) as table:
        store = _Store(table, target, reading, keep)
        for block in table.blocks(_BLOCK_ROWS):
            store.add(block)
            if on_progress:
                on_progress(table.lines.progress or 0.0)
    columns, kept, timing, target = store.finish()
    inference = infer_schema(columns, target, missing=reading.missing, task=reading.task)
    times = read_timeline(timing, Values(reading.missing)) if timing else None
    batch, rows, refused = _encode(columns, inference.schema, times, unlabelled)
    skipped = sorted(store.faults + [SkippedRow(store.lines[row], why) for row, why in refused])
    labels = batch.labels[~np.isnan(batch.labels)]
    if not len(labels):
        raise _no_rows(path.name, skipped)
    if np.ptp(labels) == 0:
        label, classes = labels[0], inference.schema.classes
        raise never_varies(target, classes[int(label)] if classes else label)
    kept = {name: [cells[row] for row in rows.tolist()] for name, cells in kept.items()}
    left_out = store.unnamed | inference.left_out
    notes = _left_out_notes(left_out) + inference.notes
    batch = replace(batch, times=None if times is None else times[rows])
    return Dataset(inference.schema, batch, store.places()[rows], skipped, kept, notes, left_out)


class _Store:
    """Gathers blocks into whole columns."""

    def __init__(self, table: Table, target: str, reading: Reading, keep: Sequence[str]) -> None:
        self._table, self._target, self._keep = table, target, keep
        self._ignore, self._time = reading.ignore, reading.time
        self._names = dict.fromkeys(table.header or ())
        self._parts: defaultdict[str, list[tuple[int, Column]]] = defaultdict(list)
        self.unnamed: dict[str, str] = {}
        self.lines: list[int] = []
        self.faults: list[SkippedRow] = []
        self._empty_lines: list[int] = []
        if table.header:
            self._check_names()
            spare = {"", *self._find([target, *self._ignore, *keep])}
            if (count := len(self._names.keys() - spare)) > MAX_INPUTS:
                raise InputError(f"there are {count:,} inputs, and the limit is {MAX_INPUTS:,}")

    def add(self, block: Block) -> None:
        self._names |= dict.fromkeys(block.names)
        check_width(len(self._names), self._table.lines.name)
        target, kept = self._find([self._target]), self._find(self._keep)
        unread = {"", *self._find(self._ignore)} - {*target, *kept, *self._find(self._timing())}
        names = [name for name in block.names if name not in unread]
        columns = self._table.columns(block, names, as_text=[*target, *kept])
        for name, column in columns.items():
            self._parts[name].append((len(self.lines), _compact(column)))
        for at, name in enumerate(block.names):
            if not name and any(map(spell, block.cells(at))):
                self.unnamed[f"column {at + 1}"] = "it has no name"
        self.lines += block.lines
        self.faults += block.faults
        self._empty_lines += block.empty_lines

    def places(self) -> Integers:
        """Where each well-formed row stands among all rows, the bad and the empty included."""
        others = sorted(self._empty_lines + [fault.line for fault in self.faults])
        return np.arange(len(self.lines)) + np.searchsorted(others, self.lines)

    def finish(self) -> tuple[dict[str, Column], dict[str, list[str]], dict[str, Column], str]:
        """The columns to infer from, those kept, those of times, and the target's own name."""
        if not self.lines:
            raise _no_rows(self._table.lines.name, self.faults)
        self._check_names()
        (target,), names = self._find([self._target]), self._find(self._keep)
        columns = {name: _join(self._parts.pop(name), len(self.lines)) for name in [*self._parts]}
        kept = {
            asked: ["" if cell is None else spell(cell) for cell in columns[name]]
            for asked, name in zip(self._keep, names, strict=True)
        }
        timing = {name: columns[name] for name in self._find(self._timing())}
        spare = {*names, *self._find(self._ignore)} - {target}
        return {n: c for n, c in columns.items() if n not in spare}, kept, timing, target

    def _timing(self) -> list[str]:
        if self._time is None:
            return []
        return [self._time] if self._find([self._time]) else self._time.split(",")

    def _find(self, asked: Sequence[str]) -> list[str]:
        """The file's own names for those asked for, leaving out any that it lacks."""
        return [name for each in asked if (name := find_name(each, self._names))]

    def _check_names(self) -> None:
        for name in (self._target, *self._ignore, *self._keep, *self._timing()):
            if not self._find([name]):
                raise no_such_columns(self._table.lines.name, [name], [*self._names])
        if self._find([self._target])[0] in self._find(self._ignore):
            raise InputError(f"the target {self._target!r} cannot also be ignored")


def _compact(column: Column) -> Column:
    """The same values in less memory, to be held until the whole file has been seen."""
    if not isinstance(column, np.ndarray):
        shared: dict[object, object] = {}
        return [shared.setdefault(cell, cell) if type(cell) is str else cell for cell in column]
    column = column.copy()  # so that it does not keep its block alive
    with np.errstate(invalid="ignore"):
        small = column.astype(np.int16)
    return small if np.array_equal(small, column) else column


def _join(parts: Sequence[tuple[int, Column]], count: int) -> Column:
    """Lay parts out from their first rows. A JSON key may be absent from whole blocks."""
    arrays = [part for _, part in parts if isinstance(part, np.ndarray)]
    if sum(map(len, arrays)) == count:
        return np.concatenate(arrays)
    cells: list[Any] = [None] * count
    for start, part in parts:
        cells[start : start + len(part)] = part.tolist() if isinstance(part, np.ndarray) else part
    return cells


def _encode(
    columns: Mapping[str, Column], schema: Schema, times: Floats | None, unlabelled: bool
) -> tuple[Batch, Integers, list[tuple[int, str]]]:
    """The good rows, their positions, and the others with reasons. Holds one full copy."""
    encoder, count = Encoder(schema), len(columns[schema.target])
    inputs, labels = np.empty((count, len(schema.inputs))), np.empty(count)
    rows = np.empty(count, np.int64)
    refused: list[tuple[int, str]] = []
    no_label = f"the target {schema.target!r} is missing"
    filled = 0
    for start in range(0, count, _BLOCK_ROWS):
        names = (*schema.names, schema.target)
        encoded = encoder.columns({n: columns[n][start : start + _BLOCK_ROWS] for n in names})
        lacks_label = np.isnan(encoded.batch.labels) & (not unlabelled)
        lacks_time = np.zeros_like(lacks_label)
        if times is not None:
            lacks_time = np.isnan(times[start + encoded.rows]) & ~lacks_label
        refused += [(start + each.row, each.reason) for each in encoded.rejections]
        refused += [(start + row, no_label) for row in encoded.rows[lacks_label].tolist()]
        refused += [(start + row, "it has no time") for row in encoded.rows[lacks_time].tolist()]
        good = np.flatnonzero(~lacks_label & ~lacks_time)
        place = slice(filled, filled + len(good))
        inputs[place], labels[place] = encoded.batch.inputs[good], encoded.batch.labels[good]
        rows[place] = start + encoded.rows[good]
        filled += len(good)
    return Batch(inputs[:filled], labels[:filled]), rows[:filled], refused


def _no_rows(file: str, skipped: Sequence[SkippedRow]) -> InputError:
    if not skipped:
        return InputError(f"{file} has a header and no rows")
    return InputError(f"{file} has no usable row; on line {skipped[0].line}, {skipped[0].reason}")


def _left_out_notes(left_out: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    return [f"left out {show_all(names)}: {reason}" for reason, names in by_reason.items()]
