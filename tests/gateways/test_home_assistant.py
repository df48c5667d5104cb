"""Discovery messages, read as Home Assistant's manual says that it reads them."""

import json
import re
from contextlib import closing

import pytest
from jinja2 import StrictUndefined, Template

from kernelmesh.schema.schema import Input, Schema
from kernelmesh_node.mqtt.config import HomeAssistant
from kernelmesh_node.mqtt.home_assistant import Discovery
from tests.gateways.broker import Broker
from tests.gateways.test_mqtt import FLAT, SAMPLE, subscribed, subscriber
from tests.support.fleet import make_batch

TOPIC = re.compile(r"homeassistant/(sensor|binary_sensor)/([a-zA-Z0-9_-]+)/config")


def entity(config, answer):
    """Its name, state and attributes."""

    def render(key):
        return Template(config.get(key, "{}"), undefined=StrictUndefined).render(value_json=answer)

    assert config["device"]["identifiers"]
    assert config.get("json_attributes_topic", config["state_topic"]) == config["state_topic"]
    return config["name"], render("value_template"), json.loads(render("json_attributes_template"))


def test_one_line_gives_an_entity_that_is_available_while_the_node_runs(fleet, tmp_path):
    with closing(Broker(tmp_path).start()) as broker:

        def retained(topic):
            broker.subscribe(topic)
            return broker.received.get(timeout=60)

        node = subscribed(subscriber(fleet, broker, '[[subscribe]]\ntopic = "#"\n[home_assistant]'))
        broker.publish(SAMPLE)
        config = json.loads(retained("homeassistant/sensor/kernelmesh__one__prediction/config"))
        answer = json.loads(retained(config["state_topic"]))
        details = {key: answer[key] for key in ("lower", "upper", "warnings")}
        assert entity(config, answer) == ("y", str(answer["prediction"]), details)
        assert retained(config["availability_topic"]) == b"online"
        assert node.metric("kernelmesh_mqtt_unreadable_messages_total") == 0
        node.kill()
        assert broker.received.get(timeout=60) == b"offline"


def test_the_input_that_matters_most_is_an_entity(fleet, tmp_path):
    with closing(Broker(tmp_path).start()) as broker:
        node = subscriber(fleet, broker, FLAT + "[home_assistant]")
        node.learn(make_batch(300))
        broker.subscribe("homeassistant/sensor/kernelmesh__one__input/config")
        config = json.loads(broker.received.get(timeout=60))
        broker.subscribe(config["state_topic"])
        while "shares" not in (answer := json.loads(broker.received.get(timeout=60))):
            pass
    name, state, attributes = entity(config, answer)
    assert (name, max("ab", key=attributes["shares"].get)) == ("Most important input", state)
    assert sum(attributes["shares"].values()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("schema", "answer", "expected"),
    [
        (
            Schema((Input("a"),), "{{ door }}", ("shut", "open")),
            {"prediction": "open", "probabilities": {"open": 0.9}},
            [("{{ door }}", "open", {"probabilities": {"open": 0.9}, "warnings": []})],
        ),
        (
            Schema((), "kwh", step_s=3600, horizons=("1h", "6h")),
            {"prediction_1h": 2, "lower_1h": 1, "upper_1h": 3, "prediction_6h": None},
            [
                ("kwh in 1h", "2", {"lower": 1, "upper": 3, "warnings": []}),
                ("kwh in 6h", "None", {"lower": None, "upper": None, "warnings": []}),
            ],
        ),
        (
            Schema((Input("a"),), ""),
            {"score": 7.5, "alarm": 1, "input": "a"},
            [("Alarm", "ON", {"input": "a", "warnings": []}), ("Score", "7.5", {})],
        ),
    ],
)
def test_classes_forecasts_and_alarms_are_entities(schema, answer, expected):
    announced = Discovery(HomeAssistant(), "shed", "status", schema).announcements("")
    assert [entity(json.loads(c), answer | {"warnings": []}) for _, c in announced] == expected


def test_any_site_gets_valid_topics_of_its_own():
    discovery = Discovery(HomeAssistant(), "pi.1", "status", Schema((Input("a"),), "y", site="s"))
    sites = ["", "a b", "a_b", "a/b", "a+b", "#", "küche"]
    topics = [topic for site in sites for topic, _ in discovery.announcements(site)]
    states = {discovery.state_topic(site) for site in sites}
    assert all(map(TOPIC.fullmatch, topics)) and not re.search("[+#]", "".join(states))
    assert len(set(topics)) == len(states) == len(sites)
