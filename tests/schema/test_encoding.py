import math
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_INPUTS
from kernelmesh.samples import encode
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import SAMPLE_ID, Input, Kind, Schema

NAN = math.nan
INPUTS = (Input("temp"), Input("room", Kind.CATEGORY, ("hall", "lab")), Input("at", Kind.TIME))
ENCODER = Encoder(Schema(INPUTS, "fan", ("OFF", "ON"), ("-200", "1")))
REGRESSION = Encoder(Schema(INPUTS, "fan", (), ("-200",)))


def test_order_case_and_extra_keys_change_nothing():
    encoded = ENCODER.records(
        [
            {"temp": 0, "room": "lab", "at": "1970-01-02", "fan": "ON"},
            {"rssi": [1], "FAN": True, " At": 86400, "Room": "LAB", "Temp ": "0"},
            {"TEMP": 9, "temp": 0, "Temp": 9, "room": "lab", "at": 86400, "fan": "on"},
        ]
    )
    assert encoded.batch.inputs.tolist() == [[0, 1, 86400]] * 3
    assert encoded.batch.labels.tolist() == [1] * 3
    assert encoded.batch.ids == ()


def test_names_that_differ_only_in_case_need_an_exact_match():
    encoder = Encoder(Schema((Input("ab"), Input("AB")), "y"))
    assert_array_equal(encoder.records([{"AB": 2, "Ab": 3}]).batch.inputs, [[NAN, 2]])


def test_a_bad_row_is_refused_by_name_and_costs_no_other():
    encoded = ENCODER.records(
        [{}, {"tmp": 2, "fan": "ON"}, {"temp": 3}, {"temp": "warm"}, {"temp": 2, "fan": "HALF"}, 7]
    )
    assert encoded.rows.tolist() == [2]
    assert_array_equal(encoded.batch.labels, [NAN])
    assert encoded.rejections == [
        (0, "", "no input is named; the model expects 'temp', 'room', 'at'"),
        (1, "", "no input is named; the model expects 'temp', 'room', 'at'"),
        (3, "temp", "'temp' is 'warm', which is not a number"),
        (4, "fan", "'fan' is 'HALF', which is not one of the classes 'OFF', 'ON'"),
        (5, "", "a sample must be an object of named values"),
    ]


def test_a_reason_is_one_short_line_whatever_was_sent():
    nested = []
    for _ in range(5000):
        nested = [nested]
    for value in ("x\n\x1b[2J" * 9999, nested):
        (rejection,) = ENCODER.records([{"temp": value}]).rejections
        assert rejection.reason.isprintable() and len(rejection.reason) < 150


def test_an_unknown_category_is_missing_and_counted():
    encoded = ENCODER.records(
        [{"room": "attic", "temp": 2}, {"room": None}, {"room": "attic", "temp": "warm"}]
    )
    assert_array_equal(encoded.batch.inputs[:, :2], [[2, NAN], [NAN, NAN]])
    assert encoded.unknown_categories == 1


def test_the_target_is_not_read_without_labels():
    encoded = ENCODER.records([{"temp": 2, "fan": "HALF"}, {"temp": 2, "fan": "ON"}], labels=False)
    assert_array_equal(encoded.batch.labels, [NAN, NAN])


def test_sample_ids():
    encoded = ENCODER.records(
        [
            {"temp": 2, SAMPLE_ID: 7},
            {"temp": 2},
            {SAMPLE_ID: 7.0, "fan": "ON"},
            {SAMPLE_ID: "7"},
            {"temp": 2, SAMPLE_ID: "x" * 65},
            {"temp": 2, SAMPLE_ID: "\ud800"},
        ]
    )
    assert encoded.batch.ids == ("7", "", "7")
    assert np.isnan(encoded.batch.inputs[2]).all()
    assert [each.field for each in encoded.rejections] == ["", SAMPLE_ID, SAMPLE_ID]


CELLS = st.one_of(
    st.floats(),
    st.integers(),
    st.sampled_from([None, True, "", "n/a", "-200", "2.5", "1_0", "lab", "ON", "09:30", [1]]),
    st.text(max_size=4),
)


