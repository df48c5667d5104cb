"""Gathering a table's blocks into whole columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_INPUTS
from kernelmesh.schema.values import Column, spell
from kernelmesh.tables.block import Block, SkippedRow, check_width
from kernelmesh.tables.header import find_name, no_such_columns
from kernelmesh.tables.reading import Reading
from kernelmesh.tables.table import Table


class Named(NamedTuple):
    """The columns that options name, as the file spells them."""

    target: str
    ignored: list[str]
    kept: list[str]
    times: list[str]


class WholeTable:
    def __init__(
        self, table: Table, target: str | None, reading: Reading, keep: Sequence[str]
    ) -> None:
        self._table, self._target, self._reading, self._keep = table, target, reading, keep
        self._names = dict.fromkeys(table.header or ())
        self._parts: defaultdict[str, list[tuple[int, Column]]] = defaultdict(list)
        self._empty_lines: list[int] = []
        self.left_out: dict[str, str] = {}
        self.lines: list[int] = []
        self.faults: list[SkippedRow] = []
        if table.header:
            target, ignored, kept, _ = self._named(must_exist=True)
            if (count := len(self._names.keys() - {"", target, *ignored, *kept})) > MAX_INPUTS:
                raise InputError(f"there are {count:,} inputs, and the limit is {MAX_INPUTS:,}")

    def add(self, block: Block) -> None:
        self._names |= dict.fromkeys(block.names)
        check_width(len(self._names), self._table.lines.name)
        target, ignored, kept, times = self._named(must_exist=False)
        names, needed, counts = [], {target, *kept, *times}, Counter(block.names)
        for at, name in enumerate(block.names):
            if not name:
                if any(map(spell, block.cells(at))):
                    self.left_out[f"column {at + 1}"] = "it has no name"
            elif name in needed or (name not in ignored and counts[name] == 1):
                names.append(name)
            elif name not in ignored:
                self.left_out[name] = "several columns have the name"
        verbatim = [*kept, target] if self._reading.task == "classification" else kept
        for name, column in self._table.columns(block, names, [target], verbatim, times).items():
            self._parts[name].append((len(self.lines), _compact(column)))
        self.lines += block.lines
        self.faults += block.faults
        self._empty_lines += block.empty_lines

    def finish(self) -> tuple[dict[str, Column], Named]:
        if not self.lines:
            raise no_rows(self._table.lines.name, self.faults)
        named = self._named(must_exist=True)
        return {n: _join(self._parts.pop(n), len(self.lines)) for n in [*self._parts]}, named

    def places(self) -> Integers:
        """Where each well-formed row stands among all rows, the bad and the empty included."""
        others = sorted(self._empty_lines + [fault.line for fault in self.faults])
        return np.arange(len(self.lines)) + np.searchsorted(others, self.lines)

    def _named(self, must_exist: bool) -> Named:
        """A JSON key may first turn up in a later block."""

        def find(asked: Sequence[str]) -> list[str]:
            found = {each: find_name(each, self._names) for each in asked}
            if must_exist and (lacking := [each for each in asked if not found[each]]):
                raise no_such_columns(self._table.lines.name, lacking[:1], [*self._names])
            return [name for each in asked if (name := found[each])]

        times = [self._reading.time] if self._reading.time else []
        if times and not find_name(times[0], self._names):
            times = times[0].split(",")
        target = "".join(find([self._target] if self._target else []))
        if target in (ignored := find(self._reading.ignore)):
            raise InputError(f"the target {self._target!r} cannot also be ignored")
        return Named(target, ignored, find(self._keep), find(times))


def no_rows(file: str, skipped: Sequence[SkippedRow]) -> InputError:
    if not skipped:
        return InputError(f"{file} has a header and no rows")
    return InputError(f"{file} has no usable row; on line {skipped[0].line}, {skipped[0].reason}")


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
