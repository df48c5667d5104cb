"""Workbooks and Parquet, written out as CSV so that one reader serves every format."""

import csv
import io
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from typing import IO, Any

from kernelmesh.errors import InputError
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.values import show_all, spell

_PARQUET = b"PAR1"
# A zip archive, as .xlsx and .ods are, and the container of .xls.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SIGNATURES = (_PARQUET, *_WORKBOOKS)
_ROWS_SEARCHED = 100


def write_as_csv(
    source: io.BufferedReader,
    output: IO[bytes],
    file: str,
    sheet: str | None,
    expected: Sequence[str],
) -> list[str]:
    """`expected` are names that mark the sheet to read. Returns notes for the user."""
    if not source.seekable():
        raise InputError(f"{file} is a workbook or Parquet, which a pipe cannot carry; name a file")
    is_parquet = source.peek(len(_PARQUET)).startswith(_PARQUET)
    try:
        if is_parquet:
            return _write_parquet(source, output)
        return _write_workbook(source, output, file, sheet, expected)
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # Both libraries are in Rust, whose panic is no Exception.
        kind = "Parquet" if is_parquet else "a workbook"
        advice = "" if is_parquet else "; save the table as CSV, or unpack an archive"
        raise InputError(f"{file} cannot be read as {kind} ({error}){advice}") from error


def _write_parquet(source: io.BufferedReader, output: IO[bytes]) -> list[str]:
    from arro3.core import DataType
    from arro3.io import read_parquet, write_csv

    source.seek(-len(_PARQUET), io.SEEK_END)
    if source.read() != _PARQUET:
        raise ValueError("it is cut short")
    batches = read_parquet(source)
    names, types = batches.schema.names, batches.schema.types
    flat = [
        at
        for at, kind in enumerate(types)
        if not (DataType.is_nested(kind) or DataType.is_duration(kind))
    ]
    for index, batch in enumerate(batches):
        write_csv(batch.select(flat), output, header=index == 0)
    others = show_all(name for at, name in enumerate(names) if at not in flat)
    return [f"left out {others}: it holds lists, structures or durations"] if others else []


def _write_workbook(
    source: io.BufferedReader,
    output: IO[bytes],
    file: str,
    sheet: str | None,
    expected: Sequence[str],
) -> list[str]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(source)
    if sheet is None:
        found = _sheets_with(book, expected) or (_sheets_with(book, ()) or book.sheet_names)[:1]
    else:
        found = [name for name in book.sheet_names if fold_name(name) == fold_name(sheet)]
    if len(found) != 1:
        choices = show_all(found or book.sheet_names)
        raise InputError(f"name the sheet of {file} to read with --sheet: one of {choices}")
    text = io.TextIOWrapper(output, "utf-8", newline="")
    rows = book.get_sheet_by_name(found[0], load_merged_cells=False).to_python(
        skip_empty_area=False
    )
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    text.detach()
    return [f"read the sheet {found[0]!r} of {file}"] if len(book.sheet_names) > 1 else []


def _sheets_with(book: Any, expected: Sequence[str]) -> list[str]:
    """Those with rows below one of the names, or with any rows if no name is expected."""
    wanted, found = set(map(fold_name, expected)), []
    for name in book.sheet_names:
        if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height > 1:
            top = islice(sheet.iter_rows(), min(sheet.height - 1, _ROWS_SEARCHED))
            if not wanted or any(fold_name(str(cell)) in wanted for row in top for cell in row):
                found.append(name)
    return found


def _as_text(cell: object) -> str:
    return spell(cell.total_seconds() if isinstance(cell, timedelta) else cell)