@given(
    st.sampled_from([ENCODER, REGRESSION]),
    st.lists(st.sampled_from(["temp", "Room", "at", "fan", SAMPLE_ID, "extra"]), min_size=1),
    st.lists(st.lists(CELLS, min_size=6, max_size=6), max_size=4),
    st.booleans(),
)
def test_every_way_in_gives_the_same_result(encoder, names, rows, labels):
    records = [dict(zip(dict.fromkeys(names), row, strict=False)) for row in rows]
    by_row = encoder.records(records, labels)
    by_column = encoder.columns({name: [r[name] for r in records] for name in names}, labels)
    checked = encoder.check(by_row.batch)
    for other in (by_column, checked):
        assert_array_equal(other.batch.inputs, by_row.batch.inputs, strict=True)
        assert_array_equal(other.batch.labels, by_row.batch.labels, strict=True)
        assert list(filter(None, other.batch.ids)) == list(filter(None, by_row.batch.ids))
    assert by_column.rows.tolist() == by_row.rows.tolist()
    assert by_column[2:] == by_row[2:]
    assert not np.isinf(by_row.batch.inputs).any()


def test_data_frame_columns():
    frame = pd.DataFrame(
        {
            "temp": pd.array([2, None, -200], "Int64"),
            "room": pd.Categorical(["lab", None, "hall"]),
            "at": pd.to_datetime(["1970-01-02 01:00", None, "1970-01-01 00:01"]),
            "fan": [True, False, True],
        }
    )
    for columns in (dict(frame.items()), {name: frame[name].to_numpy() for name in frame}):
        batch = ENCODER.columns(columns).batch
        assert_array_equal(batch.inputs, [[2, 1, 90000], [NAN, NAN, NAN], [NAN, 0, 60]])
        assert batch.labels.tolist() == [1, 0, 1]


def test_packed_rows_are_cleaned_without_touching_the_original():
    inputs = np.array([[np.inf, 1, 1], [-200, 2, 0], [5, 0.5, 0], [5, -1, 0], [5, 0, 0]])
    labels = np.array([1, NAN, np.inf, 2, 0])
    inputs.flags.writeable = labels.flags.writeable = False
    encoded = ENCODER.check(Batch(inputs, labels, ("a", "b", "c", "d", "e" * 65)))
    assert_array_equal(encoded.batch.inputs, [[NAN, 1, 1], [NAN, NAN, 0], [5, NAN, 0]])
    assert_array_equal(encoded.batch.labels, [1, NAN, NAN])
    assert [each[:2] for each in encoded.rejections] == [(3, "fan"), (4, SAMPLE_ID)]
    assert encoded.unknown_categories == 2


def test_wrong_shapes_are_refused():
    with pytest.raises(InputError, match="one length"):
        ENCODER.columns({"temp": [1, 2], "fan": ["ON"]})
    with pytest.raises(InputError, match="3 inputs"):
        ENCODER.check(Batch(np.zeros((1, 2)), np.zeros(1)))


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda names: Schema(tuple(map(Input, names)), "y"), MAX_INPUTS),
        (lambda names: Schema(INPUTS, "y", names), MAX_CLASSES),
        (lambda names: Input("x", Kind.CATEGORY, names), MAX_CATEGORIES),
    ],
)
def test_limits(build, limit):
    build(tuple(map(str, range(limit))))
    with pytest.raises(InputError, match=f"the limit is {limit:,}"):
        build(tuple(map(str, range(limit + 1))))


@pytest.mark.parametrize("target", ["temp", SAMPLE_ID])
def test_a_name_has_one_meaning(target):
    with pytest.raises(InputError, match="reserved or used twice"):
        Schema(INPUTS, target)


def test_a_name_that_is_a_path_is_found_in_nested_values():
    encoder = Encoder(Schema((Input("rssi"), Input("air.pm2.5")), "fields.co2"))
    nested = {"rssi": 1, "Air": {"pm2.5": 2}, "fields": {"co2": 3}}
    batch = encoder.records([nested, {"rssi": 1, "air.pm2.5": 2, "fields.co2": 3}]).batch
    assert (batch.inputs.tolist(), batch.labels.tolist()) == ([[1, 2]] * 2, [3, 3])


