import gzip
import json
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelmesh.errors import InputError
from kernelmesh.tables.dataset import load_dataset
from kernelmesh.tables.reading import Reading
from kernelmesh.tables.rows import read_rows

PLAIN = """\
day,room,temp,co2,y
2026-03-02,lab,-2.5,412,1.5
2026-03-14,Küche,21.25,1234,2.75
2026-03-15,lab,0,980,1204.5
"""
INPUTS = [[1772409600, 1, -2.5, 412], [1773446400, 0, 21.25, 1234], [1773532800, 1, 0, 980]]
LABELS = [1.5, 2.75, 1204.5]
HEADER, *ROWS = PLAIN.splitlines()
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def each_line(change, header=None):
    rows = [change(row, number) for number, row in enumerate(ROWS, 1)]
    return "\n".join([header or change(HEADER, 0), *rows])


def dates(form):
    return each_line(lambda row, _: form.format(int(row[8:10])) + row[10:], HEADER)


def as_json(row, _):
    return json.dumps(dict(zip(HEADER.split(","), row.split(","), strict=True)))


SAVED_AS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("1204", "1.204"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234").replace("1204", "1 204"),
    "thousands commas": PLAIN.replace("1234", '"1,234"').replace("1204.5", '"1,204.5"'),
    "title": "sep=,\nReadings of y, by room\nTarget,y\n\n" + PLAIN,
    "empty rows and columns": PLAIN.replace("\n", ",,\n  \n") + ",,,,,,\n",
    "padded quotes": each_line(lambda row, _: ", ".join(f'" {c} "' for c in row.split(","))),
    "other case": PLAIN.replace(HEADER, HEADER.upper().replace(",", " ,")),
    "numpy header": "# " + PLAIN,
    "pandas index": each_line(lambda row, number: f"{number or ''},{row}"),
    "R row names": each_line(lambda row, number: f'"{number}",{row}', HEADER),
    "wrapped heading": each_line(lambda row, number: ("," if number else '"A\nB",') + row),
    "day first": dates("{:02}/03/2026"),
    "month first": dates("3/{}/26"),
    "dotted dates": dates("{:02}.03.2026"),
    "named months": dates("{} Mar 2026"),
    "json lines": each_line(as_json, " "),
}


@pytest.fixture
def load(tmp_path):
    def load(content, target="y", keep=(), unlabelled=False, **reading):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(path, target, Reading(**reading), keep=keep, unlabelled=unlabelled)

    return load


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(load, tmp_path, form, pack):
    schema = load(PLAIN).schema
    dataset = load(pack(SAVED_AS[form].encode()))
    (chunk,) = read_rows(tmp_path / "data.csv", schema)
    for batch in (dataset.batch, chunk.encoded.batch):
        assert (batch.inputs.tolist(), batch.labels.tolist()) == (INPUTS, LABELS)
    assert dataset.schema.inputs[1].categories == ("Küche", "lab")
    assert dataset.skipped == chunk.encoded.rejections == []


def test_bad_rows_are_skipped_with_their_lines(load):
    good = [f"{row * 1.5},lab,{row % 7}" for row in range(30)]
    lines = ["x,room,y", "°C,name,ppm", '1,"two\nlines",2', "1,lab", "", '2,"lab,3', *good]
    lines += ["x,room,y", "3,lab,", "4,l\udcffb,5", "1,lab,2,3", "Total,,90"]
    dataset = load("\n".join(lines).encode(errors="surrogateescape"))
    assert len(dataset.batch) == 31
    assert dataset.schema.inputs[1].categories == ("lab", "two\nlines")
    assert dataset.skipped == [
        (2, "'x' is '°C', which is not a number"),
        (5, "the header has 3 cells, and this row has 2"),
        (7, "the row has a quote that is never closed"),
        (38, "the row repeats the header"),
        (39, "the target 'y' is missing"),
        (40, "the row is not UTF-8 text; save the file as UTF-8"),
        (41, "the header has 3 cells, and this row has 4"),
        (42, "the row is a 'Total' row"),
    ]


def test_missing_codes_match_by_value(load):
    dataset = load("x;y\n-200;1,5\n-200,0;2\n3;-200,0\n4;5\n", missing=["-200"])
    assert_array_equal(dataset.batch.inputs[:, 0], [math.nan, math.nan, 4])
    assert [row.line for row in dataset.skipped] == [4]


def test_kept_columns_stay_aligned_and_are_not_inputs(load):
    text = "site,x,junk,y\n01,1,0,5\n02,2,0,nan\n03,3,0,6\n04,4,0,7\n"
    dataset = load(text, keep=["Site"], ignore=["JUNK"])
    assert dataset.schema.names == ("x",)
    assert dataset.kept == {"Site": ["01", "03", "04"]}


def test_classes_keep_their_spelling_in_a_file_of_numbers(load):
    assert load("y,x\n+1,3\n-1,5\n").schema.classes == ("-1", "+1")


def test_the_end_of_a_long_file_counts_as_much_as_its_start(load):
    rows = [f"01/02/2026,{row % 5},{row % 3}" for row in range(5000)]
    dataset = load("\n".join(["day,x,y", *rows, "13/02/2026,0.5,1", "14/02/2026,oops,1"]))
    assert dataset.batch.inputs[0, 0] == np.datetime64("2026-02-01", "s").astype(float)
    assert dataset.batch.inputs[:, 1].tolist() == [*(row % 5 for row in range(5000)), 0.5]
    assert [row.line for row in dataset.skipped] == [5003]


