import gzip
import json
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelmesh.errors import InputError
from kernelmesh.tables.block import NOT_TEXT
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
    "windows-1252": PLAIN.encode("cp1252"),
    "utf-16": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "units": each_line(lambda row, _: "{},{},{} deg C,{}m3/h,${}".format(*row.split(",")), HEADER),
    "units and commas": EUROPEAN.replace(";412", " °C;412")
    .replace(";1234", " °C;1234")
    .replace(";980", " °C;980"),
    "spaced signs": PLAIN.replace("-2.5", "- 2.5").replace("21.25", "+ 21.25"),
    "brackets": PLAIN.replace("-2.5", "(2.5)"),
    "trailing minus": PLAIN.replace("-2.5", "2.5-"),
    "repeated spare names": each_line(lambda row, n: row + (",R,R" if n else ",status,status")),
    "date and hour": dates("202603{:02}00"),
    "date and minute": dates("202603{:02}0000"),
    "hour alone": dates("2026-03-{:02}T00"),
    "a for am": dates("3/{}/26 12:00 a"),
    "wrapped heading": each_line(lambda row, number: ("," if number else '"A\nB",') + row),
    "day first": dates("{:02}/03/2026"),
    "month first": dates("3/{}/26"),
    "dotted dates": dates("{:02}.03.2026"),
    "named months": dates("{} Mar 2026"),
    "json lines": each_line(as_json, " "),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(load, tmp_path, form, pack):
    schema = load(PLAIN).schema
    content = SAVED_AS[form]
    dataset = load(pack(content.encode() if isinstance(content, str) else content))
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
        (40, NOT_TEXT),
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
    ("text", "flag", "answer", "first"),
    [
        ("x,y\n01/02/1970,1\n03/02/1970,2\n", "date-order", "month-first", 86400),
        ('x,y\n"1,234",1\n980,2\n', "decimal", "point", 1234),
        ("x;y\n1.234;1\n980;2\n", "decimal", "comma", 1234),
        ('x,y\n21.345,1\n"2,5",2\n', "decimal", "point", 21.345),
    ],
)
def test_ambiguity_is_refused_until_told(load, text, flag, answer, first):
    with pytest.raises(InputError, match=f"line 2 of data.csv: 'x' is '.*--{flag} {answer}"):
        load(text)
    assert load(text, **{flag.replace("-", "_"): answer}).batch.inputs[0, 0] == first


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
        ("x,y,y\n1,2,3\n", "two columns 'y'"),
        ('[{"x": 1, "y": 2}]', "one object on each line"),
        (b"PK\x03\x04\xff", "cannot be read as a workbook"),
        (b"PAR1 cut short", "cannot be read as Parquet"),
        ("x,y\n1,2\n".encode("utf-16-le"), "--encoding"),
        ("x,ю\n1,2\n".encode("cp1251"), "no column 'y'.*--encoding"),
        ("x,y\n1,2,0\n2,4,1\n", "--extra-cell"),
        ("x,z,y\n1,2,3\nZ, x,y\n2,1,4\n", "line 3 of data.csv is a second header"),
        ("x,z,y\n1,2,3\nz (V),x [A],y\n2,1,4\n", "second header"),
        ("time,y\n" + "".join(f"2603130{h}00,{h}\n" for h in range(9)), "time=%y%m%d%H%M"),
        ("time,y\n" + "".join(f"130320260{h},{h}\n" for h in range(9)), "time=%d%m%Y%H"),
        ("x,z,y\n1,2,3\nx,w,y\n2,1,4\n", "second header"),
        ("x,z,y\n1,2,3\n1,2,4\nx,w,z,y\n2,0,1,4\n", "second header"),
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
        [202610250030, 202610250100, 202610250130],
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


def test_a_clock_that_has_not_been_set_gives_no_time(load):
    def skipped(*years):
        rows = "".join(f"{year}-01-01 00:0{at},{at % 2},{at}\n" for at, year in enumerate(years))
        return [line for line, _ in load("at,x,y\n" + rows, time="at").skipped]

    assert skipped(2026, 2026, 1970, 1970, 2026) == [4, 5]
    assert skipped(1970, 1970, 1985, 2000, 2026) == []


def test_a_clock_needs_its_date(load):
    text = "date,clock,y\n1970-01-05,23:00,1\n1970-01-06,01:00,2\n"
    with pytest.raises(InputError, match="--time date,clock"):
        load(text, time="clock")
    assert (load(text, time="date,clock").times / 3600).tolist() == [119, 121]


@pytest.mark.parametrize(("side", "labels"), [("first", [7, 9]), ("last", [5, 6])])
def test_an_extra_cell_goes_where_it_is_told(load, side, labels):
    assert (
        load("x,y\n1,5,7\n2,6,9\n", extra_cell=side, task="regression").batch.labels.tolist()
        == labels
    )


