"""Consecutive rows of a file, held by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_INPUTS

NOT_UTF8 = "the row is not UTF-8 text; save the file as UTF-8"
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


def check_width(columns: int, file: str) -> None:
    if columns > _MAX_COLUMNS:
        raise InputError(f"{file} has {columns:,} columns; a model takes {MAX_INPUTS:,} inputs")
