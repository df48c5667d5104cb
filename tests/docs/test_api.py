"""The examples in docs/reference/api.md and docs/guide/mqtt.md, as written."""

import sys

import pytest

from kernelmesh.schema.schema import Input, Schema
from kernelmesh_node.mqtt.config import load_config
from kernelmesh_node.mqtt.coverage import coverage_of
from tests.docs.manual import blocks, write_readings
from tests.support.programs import find_program


def test_the_api_examples_run(reader, tmp_path):
    find_program("curl")
    write_readings(tmp_path)
    init, node = blocks("reference/api.md", "console")[0].replace("$ ", "").splitlines()
    reader.run(init)
    reader.start(node)

    output = reader.run("".join(blocks("reference/api.md", "sh")))
    assert "'temperature' is 'warm', which is not a number" in output
    assert "Accuracy: " in reader.run(
        "".join(blocks("reference/api.md", "python")), [sys.executable]
    )
    assert reader.status()["samples"] == 5


@pytest.mark.parametrize("text", blocks("guide/mqtt.md", "toml"), ids=lambda text: text[:10])
def test_the_mqtt_examples_supply_every_name(text, tmp_path):
    (tmp_path / "mqtt.toml").write_text(text)
    schema = Schema((Input("temperature"), Input("humidity")), "co2")
    config = load_config(tmp_path / "mqtt.toml", schema, "shed", "0")
    assert coverage_of(config.subscriptions, schema) == ([], True, "")
