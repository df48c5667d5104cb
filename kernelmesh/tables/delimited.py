"""CSV and its relatives."""

import csv
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.values import Values, as_number, fold
from kernelmesh.tables.block import NOT_TEXT, Block, SkippedRow
from kernelmesh.tables.lines import UNDECODABLE, Lines

# A quote that is still open after this many lines is a stray one.
LINES_IN_A_ROW = 20
_ROWS_TO_COMPARE = 20
_FEWEST_NAMES = 3  # fewer could be a logger's words for faults
_STARTS_A_NUMBER = re.compile(r"""(?:^|[,;|\t])[ "]*[-+−]?[.,]?\d""")
_BRACKETED = re.compile(r"[(\[][^)\],;|\t]{0,20}[)\]]")
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells. If it ends inside quotes, the last cell ends with a line break."""
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell of more than 128 kB
        return [line]


def _bare(text: str) -> str:
    """In lower case, and with no units in brackets."""
    return _BRACKETED.sub("", text.lower())


class Delimited:
    """Reads the rows below a header."""

    def __init__(
        self,
        lines: Lines,
        delimiter: str,
        names: Sequence[str],
        expected: Sequence[str],
        extra_cell: str | None,
    ) -> None:
        self._lines = lines
        self.delimiter = delimiter
        self.names = list(names)
        while self.names and not self.names[-1]:
            self.names.pop()
        self._place_extra_cell(extra_cell)
        self._words = {_bare(name).strip() for name in self.names if as_number(name) is None} - {""}
        wanted = set(map(fold_name, expected))
        self._expected = [at for at, name in enumerate(self.names) if fold_name(name) in wanted]
        self._empty_lines: list[int] = []  # of bare delimiters, with no row after them yet
        self._has_rows = False
        self._numeric: list[int] = []  # the columns that have a number in the first row
        self._above_rows: set[tuple[str, ...]] = set()  # such as units, which may come again
        self._totals = set(_TOTALS)  # less those that have turned out to be categories

    def _place_extra_cell(self, extra_cell: str | None) -> None:
        """R puts a row's name before it, and a logger may add a column and keep its header."""
        texts = [text for text in self._lines.peek(_ROWS_TO_COMPARE) if text.strip()]
        rows = [split(text, self.delimiter) for text in texts]
        width = len(self.names)
        longer = [row for row in rows if len(row) > width and row[width].strip()]
        fewest = max(len(rows) / 2, self._lines.is_live)  # a pipe's first line may be noise
        if extra_cell:
            self.names.insert(0 if extra_cell == "first" else width, "")
        elif longer and sum(len(row) == len(longer[0]) for row in rows) > fewest:
            raise InputError(
                f"the rows of {self._lines.name} have more cells than its header has names; "
                "say which cell has no name with --extra-cell first or --extra-cell last"
            )

    def read_block(self, rows: int, plain_numbers: bool) -> Block | None:
        """`plain_numbers` allows the fast path, on which 1.234 has a decimal point."""
        first = self._lines.taken + 1
        texts = self._lines.take(rows)
        if not texts:
            return None
        self._refuse_other_header(texts, first)
        block = self._numeric_block(texts, first) if plain_numbers else None
        block = block or self._regular_block(texts, first) or self._text_block(texts, first)
        if last := max(block.lines[-1:] + [fault.line for fault in block.faults], default=0):
            self._has_rows = True
            among = bisect_left(self._empty_lines, last)
            block.empty_lines.extend(self._empty_lines[:among])
            del self._empty_lines[:among]
        return block

    def _refuse_other_header(self, texts: list[str], first: int) -> None:
        """A row with a different word over each column of numbers heads a table of its own."""
        width = len(self.names)
        for line, text in enumerate(texts, first):
            if self._numeric and _STARTS_A_NUMBER.search(text):
                continue
            cells = tuple(map(str.strip, split(text, self.delimiter)))
            is_row = len(cells) >= width and not any(cells[width:]) and UNDECODABLE not in text
            if not is_row or cells in self._above_rows:
                continue
            if not self._numeric:
                self._numeric = [at for at in range(width) if _STARTS_A_NUMBER.match(cells[at])]
                if len(self._above_rows) < _ROWS_TO_COMPARE:
                    self._above_rows.add(cells)
                continue
            words = {Values().key(cells[at]) for at in self._numeric} - {None}
            if len(words) == len(self._numeric) >= _FEWEST_NAMES:
                self._is_header(cells, line)

    def _numeric_block(self, texts: list[str], first: int) -> Block | None:
        if not texts[0].strip() or '"' in texts[-1]:
            return None
        with suppress(ValueError):
            numbers = np.loadtxt(texts, delimiter=self.delimiter, comments=None, ndmin=2)
            if numbers.shape == (len(texts), len(self.names)):
                lines = list(range(first, first + len(texts)))
                first_row = texts[0].split(self.delimiter)
                return Block(self.names, lines, [], partial(self._cut, texts), numbers, first_row)
        return None

    def _cut(self, texts: list[str], at: int) -> list[str]:
        """One column, found from the nearer end of each line."""
        back = len(self.names) - at
        if back < at:
            return [text.rsplit(self.delimiter, back)[-back] for text in texts]
        return [text.split(self.delimiter, at + 1)[at] for text in texts]

    def _regular_block(self, texts: list[str], first: int) -> Block | None:
        """Split all lines at once, if there is surely no row that `_text_block` must judge."""
        delimiter, width = self.delimiter, len(self.names)
        text = delimiter.join(texts)
        if '"' in text or UNDECODABLE in text:
            return None
        if {each.count(delimiter) for each in texts} != {width - 1}:
            return None
        cells = text.split(delimiter)
        columns = [cells[at::width] for at in range(width)]
        if not any(all(map(str.strip, column)) for column in columns):
            return None  # a row may be empty
        if self._has_names(_bare(text).split(delimiter)):
            return None  # a row may be a header
        if not self._has_rows and self._are_blank_units(cells[:width]):
            return None
        return self._block(columns, list(range(first, first + len(texts))), [])

    def _text_block(self, texts: list[str], first: int) -> Block:
        rows, lines, faults = list[list[str]](), list[int](), list[SkippedRow]()
        at = 0
        while at < len(texts):
            cells, span = split(texts[at], self.delimiter), 1
            if cells[-1].endswith("\n"):
                cells, span = self._join_lines(texts, at) or (cells, 1)
            if not any(map(str.strip, cells)):
                # Under a single column, an empty row has no delimiter to show for itself.
                if len(cells) > 1 or len(self.names) == 1:
                    self._empty_lines.append(first + at)
            else:
                is_first = not (self._has_rows or rows or faults)
                if fault := self._fault(cells, first + at, is_first):
                    faults.append(SkippedRow(first + at, fault))
                else:
                    rows.append(cells[: len(self.names)])
                    lines.append(first + at)
            at += span
        columns = [*zip(*rows, strict=True)] or [()] * len(self.names)
        return self._block(columns, lines, faults)

    def _block(
        self, columns: Sequence[Sequence[str]], lines: list[int], faults: list[SkippedRow]
    ) -> Block:
        # Such a row's name is its first cell that is not empty.
        heads = next((each for each in columns if each and each[-1].strip()), columns[0])
        if totals := self._closing_totals(heads):
            for line, head in zip(lines[-totals:], heads[-totals:], strict=True):
                faults.append(SkippedRow(line, f"the row is a {head.strip()!r} row"))
            lines, columns = lines[:-totals], [column[:-totals] for column in columns]
        return Block(self.names, lines, faults, columns.__getitem__)

    def _join_lines(self, texts: list[str], at: int) -> tuple[list[str], int] | None:
        """Read a row whose quotes hold line breaks. `texts` grows if the row runs past its end."""
        for span in range(2, LINES_IN_A_ROW + 1):
            if at + span > len(texts):
                texts += self._lines.take(1)
            text = "\n".join(texts[at : at + span])
            cells = split(text, self.delimiter)
            if not cells[-1].endswith("\n"):
                is_whole = text.count('"') % 2 == 0 and len(cells) >= len(self.names)
                return (cells, span) if is_whole else None
        return None

    def _fault(self, cells: list[str], line: int, is_first: bool) -> str:
        width = len(self.names)
        if UNDECODABLE in "".join(cells):
            return NOT_TEXT
        if cells[-1].endswith("\n"):
            return "the row has a quote that is never closed"
        if self._has_names(map(_bare, cells)) and self._is_header(cells, line):
            return "the row repeats the header"
        if len(cells) < width or any(map(str.strip, cells[width:])):
            return f"the header has {width} cells, and this row has {len(cells)}"
        if is_first and self._are_blank_units(cells):
            return "the row under the header has no readings, and is taken for units"
        return ""

    def _has_names(self, cells: Iterable[str]) -> bool:
        """Whether `_bare` cells include enough of the header's names to be a header."""
        found = self._words.intersection(map(str.strip, cells))
        return len(found) >= min(len(self._words), max(2, len(self._words) / 2)) > 0

    def _is_header(self, cells: Sequence[str], line: int) -> bool:
        """One that differs from the first is refused, as the rows below it would be misread."""
        names, first = (
            [fold_name(each) for each in row if each.strip()] for row in (cells, self.names)
        )
        if any(as_number(name) is not None and name not in first for name in names):
            return False
        if names != first:
            raise InputError(
                f"line {line} of {self._lines.name} is a second header, with other columns or "
                "another order; split the file there"
            )
        return True

    def _are_blank_units(self, cells: list[str]) -> bool:
        """Units such as "-" and "n/a" would pass for a sample whose values are all missing."""
        if any(as_number(cell) is not None or cell.strip()[:1].isdigit() for cell in cells):
            return False
        key = Values().key
        return all(key(cells[at]) is None for at in self._expected)

    def _closing_totals(self, heads: Sequence[str]) -> int:
        """How many last rows are sums or means. A word that heads other rows is a category."""
        last = [*takewhile(self._totals.__contains__, map(_as_word, reversed(heads)))]
        count = len(last) if len(set(last)) == len(last) else 0
        others = heads[: len(heads) - count]
        self._totals -= {_as_word(cell) for cell in others if not cell[:1].isdigit()}
        count = len([*takewhile(self._totals.__contains__, last)])
        self._totals -= set(last)
        if not count or self._lines.is_live:
            return count if others else 0
        rest = (text.strip(f" {self.delimiter}") for text in self._lines.peek(LINES_IN_A_ROW))
        words = {_as_word(split(text, self.delimiter)[0]) for text in rest if text.strip()}
        is_closing = words <= self._totals and (self._has_rows or count < len(heads))
        return count if is_closing else 0


def _as_word(cell: str) -> str:
    return fold(cell).rstrip(":")