def test_json_keys_may_be_nested_or_come_late(load):
    records = [{"fields": {"co2": row % 9}, "y": row % 2 == 0} for row in range(5000)]
    dataset = load("\n".join(map(json.dumps, [*records, {"late": 2.5, "y": True}, [1]])))
    assert dataset.schema.names == ("fields.co2", "late")
    assert dataset.schema.classes == ("false", "true")
    assert_array_equal(dataset.batch.inputs[-2:], [[4999 % 9, math.nan], [math.nan, 2.5]])
    assert dataset.skipped == [(5002, "the row is not a JSON object")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["18.10.05", "18.00.00"], [65405, 64800]),
        (["18.10.05", "31.10.05"], [1129593600, 1130716800]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1.234", "2,5", "0.25"], [1.234, 2.5, 0.25]),
        (["1,234", "0,125"], [1.234, 0.125]),
    ],
)
def test_a_column_settles_its_own_doubts(load, cells, expected):
    text = "x;y\n" + "".join(f"{cell};{row}\n" for row, cell in enumerate(cells))
    assert load(text).batch.inputs[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "variable", "answer", "first"),
    [
        ("x,y\n01/02/1970,1\n03/02/1970,2\n", "KERNELMESH_DATE_ORDER", "month-first", 86400),
        ('x,y\n"1,234",1\n980,2\n', "KERNELMESH_DECIMAL", "point", 1234),
        ("x;y\n1.234;1\n980;2\n", "KERNELMESH_DECIMAL", "comma", 1234),
        ('x,y\n21.345,1\n"2,5",2\n', "KERNELMESH_DECIMAL", "point", 21.345),
    ],
)
def test_ambiguity_is_refused_until_told(load, monkeypatch, text, variable, answer, first):
    with pytest.raises(InputError, match=f"line 2 of data.csv: 'x' is '.*{variable}={answer}"):
        load(text)
    monkeypatch.setenv(variable, answer)
    assert load(text).batch.inputs[0, 0] == first


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("x,y\n", "a header and no rows"),
        ("Title\na;b\n1;2\n", "no column 'y'; its columns are 'a', 'b'"),
        ('{"a": 1}\n', "no column 'y'; its columns are 'a'"),
        ("1,2\n3,4\n", "has no header"),
        ("x,y\n1,5\n2,5\n", "never varies"),
        ("x,y\n1\n", "no usable row; on line 2"),
        ("y\n1\n2\n", "no column is left"),
        ("x,x,y\n1,2,3\n", "two columns 'x'"),
        ('[{"x": 1, "y": 2}]', "one object on each line"),
        (b"PK\x03\x04\xff", "save the table as CSV"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        ("°C,y\n1,2\n".encode("cp1252"), "not UTF-8"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], "damaged or incomplete"),
        pytest.param("x" * (5 << 20), "longer than the limit", id="long line"),
        pytest.param(",".join(f"x{i}" for i in range(2049)) + ",y", "2,049 inputs", id="wide"),
    ],
)
def test_unusable_files_say_why(load, content, words):
    with pytest.raises(InputError, match=words):
        load(content)


def test_a_misspelled_option_is_refused(load):
    with pytest.raises(InputError, match="no column 'rooom'"):
        load(PLAIN, ignore=["rooom"])


def test_rows_are_numbered_among_all_data_rows_and_may_lack_a_label(load):
    text = "Title\nx,y\n1,5\n2,\noops\n\n,\n3,6\n4,9\n"
    assert load(text).rows.tolist() == [0, 4, 5]
    dataset = load(text, unlabelled=True)
    assert dataset.rows.tolist() == [0, 1, 4, 5]
    assert_array_equal(dataset.batch.labels, [5, math.nan, 6, 9])


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-10-25T02:30:00+02:00", "2026-10-25T02:00:00+01:00", "2026-10-24 20:30-0500"],
        ["2026-10-25 02:30 CEST", "2026-10-25 02:00 CET", "2026-10-25T01:30Z"],
        ["25-10-2026 00:30", "25-10-2026 01:00", "25-10-2026 01:30"],
        [1792888200000, 1792890000000, 1792891800000],
        [20_000_001 - 1800, 20_000_001, 20_000_001 + 1800],
        [46320.0, 46320 + 1 / 48, 46320 + 2 / 48],
    ],
)
def test_times_are_true_seconds_across_zones_and_summer_time(load, cells):
    rows = [f"{cells[at]},{at % 2},{at}" for at in (2, 0, 1)]
    dataset = load("\n".join(["time,x,y", *rows, ",1,7"]), time="TIME")
    assert dataset.times - dataset.times.min() == pytest.approx([3600, 0, 1800], abs=1e-3)
    assert dataset.skipped == [(5, "it has no time")]


def test_the_time_column_is_an_input_unless_ignored(load):
    assert load(PLAIN, time="day").schema == load(PLAIN).schema
    dataset = load(PLAIN, time="day", ignore=["day"])
    assert "day" not in dataset.schema.names
    assert dataset.times.tolist() == [row[0] for row in INPUTS]


def test_a_clock_needs_its_date(load):
    text = "date,clock,y\n1970-01-05,23:00,1\n1970-01-06,01:00,2\n"
    with pytest.raises(InputError, match="--time date,clock"):
        load(text, time="clock")
    assert (load(text, time="date,clock").times / 3600).tolist() == [119, 121]
