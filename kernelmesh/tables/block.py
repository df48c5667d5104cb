"""Consecutive rows of a file, held by column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_INPUTS

NOT_TEXT = "the row has bytes that are not text; if it is not noise, give --encoding"
# Leaves room for columns that are not inputs.
_MAX_COLUMNS = 2 * MAX_INPUTS


class SkippedRow(NamedTuple):
    line: int
    reason: str


@dataclass(frozen=True, slots=True)
class Block:
    names: Sequence[str]  # "" for a column that has none
    lines: list[int]  # where each well-formed row starts
    faults: list[SkippedRow]  # the other rows
    # A column as written, by position. None marks a key that a JSON record lacks.
    cells: Callable[[int], Sequence[object]]
    numbers: Floats | None = None  # (rows, columns), if every cell is plainly a number
    first_row: Sequence[str] = ()  # as written, if there are `numbers`
    # Rows of empty cells that come before this block's last row. Those that end a file are padding.
    empty_lines: list[int] = field(default_factory=list)

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        """Columns are matched by name."""
        names = list(dict.fromkeys(name for block in blocks for name in block.names))
        columns: dict[str, list[object]] = {name: [] for name in names}
        for block in blocks:
            places = {name: at for at, name in enumerate(block.names)}
            for name, cells in columns.items():
                cells += block.cells(places[name]) if name in places else [None] * len(block.lines)
        lines = [line for block in blocks for line in block.lines]
        faults = [fault for block in blocks for fault in block.faults]
        return cls(names, lines, faults, [*columns.values()].__getitem__)

    def split(self, rows: int) -> Iterator["Block"]:
        """The faults go with the first part."""
        for start in range(0, max(1, len(self.lines)), rows):
            part = slice(start, start + rows)
            columns = [self.cells(at)[part] for at in range(len(self.names))]
            faults = [] if start else self.faults
            yield Block(self.names, self.lines[part], faults, columns.__getitem__)


def check_width(columns: int, file: str) -> None:
    if columns > _MAX_COLUMNS:
        raise InputError(f"{file} has {columns:,} columns; a model takes {MAX_INPUTS:,} inputs")
