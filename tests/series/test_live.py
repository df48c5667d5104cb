"""The jobs on real processes."""

import json
import sqlite3
import time
import urllib.request
from contextlib import closing

import numpy as np
import pytest

from kernelmesh.client import Client
from kernelmesh.errors import InputError
from kernelmesh.sim.ports import free_address
from tests.series.fleets import building, forecast_model, node_of, pump, served, watch_model
from tests.support.fleet import eventually, kernelmesh


def records(batch, names):
    columns = {**dict(zip(names, batch.inputs.T, strict=True)), "site": batch.sites}
    return columns if batch.times is None else columns | {"kwh": batch.labels, "time": batch.times}


def post(address, path, body):
    request = urllib.request.Request(
        f"http://{address}{path}", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=60) as reply:
        return json.load(reply)


def test_a_forecasting_node_keeps_its_histories_through_a_kill(fleet):
    model, http = forecast_model("2h", "24h"), free_address()
    fleet.use_model(model)
    centre = fleet.add("fusion")
    node = fleet.add("a", "--http", http, fusion=centre)
    batch = building(10, site="north")
    with Client(node.address) as client:
        assert client.learn(records(batch[:-1], ["weather"])).learned == len(batch) - 1
        node.kill()
        node.start()
        [forecast] = client.predict(records(batch[-1:], ["weather"]))
    expected = served(node_of(model), batch).values[-1]
    assert [each.value for each in forecast.outputs.values()] == pytest.approx(expected, abs=0.5)
    assert forecast.warnings == ()
    eventually(lambda: centre.status().origins == 1)

    reading = {"site": "North", "time": batch.times[-1], "kwh": batch.labels[-1], "weather": 0}
    answer = post(http, "/v1/predict", reading)
    parts = [f"{part}_{at}" for at in ("2h", "24h") for part in ("prediction", "lower", "upper")]
    assert list(answer) == [*parts, "warnings"]
    assert answer["lower_24h"] < expected[1] < answer["upper_24h"]
    assert post(http, "/v1/predict", {"site": "new", "weather": 1})["prediction_2h"] is None

    with Client(centre.address) as client, pytest.raises(InputError, match="is a fusion centre"):
        client.accept()
    with Client(node.address) as client:
        # With no time, readings fall in the step of their arrival, and are averaged.
        client.learn([{"site": "untimed", "kwh": 4}])
        assert client.predict_one({"site": "untimed", "kwh": 6}).value == pytest.approx(5)
        with pytest.raises(InputError, match="'time' is 'soon', which is not a time"):
            client.learn({"time": "soon", "kwh": 1})
        with pytest.raises(InputError, match="does not watch"):
            client.accept()


def test_an_alarm_outlives_a_kill_and_its_acceptance_a_rebuild(fleet, tmp_path):
    fleet.use_model(watch_model())
    node, names = fleet.add("a"), watch_model().schema.names
    broken = pump(200, seed=1, site="west")
    broken.inputs[:, 1] /= 2
    with Client(node.address) as client:
        client.learn(records(pump(300, site="west"), names))
        *_, last = client.learn(records(broken[:40], names), predict=True).predictions
        assert (last.alarm, last.input, last.value > 1) == (True, "pressure", True)
        node.kill()
        node.start()
        status = kernelmesh("status", "--node", node.address).stdout
        assert "alarms at west (pressure)" in status and "error" not in status
        assert node.metric("kernelmesh_alarming_sites", part="pressure") == 1

        (tmp_path / "row.csv").write_text("site,flow,pressure,current\nwest,30,1,5\n")
        header, row = kernelmesh(
            "predict", tmp_path / "row.csv", "--node", node.address
        ).stdout.split()
        assert (header, row.split(",")[1:3]) == ("score,alarm,input,warnings", ["1", "pressure"])

        assert "at 'west'" in kernelmesh("accept", "--node", node.address).stdout
        node.kill()
        with closing(sqlite3.connect(node.state / "state.db")) as database, database:
            database.execute("UPDATE snapshot SET value = x'00'")
        node.start()
        later = client.learn(records(broken[40:], names), predict=True).predictions
    assert np.mean([each.alarm for each in later]) < 0.03
    assert node.metric("kernelmesh_alarming_sites") == 0


def test_a_watched_reading_that_comes_alone_takes_the_time_of_its_arrival(fleet):
    fleet.use_model(watch_model())
    with Client(fleet.add("a").address) as client:
        reading = {"flow": 30, "pressure": 2, "current": 5}
        client.learn([reading] * 62)
        client.learn(reading)
        # The first of these is late, so it does not end the warm-up of 64 readings.
        for ago_s in 3600, -1:
            assert client.predict_one(reading).warnings
            client.learn(reading | {"time": time.time() - ago_s})
        assert not client.predict_one(reading).warnings


def test_two_targets_join_their_readings_by_time_across_a_kill(fleet, tmp_path):
    sample, asked = tmp_path / "sample.csv", tmp_path / "asked.csv"
    lines = [f"2026-01-01T{at:02}:00Z,a,{at * 7 % 11 / 3},{at % 5},{at % 7}" for at in range(24)]
    sample.write_text("\n".join(["at,unit,raw,no2,o3", *lines]))
    fleet.model, http = tmp_path / "model.km", free_address()
    options = ["--target", "no2", "--target", "o3", "--time", "at", "--site", "unit", "-o"]
    assert kernelmesh("init", sample, *options, fleet.model).returncode == 0
    node = fleet.add("a", "--http", http)

    def learned(*rows):
        return post(http, "/v1/samples", [row | {"unit": "a"} for row in rows])["learned"]

    first = {"at": "2026-01-02T09:59:00Z", "raw": 0}
    assert learned(first, {"at": "2026-01-02T11:00:00+01:00", "o3": 3}) == 0
    assert learned(*({"at": f"2026-01-02T10:{at:02}:00Z", "raw": at} for at in range(30))) == 0
    node.kill()
    node.start()
    assert learned(*({"at": f"2026-01-02T10:{at:02}:00Z", "raw": at} for at in range(30, 60))) == 1
    label = {"at": "2026-01-02T10:00:00+00:00", "no2": 2}
    assert (learned(label), learned(label)) == (1, 0)

    asked.write_text("at,unit,raw\n2026-01-02T12:00Z,a,5\n")
    run = kernelmesh("predict", asked, "--node", node.address)
    assert run.stdout.startswith("prediction_no2,prediction_o3,warnings\n"), run.stderr
