"""`simulate` and `demo` in time order, with hidden and late labels, and on series."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kernelmesh.cli.main import kernelmesh
from kernelmesh.errors import InputError
from tests.series.fleets import START, building, pump
from tests.support.fleet import kernelmesh as run_process


@pytest.fixture(autouse=True)
def in_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(line):
    return CliRunner().invoke(kernelmesh, line.split(), catch_exceptions=False)


def simulate(table, options):
    """The figures, and the predictions by row."""
    table.to_csv("data.csv", index=False)
    figures = json.loads(invoke(f"simulate data.csv {options} --predictions out.csv --json").stdout)
    return figures, pd.read_csv("out.csv", index_col="row")


def units(rows=300):
    """Three sites, one after another, that all report every hour."""
    raw = np.random.default_rng(0).uniform(0, 10, rows)
    hours = np.arange(rows) % (rows // 3)
    sites = np.repeat(["a", "b", "c"], rows // 3)
    return pd.DataFrame({"time": START + 3600 * hours, "unit": sites, "raw": raw, "ppm": 2 * raw})


CALIBRATE = "--target ppm --site unit --time time"


def test_predictions_are_by_file_row_and_include_rows_without_a_label():
    table = units().astype({"raw": object})
    table.loc[250, "ppm"], table.loc[7, "raw"] = None, "broken"
    figures, served = simulate(table, CALIBRATE)
    assert list(served) == ["prediction", "lower", "upper", "warnings"]
    assert list(served.index) == [row for row in range(300) if row != 7]
    assert served.prediction[250] == pytest.approx(2 * table.raw[250], abs=1)
    # In time order, the first fifth of the labelled rows are every site's first 20 hours.
    scored = served.index[served.index % 100 >= 20].drop(250)
    assert (figures["samples"], figures["skipped"], figures["scored"]) == (299, 1, len(scored))
    assert figures["error"] == pytest.approx(((served.prediction - table.ppm)[scored] ** 2).mean())


def test_labels_on_rows_of_their_own_are_joined_to_their_hours_readings():
    raw = np.random.default_rng(0).uniform(0, 10, (100, 4))
    readings = pd.DataFrame({"time": START + 900 * np.arange(400), "raw": raw.ravel()})
    labels = pd.DataFrame({"time": START + 3600 * np.arange(101), "ppm": [*2 * raw.mean(1), 7]})
    options = "--target ppm --time time --nodes 1"
    figures, served = simulate(pd.concat([labels, readings]), options)
    assert figures["scored"] == 80  # the last label has no readings
    np.testing.assert_allclose(served.prediction[50:100], labels.ppm[50:100], atol=0.5)
    assert "left out" not in invoke("init data.csv --target ppm --time time -o model.km").output


def test_a_forecasts_other_columns_may_have_rows_of_their_own():
    batch = building(3)
    loads = pd.DataFrame({"time": batch.times, "kwh": batch.labels})
    weather = pd.DataFrame({"time": batch.times, "outside": batch.inputs[:, 0]})
    options = "--target kwh --time time --forecast 2h"
    apart = simulate(pd.concat([weather, loads]), options)[1].prediction_2h[72:]
    np.testing.assert_allclose(apart, simulate(loads.merge(weather), options)[1].prediction_2h)


def test_a_forecast_can_start_from_a_sample_that_never_varies():
    night = pd.DataFrame({"time": START + 3600 * np.arange(5), "kw": 0})
    assert (simulate(night, "--target kw --time time --forecast 1h")[1].prediction_1h == 0).all()


def test_an_unlabelled_sites_labels_reach_nothing_but_its_own_score():
    table = units()
    figures, served = simulate(table, f"{CALIBRATE} --unlabelled C")
    table.loc[table.unit == "c", "ppm"] += 100
    changed, served_again = simulate(table, f"{CALIBRATE} --unlabelled C")
    pd.testing.assert_frame_equal(served, served_again)
    assert changed["error"] == figures["error"]
    assert figures["unlabelled_error"] < 1 < 9000 < changed["unlabelled_error"]
    assert figures["unlabelled_samples"] == 81


@pytest.mark.parametrize(("delay", "first_hour"), [("10h", 60), ("30", 60)])
def test_a_late_label_is_used_once_it_is_due_and_not_before(delay, first_hour):
    table = units()
    _, served = simulate(table, f"{CALIBRATE} --label-delay {delay}")
    table.loc[table.index % 100 >= 50, "ppm"] += 3
    _, changed = simulate(table, f"{CALIBRATE} --label-delay {delay}")
    hours = served.index[served.prediction != changed.prediction] % 100
    assert first_hour <= hours.min() <= first_hour + 10


def test_several_targets_are_scored_each_on_its_own_labels():
    table = units().assign(o3=lambda rows: (50 - rows.raw).where(rows.index % 2 == 0))
    figures, served = simulate(table, f"{CALIBRATE} --target o3 --label-delay 3")
    assert list(served)[::3] == ["prediction_ppm", "prediction_o3", "warnings"]
    assert (figures["scored_ppm"], figures["scored_o3"]) == (240, 120)
    assert figures["error_second_half_ppm"] < 1 and figures["error_second_half_o3"] < 1


def meters(days=8):
    batches = [building(days, seed, site, size) for seed, site, size in [(1, "a", 1), (2, "b", 50)]]
    columns = [{"time": each.times, "meter": each.sites, "kwh": each.labels} for each in batches]
    return pd.concat(map(pd.DataFrame, columns), ignore_index=True)


def test_a_forecast_stands_on_the_row_where_it_was_made():
    table = meters()
    figures, served = simulate(table, "--target kwh --site meter --forecast 1h,6h")
    parts = [f"{part}_{at}" for at in ("1h", "6h") for part in ("prediction", "lower", "upper")]
    assert list(served) == [*parts, "warnings"]
    later = table.time >= table.time.median()
    outcome, yesterday = (table.groupby("meter").kwh.shift(by) for by in (-6, 18))
    errors = [
        (each - outcome)[later].abs().groupby(table.meter).mean()
        for each in (served.prediction_6h, yesterday)
    ]
    assert figures["relative_error_6h"] == pytest.approx((errors[0] / errors[1]).mean())
    assert figures["relative_error_1h"] < 1


def test_rows_without_times_are_a_step_apart():
    table, options = meters(4), "--target kwh --site meter --forecast 2h"
    timed, untimed = (
        simulate(table, options),
        simulate(table.drop(columns="time"), f"{options} --step 1h"),
    )
    pd.testing.assert_frame_equal(timed[1], untimed[1])


def pumps():
    table = pd.DataFrame(pump(400).inputs, columns=["flow", "=pressure", "current"])
    table.loc[350:, "=pressure"] /= 2
    return table


def test_watching_gives_a_score_an_alarm_and_an_input():
    figures, served = simulate(pumps(), "--watch")
    assert list(served) == ["score", "alarm", "input", "warnings"]
    assert (served.alarm == (served.score > 1)).all() and served.alarm.dtype == int
    assert set(zip(served.alarm[350:], served.input[350:], strict=True)) == {(1, "'=pressure")}
    assert figures["alarms"] == served.alarm.sum() < 60 and figures["method"] == "watch"


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (meters(3), "--target kwh --site meter --forecast 1h,2h", "fleet 2h"),
        (pumps(), "--watch", "watch over 3 inputs; 1 node"),
    ],
)
def test_demo_runs_a_series_on_real_nodes(table, options, words):
    table.to_csv("data.csv", index=False)
    run = run_process("demo", "data.csv", *options.split())
    assert (run.returncode, words in run.stdout) == (0, True), run.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target kwh --forecast 1h", "name the column that tells those apart with --site"),
        ("--target kwh --site meter --forecast 90min", "not one or more whole steps of 1h"),
        ("--target kwh --site meter --forecast 1h,", "'' is not a duration"),
        ("--target kwh --site meter --forecast 1h --step soon", "'soon' is not a duration"),
        ("--target kwh --site meter --forecast 1h --ignore time", "needs the column of times"),
        ("--target kwh --site meter --forecast 1h --method omkl", "omkl cannot forecast"),
        ("--target kwh --site meter --forecast 1h --shuffle 1", "stays whole and in order"),
        ("--target kwh --site meter --forecast 1h --watch", "--watch goes with neither"),
        ("--target kwh --watch", "--watch takes no --target"),
        ("--target kwh --target meter", "each must be a column of numbers"),
        ("--target kwh --site meter --unlabelled z", "no site is 'z'"),
        ("--target kwh --site meter --unlabelled a --unlabelled b", "none of the rows"),
        ("--target kwh --label-delay 1h", "needs --time"),
        ("--target kwh --label-delay -1", "is not a duration"),
        ("--target kwh --predictions data.csv", "is the data"),
    ],
)
def test_a_bad_option_is_named(options, words):
    meters(2).to_csv("data.csv", index=False)
    try:
        message = invoke(f"simulate data.csv {options}").stderr
    except InputError as error:
        message = str(error)
    assert words in message
    assert Path("data.csv").read_text().startswith("time,meter")
