"""A file or a pipe as blocks of named, plainly spelled columns."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from kernelmesh.errors import InputError
from kernelmesh.schema.values import Column, as_numbers
from kernelmesh.tables import jsonl
from kernelmesh.tables.block import Block, check_width
from kernelmesh.tables.delimited import Delimited
from kernelmesh.tables.header import find_header
from kernelmesh.tables.lines import Lines, open_lines
from kernelmesh.tables.spelling import Readings, Spelling, UndecidedError

_SURVEY_ROWS = 4096


class Table:
    def __init__(self, source: Path | BinaryIO, lines: Lines, expected: Sequence[str]) -> None:
        self.lines = lines
        self._expected = expected
        self._unsurveyed = source if isinstance(source, Path) and source.is_file() else None
        header = find_header(lines, expected)
        self._csv = None
        if header is not None:
            check_width(len(header.names), lines.name)
            self._csv = Delimited(lines, *header, expected)
        self._spelling = Spelling(lines.name, header is not None and header.delimiter == ";")

    @property
    def header(self) -> Sequence[str] | None:
        """JSON Lines has none: each block has the names that its records use."""
        return self._csv.names if self._csv else None

    def blocks(self, rows: int, as_text: bool = False) -> Iterator[Block]:
        """Ask for them `as_text` to read every column's cells: from numbers that is slow."""
        while block := (
            self._csv.read_block(rows, self._spelling.is_plain and not as_text)
            if self._csv
            else jsonl.read_block(self.lines, rows)
        ):
            if block.lines or block.faults:
                yield block

    def columns(
        self, block: Block, names: Sequence[str], as_text: Collection[str] = ()
    ) -> dict[str, Column]:
        """The named columns: arrays where all is numbers, unless asked for `as_text`."""
        try:
            return self._columns(block, names, as_text)
        except UndecidedError:
            if self._unsurveyed is None:
                raise
            self._survey(self._unsurveyed, names)
            self._unsurveyed = None
            return self._columns(block, names, as_text)

    def _columns(
        self, block: Block, names: Sequence[str], as_text: Collection[str]
    ) -> dict[str, Column]:
        places = self._places(block, names)
        if block.numbers is not None:
            for name, at in places.items():
                self._spelling.observe_numbers(name, block.first_row[at : at + 1])
            return {
                name: block.cells(at) if name in as_text else block.numbers[:, at]
                for name, at in places.items()
            }
        columns: dict[str, Column] = {}
        doubtful: list[tuple[str, Sequence[object], Readings]] = []
        is_plain = self._spelling.is_plain
        for name, at in places.items():
            cells: Any = block.cells(at)
            columns[name] = cells
            if is_plain and (numbers := as_numbers(cells)) is not None:
                self._spelling.observe_numbers(name, cells)
                columns[name] = cells if name in as_text else numbers
            else:
                doubtful.append((name, cells, self._spelling.observe(name, cells)))
        if is_plain and not self._spelling.is_plain:
            # A decimal comma has turned up, so 1.234 in another column may be a thousand.
            return self._columns(block, names, as_text)
        for name, cells, readings in doubtful:
            cells = self._spelling.rewrite(name, cells, readings, block.lines)
            numbers = None if name in as_text else as_numbers(cells)
            columns[name] = cells if numbers is None else numbers
        return columns

    def _places(self, block: Block, names: Sequence[str]) -> dict[str, int]:
        places = {name: at for at, name in enumerate(block.names)}
        if len(places) < len(block.names):
            for name in names:
                if block.names.index(name) != places[name]:
                    raise InputError(f"{self.lines.name} has two columns {name!r}; rename one")
        return {name: places[name] for name in names}

    def _survey(self, path: Path, names: Sequence[str]) -> None:
        """Read the whole file for evidence, keeping none of its rows."""
        with open_table(path, self._expected) as table:
            for block in table.blocks(_SURVEY_ROWS, as_text=True):
                for at, name in enumerate(block.names):
                    if name in names:
                        self._spelling.observe(name, block.cells(at))


@contextmanager
def open_table(source: Path | BinaryIO, expected: Sequence[str]) -> Iterator[Table]:
    """`expected` are names that the header holds, one of them at least."""
    with open_lines(source) as lines:
        yield Table(source, lines, expected)
