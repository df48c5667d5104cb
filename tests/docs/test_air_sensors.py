"""docs/guide/air-sensors.md, as written, on a made-up file with the shape of the real one."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from kernelmesh.model.file import Model
from tests.docs.manual import blocks
from tests.gateways.broker import Broker
from tests.support.fleet import eventually
from tests.support.programs import find_program

HEADER = (
    "Date;Time;CO(GT);PT08.S1(CO);NMHC(GT);C6H6(GT);PT08.S2(NMHC);NOx(GT);PT08.S3(NOx);NO2(GT);"
    "PT08.S4(NO2);PT08.S5(O3);T;RH;AH;;"
)
# Each column from CO(GT) on, near the reading that the page publishes, and its change with CO.
TYPICAL = [2.2, 1071, 200, 11.9, 1047, 265, 654, 168, 1129, 816, 28.5, 13.1, 0.5028]
SLOPES = [1, 130, 50, 4, 170, 60, -120, 30, 200, 150, 0, 0, 0]


def write_log(path, hours=400):
    rng, lines = np.random.default_rng(0), [HEADER]
    for hour in range(hours):
        row = TYPICAL * rng.normal(1, 0.02, 13) + np.multiply(SLOPES, rng.uniform(-1, 3))
        row[0] = -200 if hour % 10 == 9 else row[0]
        row[1] = -200 if hour % 50 == 7 else row[1]
        moment = datetime(2004, 3, 10, 18) + timedelta(hours=hour)
        cells = (f"{value:.4g}".replace(".", ",") for value in row)
        lines.append(f"{moment:%d/%m/%Y;%H.%M.%S};{';'.join(cells)};;")
    path.write_text("\n".join([*lines, *[";" * 16] * 5, ""]), newline="\r\n")


@pytest.fixture
def broker(tmp_path):
    find_program("mosquitto_pub")
    broker = Broker(tmp_path)
    yield broker.start()
    broker.stop()


def test_from_the_loggers_file_to_predictions_over_mqtt(broker, reader, tmp_path):
    write_log(tmp_path / "AirQualityUCI.csv")
    reader.ports[1883] = broker.address.port
    init, simulate, node, feed, device, reference = blocks("guide/air-sensors.md", "sh")

    reader.run(init)
    names = Model.from_bytes((tmp_path / "air.km").read_bytes()).schema.names
    assert [name for name in names if not name.startswith("PT08")] == ["T", "RH", "AH"]
    assert "360 samples, 8 inputs" in reader.run(simulate)

    (config,) = blocks("guide/air-sensors.md", "toml")
    (tmp_path / "mqtt.toml").write_text(reader.localise(config))
    reader.start(node, ready="Subscribed")
    assert reader.run(feed) == "accepted 400 rows (360 learned), skipped 0\n"

    answer = json.loads(reader.run(device))
    # The file's mean is 3.2.
    assert answer["lower"] < answer["prediction"] == pytest.approx(2.2, abs=0.4)
    assert "roadside: consensus" in reader.run(reference)
    eventually(lambda: reader.status()["samples"] == 361)
