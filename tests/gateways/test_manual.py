"""The examples in docs/api.md and docs/mqtt.md, as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernelmesh.lab.ports import free_address
from kernelmesh.model.encoding import Encoder
from kernelmesh.model.schema import Input, Schema
from kernelmesh_node.mqtt.config import load_config
from tests.support.fleet import kernelmesh, make_batch
from tests.support.gateways import records

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def test_the_api_examples_run(fleet, tmp_path):
    rows = (f"{20 + r['a']},{50 + r['b']},{600 + r['y']}\n" for r in records(make_batch(200)))
    (tmp_path / "readings.csv").write_text("temperature,humidity,co2\n" + "".join(rows))
    kernelmesh("init", "readings.csv", "--target", "co2", cwd=tmp_path).check_returncode()
    fleet.model, http = tmp_path / "model.km", free_address()
    node = fleet.add("shed", "--http", http)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(interpreter, script):
        script = script.replace("127.0.0.1:7070", str(node.address))
        command = [*interpreter, "-c", script.replace("127.0.0.1:8080", str(http))]
        env = os.environ | {"PATH": path, "no_proxy": "*"}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    output = run(["sh", "-e"], "".join(blocks("api.md", "sh")))
    assert "accepted 200 rows (200 learned), skipped 0" in output
    assert "'temperature' is 'warm', which is not a number" in output
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 201
    assert "Accuracy: " in run([sys.executable], "".join(blocks("api.md", "python")))
    assert node.status().samples == 206


@pytest.mark.parametrize("text", blocks("mqtt.md", "toml"), ids=lambda text: text[:10])
def test_the_mqtt_examples_supply_every_name(text, tmp_path):
    (tmp_path / "mqtt.toml").write_text(text)
    encoder = Encoder(Schema((Input("temperature"), Input("humidity")), "co2"))
    assert load_config(tmp_path / "mqtt.toml", encoder).unmapped == []