NUMBERS = Encoder(Schema((Input("a"), Input("b")), "fan", ("0", "7"), ("-200",)))
READINGS = st.floats() | st.integers() | st.sampled_from([-200, -200.0, True, None, "1_0", 10**400])


@given(READINGS, READINGS, st.sampled_from([0, 7.0, 3, None]))
def test_plain_numbers_are_read_as_any_other_record_is(a, b, label):
    others = {"A": 5, "FAN": label, SAMPLE_ID: "one"}
    plain = NUMBERS.records([{"a": a, "b": b, **others}])
    mapping = NUMBERS.records([OrderedDict(a=a, b=b, **others)])
    assert plain.rejections == mapping.rejections
    assert plain.batch.pack() == mapping.batch.pack()


def test_a_decimal_matches_a_missing_code():
    encoder = Encoder(Schema((Input("a"), Input("b")), "fan", (), ("-999.9",)))
    batch = encoder.records([{"a": Decimal("-999.9"), "b": Decimal("1.5")}]).batch
    assert_array_equal(batch.inputs, [[NAN, 1.5]])


@pytest.mark.parametrize(
    "value", [np.datetime64("2020-01-01", "ns"), np.array(1.5), np.ma.masked, Decimal("sNaN")]
)
def test_what_merely_turns_into_a_float_is_no_plain_number(value):
    encoder = Encoder(Schema((Input("a"), Input("b")), "fan"))
    assert [each.field for each in encoder.records([{"a": value, "b": 2.0}]).rejections] == ["a"]


@given(
    st.lists(st.tuples(st.floats() | st.just(-200), st.sampled_from([0, 7, 3, NAN])), min_size=1)
)
def test_an_array_of_numbers_is_read_as_its_rows_are(rows):
    cells, labels = np.array(rows, float).T
    array = encode(NUMBERS, np.column_stack([cells, cells]), labels)
    records = NUMBERS.records(
        [
            {"a": a, "b": a, "fan": label}
            for a, label in zip(cells.tolist(), labels.tolist(), strict=True)
        ]
    )
    assert array.rejections == records.rejections
    assert_array_equal(array.batch.inputs, records.batch.inputs)
    assert_array_equal(array.batch.labels, records.batch.labels)


def test_times_and_sites_travel_with_their_rows():
    schema = Schema((Input("at", Kind.TIME),), "y", time="at", site="site")
    columns = {"AT": ["1970-01-01T02:00+01:00", None], "site": ["Roof", None], "y": [1, 2]}
    records = [{name: cells[row] for name, cells in columns.items()} for row in range(2)]
    encoder = Encoder(Schema.unpack(schema.pack()))
    for batch in (encoder.columns(columns).batch, encoder.records(records).batch):
        batch = encoder.check(Batch.unpack(Batch.join([batch[:1], batch[1:]]).pack(), 1)).batch
        assert (batch.inputs[0, 0], batch.times[0], batch.sites) == (7200, 3600, ("roof", ""))
        assert np.isnan(batch.times[1])


def test_a_forecast_needs_no_input_and_always_reads_its_target():
    encoder = Encoder(Schema((), "kwh", horizons=("1h",)))
    encoded = encoder.records([{"kwh": 3}, {"other": 1}], labels=False)
    assert Batch.unpack(encoded.batch.pack(), 0).labels.tolist() == [3]
    assert "expects 'kwh'" in encoded.rejections[0].reason


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_a_column_of_numpys_times_reads_as_its_cells_do(unit):
    encoder = Encoder(Schema((Input("seen", Kind.TIME),), "y", time="at"))
    times = np.array(["2026-03-14T09:26:53.25", "NaT", "1969-12-30"], f"M8[{unit}]")
    whole = encoder.columns({"seen": times, "at": times}).batch
    cells = encoder.records([{"seen": each, "at": each} for each in times]).batch
    assert_array_equal(whole.inputs, cells.inputs)
    assert_array_equal(whole.times, cells.times)
