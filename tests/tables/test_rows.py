import io
import math
import os
import random
import tracemalloc

import pytest
from numpy.testing import assert_array_equal

from kernelmesh.errors import InputError
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.tables.delimited import Delimited
from kernelmesh.tables.reading import Dialect
from kernelmesh.tables.rows import read_rows

SCHEMA = Schema((Input("a"), Input("b")), "y")
DATED = Schema((Input("day", Kind.TIME),), "y")


def read(text, schema=SCHEMA, **options):
    return list(read_rows(io.BytesIO(text.encode(errors="surrogateescape")), schema, **options))


def test_every_row_is_accounted_for_by_its_line():
    chunks = read("Title\nY,b,A\n1,2,3\n1,2\n\n1,x,3\n,5,6\n7,8,9\n", chunk_rows=5)
    assert [chunk.lines for chunk in chunks] == [[3, 4, 6, 7], [8]]
    encoded = chunks[0].encoded
    assert encoded.rows.tolist() == [0, 3]
    assert [each[:2] for each in encoded.rejections] == [(1, ""), (2, "b")]
    assert encoded.batch.inputs.tolist() == [[3, 2], [6, 5]]
    assert_array_equal(encoded.batch.labels, [1, math.nan])
    assert 0 < chunks[0].progress < chunks[1].progress == 1


def test_absent_columns_are_noted_once():
    first, second = read("a,z\n1,2\n3,4\n", chunk_rows=1)
    assert first.notes == [
        "the input lacks 'b', which will count as missing",
        "the input lacks the target 'y', so its rows are not learned",
    ]
    assert second.notes == []


@pytest.mark.parametrize("text", ["c,y\n1,2\n", "c,d\n1,2\n", '{"c": 1}\n'])
def test_a_file_with_no_input_is_an_error(text):
    with pytest.raises(InputError, match="its columns are 'c'"):
        read(text)


def test_without_labels_the_target_is_neither_needed_nor_read():
    for text in ("a,b\n1,2\n", 'a,b,y\n1,2,"1,234"\n'):
        (chunk,) = read(text, labels=False)
        assert (chunk.encoded.batch.inputs.tolist(), chunk.notes) == ([[1, 2]], [])


def test_unknown_categories_are_counted_and_noted_once():
    schema = Schema((Input("room", Kind.CATEGORY, ("lab",)),), "y")
    chunks = read("room,y\nlab,1\nattic,2\nshed,3\n", schema, chunk_rows=1)
    assert [chunk.encoded.unknown_categories for chunk in chunks] == [0, 1, 1]
    assert [len(chunk.notes) for chunk in chunks] == [0, 1, 0]


def test_a_file_of_late_labels():
    (chunk,) = read("sample_id,y\n007,2\n")
    assert (chunk.encoded.batch.ids, chunk.notes) == (("007",), [])


def test_json_records_have_their_own_keys():
    (chunk,) = read('{"a": 1, "b": NaN}\n{"A": 2, "y": 3}\n{}\n{"a": 1,\n{"a": "\\ud800"}\n')
    assert_array_equal(chunk.encoded.batch.inputs, [[1, math.nan], [2, math.nan]])
    assert [each.row for each in chunk.encoded.rejections] == [2, 3, 4]


def test_a_quoted_line_break_may_straddle_chunks():
    chunks = read('a,note,b\n1,"x\ny",2\n3,z,4\n', chunk_rows=1)
    assert [(c.lines, c.encoded.batch.inputs.tolist()) for c in chunks] == [
        ([2], [[1, 2]]),
        ([4], [[3, 4]]),
    ]


def test_a_later_date_settles_the_first_chunk(tmp_path):
    path = tmp_path / "days.csv"
    path.write_text("day,y\n01/02/1970,1\n01/13/1970,2\n")
    assert next(read_rows(path, DATED, chunk_rows=1)).encoded.batch.inputs[0, 0] == 86400


def test_serial_dates_are_pointed_out():
    with pytest.raises(InputError, match="day=serial"):
        read("day,y\n46095.5,1\n", DATED)


