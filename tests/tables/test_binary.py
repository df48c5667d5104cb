import math
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet
from numpy.testing import assert_array_equal
from openpyxl import Workbook

from kernelmesh.errors import InputError
from kernelmesh.tables.dataset import load_dataset
from kernelmesh.tables.reading import Reading
from kernelmesh.tables.rows import read_rows

ROWS = [[datetime(1970, 1, 2, 6), "Küche", 1.234, 5.5], [datetime(1970, 1, 3), "a, b", None, 7]]
INPUTS = [[108_000, 1, 1.234], [172_800, 0, math.nan]]
NAMES = ["time", "room", "x", "y"]


def workbook(path, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def assert_holds_the_rows(path):
    dataset = load_dataset(path, "y", Reading(task="regression"))
    (chunk,) = read_rows(path, dataset.schema)
    for batch in (dataset.batch, chunk.encoded.batch):
        assert_array_equal(batch.inputs, INPUTS)
        assert batch.labels.tolist() == [5.5, 7]
    return chunk


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    path = workbook(tmp_path / "a.xlsx", about=[["By"], ["me"]], log=[[], ["Title"], NAMES, *ROWS])
    assert assert_holds_the_rows(path).lines == [4, 5]


@pytest.mark.parametrize("name", ["rows.xls", "rows.ods"])
def test_other_workbooks(name):
    """These hold NAMES and ROWS, as written by xlwt and by odfpy."""
    assert_holds_the_rows(Path(__file__).with_name("workbooks") / name)


def test_two_sheets_that_would_do_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", may=[NAMES, *ROWS], june=[NAMES, *ROWS[::-1]])
    with pytest.raises(InputError, match="--sheet: one of 'may', 'june'"):
        load_dataset(path, "y")
    assert load_dataset(path, "y", Reading(sheet="June")).batch.labels.tolist() == [1, 0]


def test_parquet(tmp_path):
    kinds = DataType.string(), DataType.float32(), DataType.float64()
    times, *others = zip(*ROWS, strict=True)
    columns = [Array.from_numpy(np.array(times, "datetime64[us]")), *map(Array, others, kinds)]
    write_parquet(Table.from_arrays(columns, names=NAMES), tmp_path / "a.parquet")
    assert_holds_the_rows(tmp_path / "a.parquet")


def test_durations_in_parquet_do_not_become_categories(tmp_path):
    numbers = Array.from_numpy(np.arange(12) % 3)
    columns = [numbers.cast(DataType.duration("s")), numbers, numbers]
    write_parquet(Table.from_arrays(columns, names=["wait", "x", "y"]), tmp_path / "a.parquet")
    dataset = load_dataset(tmp_path / "a.parquet", "y")
    assert [*dataset.schema.names] == ["x"]
    assert "left out 'wait'" in dataset.notes[0]