def test_a_replacement_character_is_text_like_any_other(load):
    dataset = load("site,y\nPe\ufffdon,1\nQuay,2\nQuay,3\n")
    assert (dataset.schema.inputs[0].categories, dataset.skipped) == (("Pe\ufffdon", "Quay"), [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["Küche", "€", "ÄÖÜ", "µg/m³"])
def test_the_first_accent_may_come_late(load, encoding, word):
    text = "room,y\n" + f"{'lab':<100},1\n" * 3000 + f"{word},2\n"
    assert set(load(text.encode(encoding)).schema.inputs[0].categories) == {"lab", word}


def test_another_code_page_is_read_when_named(load):
    assert load("ток,y\n1,2\n3,5\n".encode("cp1251"), encoding="cp1251").schema.names == ("ток",)


@pytest.mark.parametrize(
    ("cells", "form", "hours"),
    [
        (["1970010123", "1970010124", "1970010201"], None, [23, 24, 25]),
        (["2026031318", "2026034918"], None, [2026031318 / 3600, 2026034918 / 3600]),
        (["25569.5", "25570"], "serial", [12, 24]),
        (["700102", "700103"], "%y%m%d", [24, 48]),
        (["01.02.00", "02.02.00"], "%H.%M.%S", [62 / 60, 122 / 60]),
        (["3600", "7200"], "epoch", [1, 2]),
    ],
)
def test_times_written_as_numbers(load, cells, form, hours):
    text = "time,y\n" + "".join(f"{cell},{row}\n" for row, cell in enumerate(cells))
    dataset = load(text, time_format=[("TIME", form)] if form else [])
    assert dataset.schema.inputs[0].kind == "time"
    assert dataset.batch.inputs[:, 0] / 3600 == pytest.approx(hours)


def test_an_even_count_is_no_clock_beside_a_real_one(load):
    rows = [f"2026-03-14 09:{row:02},{1_700_000_000 + 500 * row},{row % 3}" for row in range(30)]
    assert load("\n".join(["when,pulses,y", *rows])).schema.names == ("when",)


def test_a_cell_in_another_unit_is_not_taken_at_face_value(load):
    rows = [f"{row % 9} W,{row}" for row in range(20)]
    dataset = load("\n".join(["power,y", *rows, "1.2 kW,5"]))
    assert dataset.skipped == [(22, "'power' is '1.2 kW', which is not a number")]


def test_codes_that_look_like_units_stay_categories(load):
    dataset = load("flat,y\n" + "1a,1\n1b,2\n2a,3\n" * 3)
    assert dataset.schema.inputs[0].categories == ("1a", "1b", "2a")


@pytest.mark.parametrize("blank", ["---", "--.-", "####"])
def test_a_blank_display_is_a_missing_value(load, blank):
    assert_array_equal(load(f"x,y\n1,1\n{blank},2\n").batch.inputs[:, 0], [1, math.nan])


def test_an_unset_clock_gets_the_flag_that_keeps_its_rows(load):
    unset = "2165/165/165 165:165:85"
    text = f"time,y\n{unset},1\n{unset},2\n" + "2026-03-14 09:00,3\n2026-03-14 10:00,4\n" * 2
    assert f"--missing '{unset}'" in load(text).notes[0]
    assert len(load(text, missing=[unset]).batch) == 6


def test_a_column_with_values_only_on_unlabelled_rows_is_left_out(load):
    dataset = load("x,event,y\n4,,1\n,start,\n2,,3\n")
    assert dataset.schema.names == ("x",)
    assert "rows that have a label" in dataset.notes[0]


@pytest.mark.parametrize(("target", "inputs"), [("kwh", ()), (None, ("kwh",))])
def test_a_series_names_its_time_and_site(tmp_path, target, inputs):
    path = tmp_path / "meters.csv"
    path.write_text("Time,Site,kwh\n1970-01-02,Roof,3\n1970-01-03,shed,\n1970-01-04,roof,5\n")
    dataset = load_dataset(path, target, Reading(time="time"), site="site", as_series=True)
    schema = dataset.schema
    assert (schema.names, schema.time, schema.site) == (inputs, "Time", "Site")
    assert dataset.batch.sites == ("roof", "shed", "roof")
    assert (dataset.times / 86400).tolist() == [1, 2, 3]


@pytest.mark.parametrize("start", [202603131800, 1773424800000])
def test_times_that_a_spreadsheet_has_rounded_are_refused(load, start):
    def table(form):
        return "time,y\n" + "".join(f"{start + n:{form}},{n % 3}\n" for n in range(10))

    assert load(table("d")).schema.inputs[0].kind == "time"
    with pytest.raises(InputError, match="a spreadsheet has rounded the times in 'time'"):
        load(table(".5E"))


def test_short_dates_with_the_year_first_need_their_pattern(load):
    text = "day,y\n26/03/13,1\n26/03/14,2\n26/03/15,4\n"
    with pytest.raises(InputError, match="could have the year first"):
        load(text)
    told = load(text, time_format=(("day", "%y/%m/%d"),))
    assert np.diff(told.batch.inputs[:, 0]).tolist() == [86400] * 2
    assert len(load(text, date_order="day-first").batch) == 3


def test_a_second_header_with_new_names_is_refused_and_repeated_units_are_not(load):
    table = "a,b,y\ndeg,pct,ppm\n1.5,2.5,3.5\n5,1,4\nERR,ERR,ERR\n2,7,9\n"
    assert len(load(table + table).batch) == 6
    with pytest.raises(InputError, match=r"line 7 .* second header"):
        load(table + "humidity,temperature,co2\n2,1,3\n")


def test_a_campbell_loggers_rows_of_units_and_processing_are_no_samples(load):
    top = '"TOA5","CR1000"\n"TIMESTAMP","door","y"\n'
    rows = '"2026-03-13 01:00:00","open","on"\n"2026-03-13 02:00:00","shut","off"\n'
    for text in (top + '"TS","",""\n"","Smp","Smp"\n' + rows, top + rows):
        dataset = load(text)
        assert (dataset.schema.classes, len(dataset.batch)) == (("off", "on"), 2)


@pytest.mark.parametrize("form", ["{} /min", "{} kWh/100km", "{} m s-1"])
def test_units_may_be_rates(load, form):
    cells = [form.format(each) for each in (4.5, 2, 7)]
    text = "x,y\n" + "".join(f"{n * n},{cell}\n" for n, cell in enumerate(cells))
    assert load(text).batch.labels.tolist() == [4.5, 2, 7]


@pytest.mark.parametrize("form", ["'{}", '="{}"', "–{}", "{} 1/s"])
def test_numbers_that_cannot_be_read_do_not_become_classes(load, form):
    with pytest.raises(InputError, match="make it plain numbers"):
        load("x,y\n" + "".join(f"{n % 7},{form.format(n % 15)}\n" for n in range(60)))


@pytest.mark.parametrize(("name", "is_time"), [("c1", True), ("uptime_ms", False), ("wh", False)])
def test_a_steady_count_is_no_clock_if_its_name_says_so(load, name, is_time):
    rows = "".join(f"{1_200_000_000 + 600 * n},{n % 7},{n % 5}\n" for n in range(30))
    assert (name in load(f"{name},x,y\n{rows}").schema.names) == is_time


@pytest.mark.parametrize("form", ["{day}. {month}", "{day}-{month}", "{day} {month} 2026"])
def test_numbers_that_a_spreadsheet_has_made_into_dates_are_not_used(load, form):
    months = [None, "Jan", "Feb", "Apr", "May", "Jun"] * 2
    cells = [form.format(day=d, month=m) if m else d for d in range(15, 21) for m in months]
    text = "temp;x;y\n" + "".join(f"{cell};{n % 7};{n % 5}\n" for n, cell in enumerate(cells))
    assert "numbers into dates" in load(text).left_out["temp"]
    with pytest.raises(InputError, match="numbers into dates"):
        load(text, "temp")


def test_a_row_of_sums_does_not_make_classes_a_number(load):
    rows = "".join(f"{n % 4},5;{n % 2}\n" for n in range(600))
    dataset = load(f"x;y\n{rows}1.200,0;300\n")
    assert (dataset.schema.classes, len(dataset.batch)) == (("0", "1"), 600)


def test_readings_in_another_unit_are_not_called_missing(load):
    rows = "".join(f"{n % 9} °C,{n % 5}\n" for n in range(40))
    (note,) = load(f"temp,y\n{rows}70 °F,1\n70 °F,2\n").notes
    assert "mixes numbers in '°C', '°F'" in note


def test_a_column_of_units_that_differ_gets_a_note(load):
    (note,) = load("temp,in,y\n" + "20,°C,1\n21,°C,2\n70,°F,3\n" * 2).notes
    assert "'in' has '°C', '°F'" in note


@pytest.mark.parametrize(
    ("first", "notes"),
    [("1970-01-01 00:00:07", 1), ("01.01.1970 00:00", 1), ("2026-03-14 08:00:00.1970", 0)],
)
def test_a_clock_that_has_not_been_set_gets_a_note(load, first, notes):
    dataset = load(f"at,y\n{first},1\n2026-03-14 09:00,2\n2026-03-14 10:00,4\n")
    assert ["not to have been set" in note for note in dataset.notes] == [True] * notes
