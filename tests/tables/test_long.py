import json
import math

import pytest
from numpy.testing import assert_array_equal

from kernelmesh.errors import InputError
from kernelmesh.tables.rows import read_rows

READINGS = [
    (name, value, hour)
    for name, values in {"temp": [4.5, 2, 7, 3], "ref": [30, 10, 20, 50]}.items()
    for hour, value in enumerate(values, 1)
]
INFLUX = """\
#group,false,false,true,false,false,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string
#default,_result,,,,,
,result,table,_start,_time,_value,_field"""
EXPORTS = {
    "home assistant": ("entity_id,state,last_changed", "{0},{1},{3}"),
    "influx": (INFLUX, ",,{0:.1},1970-01-11T00:00:00Z,{3},{1},{0}"),
    "openaq": ("location,datetime,parameter,units,value", "Quay,{3},{0},u{0:.1},{1}"),
    "own names": ("Wann;Was;Wieviel", "{3};{0};{1}"),
    "date and clock": ("date,clock,name,value", "1970-01-11,{2}:00,{0},{1}"),
    "json": ("", json.dumps({"at": "{3}", "name": "{0}", "value": "{1}"}).join("{}")),
}


def export(form, readings=READINGS):
    header, row = EXPORTS[form]
    rows = [row.format(*each, f"1970-01-11T{each[2]:02}:00:00Z") for each in readings]
    return "\n".join([header, *rows])


@pytest.mark.parametrize("form", EXPORTS)
def test_quantities_become_columns(load, tmp_path, form):
    dataset = load(export(form, READINGS[::-1]), "ref")
    assert dataset.schema.names[-1] == "temp"
    (chunk,) = read_rows(tmp_path / "data.csv", dataset.schema)
    for batch in (dataset.batch, chunk.encoded.batch):
        assert (batch.inputs[:, -2] % 86400 / 3600).tolist() == [1, 2, 3, 4]
        assert batch.inputs[:, -1].tolist() == [4.5, 2, 7, 3]
        assert batch.labels.tolist() == [30, 10, 20, 50]


def test_the_target_may_come_far_down(load):
    others = [(f"spare{n}", "", hour) for n in range(250) for hour in range(20)]
    assert len(load(export("home assistant", others + READINGS), "ref").batch) == 4


@pytest.mark.parametrize(
    ("temps", "expected"),
    [({2: 8, 9: 1}, [math.nan, 8, 8, 8]), ({1: 5, 2: 6, 4: 7}, [5, 6, math.nan, 7])],
    ids=["logged as it changes", "logged in step"],
)
def test_an_input_is_what_was_known_at_the_time(load, temps, expected):
    readings = [("temp", value, hour) for hour, value in temps.items()] + READINGS[4:]
    assert_array_equal(load(export("home assistant", readings), "ref").batch.inputs[:, 1], expected)


def test_places_are_not_mixed(load):
    second = export("openaq", [(name, value + 100, hour) for name, value, hour in READINGS])
    text = export("openaq") + second.replace("Quay", "Mill").removeprefix(EXPORTS["openaq"][0])
    dataset = load(text, "ref", keep=["location"])
    assert dataset.kept["location"][:2] == ["Quay", "Mill"]
    assert dataset.batch.inputs[:2, 1].tolist() == [4.5, 104.5]


@pytest.mark.parametrize(
    ("form", "target"),
    [("home assistant", "state"), ("influx", "_value"), ("openaq", "value"), ("json", "value")],
)
def test_pooling_unlike_quantities_is_refused(load, form, target):
    with pytest.raises(InputError, match="mixes quantities"):
        load(export(form), target)


def test_one_quantity_at_several_places_may_be_pooled(load):
    assert len(load(export("home assistant"), "state", keep=["entity_id"]).batch) == 8


def test_a_misspelled_quantity_gets_the_list(load):
    with pytest.raises(InputError, match="'entity_id' has 'temp', 'ref'"):
        load(export("home assistant"), "reff")


def test_two_columns_of_values_need_a_choice(load):
    rows = [f"1970-01-1{day},{name},{value},{-value}" for name, value, day in READINGS]
    text = "\n".join(["day,what,high,low", *rows])
    with pytest.raises(InputError, match='--long "what,COL"'):
        load(text, "ref")
    assert load(text, "ref", long=("what", "low")).batch.labels.tolist() == [-30, -10, -20, -50]


@pytest.mark.parametrize("header", ["table,_time,_measurement,_value", "id,at,statistic_id,mean"])
def test_a_number_for_each_series_does_not_hide_pooling(load, header):
    rows = [f"{len(name)},1970-01-1{day},{name},{value}" for name, value, day in READINGS]
    with pytest.raises(InputError, match="mixes quantities"):
        load("\n".join([header, *rows]), header.split(",")[-1])


def test_a_quantity_in_two_units_is_refused(load):
    with pytest.raises(InputError, match="'ref' is in both 'ur' and 'ppm'"):
        load(export("openaq").replace("ur,50", "ppm,0.05"), "ref")


def test_units_are_known_under_any_name(load):
    text = export("openaq").replace("units,value", "Einheit,Messung").replace("ut,", "°C,")
    assert load(text, "ref").batch.labels.tolist() == [30, 10, 20, 50]
    with pytest.raises(InputError, match="'temp' is in both '°C' and '°F'"):
        load(text.replace("°C,3", "°F,37"), "ref")


def test_values_that_may_mix_quantities_get_a_note(load):
    assert '--long "Was,Wieviel"' in load(export("own names"), "Wieviel").notes[-1]
    assert "--long" not in str(load(export("own names"), "Wieviel", keep=["Was"]).notes)
