"""A file or a pipe as blocks of named, plainly spelled columns."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from kernelmesh.errors import InputError
from kernelmesh.schema.timeline import find_times, read_timeline, unset_clock
from kernelmesh.schema.values import Column, Values, as_numbers, show, show_all, spell
from kernelmesh.tables import jsonl, long
from kernelmesh.tables.block import Block, check_width
from kernelmesh.tables.delimited import Delimited
from kernelmesh.tables.header import find_header, find_name, no_such_columns
from kernelmesh.tables.lines import Lines, open_lines
from kernelmesh.tables.reading import DEFAULT_READING, Dialect
from kernelmesh.tables.spelling import Meanings, Spelling, UndecidedError
from kernelmesh.tables.time_formats import TimeFormats
from kernelmesh.tables.totals import Totals
from kernelmesh.tables.units import Units

BLOCK_ROWS = 4096


class Table:
    def __init__(
        self, lines: Lines, path: Path | None, expected: Sequence[str], dialect: Dialect, rows: int
    ) -> None:
        """`path` is where the same lines can be read again, if anywhere."""
        self.lines = lines
        self._unsurveyed, self._expected, self._dialect, self._rows = path, expected, dialect, rows
        header = find_header(lines, expected)
        self._csv = None
        if header is not None:
            check_width(len(header.names), lines.name)
            self._csv = Delimited(lines, *header, expected, dialect.extra_cell)
        # JSON Lines has none: each block has the names that its records use.
        self.header: Sequence[str] | None = self._csv.names if self._csv else None
        has_semicolons = header is not None and header.delimiter == ";"
        self._spelling = Spelling(lines.name, has_semicolons, dialect)
        self._values = Values(dialect.missing)
        self._units = Units(self._values, lines.notes)
        self._totals = Totals()
        self._unset_clocks: set[str] = set()
        self._time_formats = TimeFormats(dialect.time_format, self._values)
        self.blocks = self._read_blocks()
        for name, _ in dialect.time_format if self.header else ():
            self._find(name, self.header or ())

    def columns(
        self,
        block: Block,
        names: Sequence[str],
        as_text: Collection[str] = (),
        verbatim: Collection[str] = (),
        times: Collection[str] = (),
    ) -> dict[str, Column]:
        """The named columns: arrays where all is numbers, unless asked for `as_text`.

        Those that are `verbatim` hold names, such as 1a, and keep what looks like a unit.
        `times` are known to hold times. A row of sums moves from the block's lines to its faults.
        """
        columns = self._read_columns(block, names, as_text, verbatim, times)
        for name, column in columns.items():
            if name not in self._unset_clocks and (cell := unset_clock(column)):
                self._unset_clocks.add(name)
                self.lines.notes.append(
                    f"{name!r} has times such as {show(cell)}, from a clock that seems not to "
                    "have been set; their order, hour and weekday may be false"
                )
        return self._totals.drop(block, columns)

    def _read_columns(
        self,
        block: Block,
        names: Sequence[str],
        as_text: Collection[str],
        verbatim: Collection[str] = (),
        times: Collection[str] = (),
    ) -> dict[str, Column]:
        places, rewritten = self._places(block, names), {}
        for name, at in places.items():
            column = block.cells(at) if block.numbers is None else block.numbers[:, at]
            if name not in verbatim and (
                form := self._time_formats.format_of(name, column, name in times)
            ):
                rewritten[name] = self._time_formats.rewrite(block.cells(at), form)
        others = {name: at for name, at in places.items() if name not in rewritten}
        try:
            spelled = self._spell(block, others, {*as_text, *verbatim}, verbatim)
        except UndecidedError:
            if self._unsurveyed is None:
                raise
            self._survey(self._unsurveyed, others)
            self._unsurveyed = None
            spelled = self._spell(block, others, {*as_text, *verbatim}, verbatim)
        return {name: rewritten[name] if name in rewritten else spelled[name] for name in names}

    def pivot_if_long(self, target: str) -> None:
        """Give each quantity a column, if the expected names are in cells and not in the header."""
        if not self._dialect.long and self.header and not self._lacking(self.header):
            return
        if (first := next(self.blocks, None)) is None:
            return
        self.blocks = chain([first], self.blocks)
        lacking = self._lacking(first.names)
        if not self._dialect.long and not (lacking and _may_be_long(first, lacking)):
            return
        if self.lines.is_live:
            raise InputError("rows of one quantity each must come from a file, not from a pipe")
        self._places(first, [*filter(None, first.names)])  # which refuses a repeated name
        wide = self._pivot(Block.join([*self.blocks]), lacking, target)
        check_width(len(wide.names), self.lines.name)
        self.header, self.blocks = wide.names, wide.split(self._rows)

    def _lacking(self, names: Sequence[str]) -> list[str]:
        """The expected names that no column has, if they are half of them or more."""
        lacking = [name for name in self._expected if not find_name(name, set(names))]
        return lacking if 2 * len(lacking) >= len(self._expected) else []

    def _pivot(self, block: Block, lacking: Sequence[str], target: str) -> Block:
        file = self.lines.name
        names = [name for name in block.names if name]
        cells = {
            name: ["" if cell is None else spell(cell) for cell in block.cells(at)]
            for name, at in self._places(block, names).items()
        }
        # Values are spelled later, each under its own quantity.
        spelled = self._read_columns(block, [n for n in names if not long.is_value(n)], names)
        if not (times := find_times(spelled, self._values)):
            raise InputError(f"{file} has one quantity a row, and no column of times to join them")
        if self._dialect.long:
            layout = long.Layout(*(self._find(name, names) for name in self._dialect.long))
        else:
            layout = long.find_layout(cells, lacking, times, file)
        timeline = read_timeline({name: spelled[name] for name in times}, self._values)
        self.lines.notes.append(
            f"{file} has one quantity a row; each {layout.quantity!r} is read as a column, "
            f"joined by {show_all(times)}"
        )
        return long.pivot(cells, block.lines, layout, timeline, times, target)

    def _find(self, asked: str, names: Sequence[str]) -> str:
        if (name := find_name(asked, set(names))) is None:
            raise no_such_columns(self.lines.name, [asked], names)
        return name

    def _read_blocks(self, as_text: bool = False) -> Iterator[Block]:
        while block := (
            self._csv.read_block(self._rows, self._spelling.is_plain and not as_text)
            if self._csv
            else jsonl.read_block(self.lines, self._rows)
        ):
            if block.lines or block.faults:
                yield block

    def _spell(
        self, block: Block, places: dict[str, int], as_text: set[str], verbatim: Collection[str]
    ) -> dict[str, Column]:
        if block.numbers is not None:
            for name, at in places.items():
                self._spelling.observe_numbers(name, block.first_row[at : at + 1])
            return {
                name: block.cells(at) if name in as_text else block.numbers[:, at]
                for name, at in places.items()
            }
        columns: dict[str, Column] = {}
        doubtful: list[tuple[str, Sequence[object], Meanings]] = []
        is_plain = self._spelling.is_plain
        for name, at in places.items():
            cells: Any = block.cells(at)
            if is_plain and (numbers := as_numbers(cells)) is not None:
                self._spelling.observe_numbers(name, cells)
                columns[name] = cells if name in as_text else numbers
            else:
                cells = cells if name in verbatim else self._units.strip(name, cells)
                doubtful.append((name, cells, self._spelling.observe(name, cells)))
        if is_plain and not self._spelling.is_plain:
            # A decimal comma has turned up, so 1.234 in another column may be a thousand.
            return self._spell(block, places, as_text, verbatim)
        for name, cells, meanings in doubtful:
            cells = self._spelling.rewrite(name, cells, meanings, block.lines)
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

    def _survey(self, path: Path, names: Collection[str]) -> None:
        """Read the whole file for evidence, keeping none of its rows."""
        with open_table(path, self._expected, self._dialect) as table:
            for block in table._read_blocks(as_text=True):
                for at, name in enumerate(block.names):
                    if name in names:
                        self._spelling.observe(name, table._units.strip(name, block.cells(at)))


def _may_be_long(first: Block, lacking: Sequence[str]) -> bool:
    """Its names show it too, as an export sorted by quantity may begin with unwanted ones."""
    if first.numbers is not None:
        return False
    columns = {name: first.cells(at) for at, name in enumerate(first.names)}
    return long.has_long_names(first.names) or bool(long.column_naming(columns, lacking))


@contextmanager
def open_table(
    source: Path | BinaryIO,
    expected: Sequence[str],
    dialect: Dialect = DEFAULT_READING,
    rows: int = BLOCK_ROWS,
) -> Iterator[Table]:
    """`expected` are names that mark the header. A block has up to `rows` rows."""
    path = source if isinstance(source, Path) and source.is_file() else None
    with open_lines(source, expected, dialect) as lines:
        try:
            yield Table(lines, path, expected, dialect, rows)
        except InputError as error:
            if not lines.notes:
                raise
            # How the file was read may be the cause.
            raise InputError("; ".join([str(error), *lines.notes])) from error