@pytest.mark.parametrize(
    ("start", "row"),
    [("starting\na;b;y\n", "{};2,5;3\n"), ("", '{{"a": {}, "b": 2.5, "y": 3}}\n')],
)
def test_a_pipe_yields_each_row_as_it_comes(start, row):
    """Any look-ahead would block here for good, as the next row is not yet written."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as source, os.fdopen(writer, "wb", buffering=0) as sink:
        chunks = read_rows(source, SCHEMA)
        sink.write(start.encode())
        for value in range(3):
            sink.write(row.format(value).encode())
            chunk = next(chunks)
            assert (chunk.encoded.batch.inputs.tolist(), chunk.progress) == ([[value, 2.5]], None)
        sink.close()
        assert list(chunks) == []
        assert not source.closed


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        path = tmp_path / "long.csv"
        path.write_text("a,b,y\n" + "1.000000000001,2.000000000001,3.000000000001\n" * rows)
        tracemalloc.start()
        try:
            assert sum(len(chunk.lines) for chunk in read_rows(path, SCHEMA)) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100_000) < 1.3 * peak(20_000)


@pytest.mark.parametrize("units", ["-,-,,-", "n/a,?,rpm,", "-,-,m3,ppm"])
def test_units_that_look_like_missing_values_are_no_sample(units):
    (chunk,) = read(f"a,b,other,y\n\n{units}\n1,2,3,4\n-,-,,-\n", labels=False)
    assert (chunk.lines, chunk.encoded.rows.tolist()) == ([3, 4, 5], [1, 2])
    assert "units" in chunk.encoded.rejections[0].reason


@pytest.mark.parametrize("row", ["nan,nan,", "-,-,09:26", "-,0,-"])
def test_a_first_row_may_lack_its_readings(row):
    assert read(f"a,b,clock\n{row}\n")[0].encoded.rejections == []


@pytest.mark.parametrize("chunk_rows", [1, 2, 3, 4])
def test_a_total_is_found_wherever_the_chunks_end(chunk_rows):
    def rejected(*names):
        text = "name,a,y\n" + "".join(f"{name},1,2\n" for name in names) + ",,\n"
        chunks = read(text, chunk_rows=chunk_rows)
        return [chunk.lines[each.row] for chunk in chunks for each in chunk.encoded.rejections]

    assert rejected("p", "q", "Total") == [4]
    assert rejected("p", "q", "Sum:", "Average") == [4, 5]
    assert rejected("p", "average", "average", "average") == []
    assert rejected("p", "total", "q") == rejected("total", "q", "total") == []


def test_a_total_need_not_be_named_in_the_first_column():
    (chunk,) = read("id,name,a,y\n1,p,1,2\n2,q,3,4\n,Total,4,6\n")
    assert [each.reason for each in chunk.encoded.rejections] == ["the row is a 'Total' row"]


def test_json_lines_may_spell_nan_as_c_does():
    (chunk,) = read('{"a": -nan, "b": 2, "y": inf}\n')
    assert_array_equal(chunk.encoded.batch.inputs, [[math.nan, 2]])


@pytest.mark.parametrize("chunk_rows", [1, 2, 1000])
def test_for_predictions_an_empty_row_keeps_its_place_unless_it_is_padding(chunk_rows):
    text = "a,b\n1,2\n,\n\n3,4\n,\n,\n"
    chunks = read(text, labels=False, chunk_rows=chunk_rows)
    assert [line for chunk in chunks for line in chunk.lines] == [2, 3, 5]
    assert sum(len(chunk.encoded.rejections) for chunk in chunks) == 1
    assert [line for chunk in read(text, chunk_rows=chunk_rows) for line in chunk.lines] == [2, 5]


@pytest.mark.parametrize("empty", ["", '""'])
def test_a_single_column_keeps_its_empty_rows_for_predictions(empty):
    (chunk,) = read(f"a\n1\n{empty}\n3\n{empty}\n", labels=False)
    assert (chunk.lines, chunk.encoded.rows.tolist()) == ([2, 3, 4], [0, 2])


def test_earlier_plain_rows_settle_a_doubt_in_a_stream():
    chunks = read('a,b\n0.25,1\n"1,234",1\n"2,5",1\n21.345,1\n', chunk_rows=1)
    assert [chunk.encoded.batch.inputs[0, 0] for chunk in chunks] == [0.25, 1234, 2.5, 21.345]


def test_splitting_lines_together_gives_what_splitting_each_does(monkeypatch):
    rows = ["lab,1,2", "hall,,3", ",4,", " , ,", "", "a,1", "b,1,2,3", "name,a,y", "name,1,y"]
    rows += ["-,-,-", "Total,5,6", '"p,q",7,8', "l\udc81b,9,0"]
    rng = random.Random(0)
    texts = ["\n".join(["name,a,y", *rng.choices(rows, k=4)]) for _ in range(300)]

    def outcomes():
        for text in texts:
            try:
                chunks = read(text, labels=False, chunk_rows=2)
                yield [(c.lines, c.encoded.rejections, repr(c.encoded.batch)) for c in chunks]
            except InputError as error:
                yield str(error)

    together = list(outcomes())
    monkeypatch.setattr(Delimited, "_regular_block", lambda *_: None)
    assert list(outcomes()) == together


def test_a_bad_byte_spoils_its_row_on_any_of_its_lines():
    (chunk,) = read('a,note\n0,é\n1,"x\ny\udcff"\n2,z\n')
    assert [each.row for each in chunk.encoded.rejections] == [1]


def test_a_stream_can_name_more_missing_codes():
    (chunk,) = read("a,b\nERR,2\nERR,3\n")
    assert "--missing" in chunk.notes[-1]
    (chunk,) = read("a,b\nERR,2\n", dialect=Dialect(missing=("err",)))
    assert_array_equal(chunk.encoded.batch.inputs, [[math.nan, 2]])


def test_a_category_keeps_what_looks_like_a_unit():
    schema = Schema((Input("supply", Kind.CATEGORY, ("12 V", "5 V")),), "y")
    (chunk,) = read("supply,y\n5 V,1 A\n5 V,2 A\n", schema)
    batch = chunk.encoded.batch
    assert (batch.inputs.tolist(), batch.labels.tolist()) == ([[1], [1]], [1, 2])


def test_a_space_in_a_name_matches_an_underscore():
    (chunk,) = read("Temp C\n4\n", Schema((Input("temp_c"),), "y"))
    assert chunk.encoded.batch.inputs.tolist() == [[4]]


@pytest.mark.parametrize("text", ["a,y\n1,2\n", "a,z\n1,2\n", "sample_id,z\nq,2\n"])
def test_a_file_may_lack_any_of_several_targets(text, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text)
    schema = Schema((Input("a"), Input("z")), "y", other_targets=("z",))
    assert [chunk.notes for chunk in read_rows(path, schema)] == [[]]


@pytest.mark.parametrize("chunk_rows", [1, 7, 20, 1000])
@pytest.mark.parametrize(
    ("last", "is_total"),
    [(",59,30", True), (",,30", True), ("0,0,30.1", True), ("9,2,30", False), ("9,590,300", False)],
)
def test_a_row_of_sums_needs_no_name(chunk_rows, last, is_total):
    rows = "".join(f"{n % 3},{2 + n % 3},{1 + n % 2}\n" for n in range(20))
    chunks = read(f"a,b,y\n{rows}{last}\n,,\n", chunk_rows=chunk_rows)
    rejected = [(c.lines[row], why) for c in chunks for row, _, why in c.encoded.rejections]
    assert rejected == [(22, "the row sums those above it")] * is_total
    assert sum(len(chunk.encoded.batch) for chunk in chunks) == 21 - is_total


def test_a_reading_may_equal_the_sum_of_a_few():
    assert read("a,y\n1,1\n0,0\n1,1\n2,2\n")[0].encoded.rejections == []


@pytest.mark.parametrize("chunk_rows", [1, 1000])
def test_a_change_of_unit_is_named(chunk_rows):
    rows = "".join(f"{n} °{'CF'[n > 10]},1,{n % 3}\n" for n in range(20))
    chunks = read(f"a,b,y\n{rows}", chunk_rows=chunk_rows)
    (note,) = [note for chunk in chunks for note in chunk.notes]
    assert "'a' mixes numbers in '°C', '°F'" in note
