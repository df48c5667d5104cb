"""From a config and messages to samples, on a clock that the test sets."""

import math

import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh_node.mqtt.assemble import Assembler
from kernelmesh_node.mqtt.config import PASSWORD_VARIABLE, Subscription, load_config
from kernelmesh_node.mqtt.connection import _MAX_WAITING, Inbox, Message

DOOR = Input("door", Kind.CATEGORY, ("OFF", "ON"))
ENCODER = Encoder(Schema((Input("temperature"), Input("humidity"), DOOR), "co2"))
NAN = math.nan


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "mqtt.toml").write_text(text)
        return load_config(tmp_path / "mqtt.toml", ENCODER)

    return load


@pytest.fixture
def run(load):
    def run(subscriptions, *messages, retained=()):
        """Messages are (time, topic, payload). Each event comes back as its inputs and label."""
        assembler = Assembler(ENCODER, load(f"subscribe = [{subscriptions}]").subscriptions)
        inbox = [Message(topic, text.encode(), True, 0) for topic, text in retained]
        inbox += [Message(topic, text.encode(), False, at) for at, topic, text in messages]
        return [[*each.sample.inputs, each.label] for each in assembler.assemble(inbox).events]

    return run


@pytest.mark.parametrize(
    ("keys", "payload", "expected"),
    [
        (
            'fields = {temperature = "DS18B20-1.Temperature", humidity = "AM2301.Humidity", '
            'door = "Switch1"}',
            '{"Time":"2026-01-02T03:04:05","DS18B20-1":{"Id":"77","Temperature":17.5},'
            '"AM2301":{"Humidity":null},"Switch1":"ON"}',
            [17.5, NAN, 1, NAN],
        ),
        (
            "trigger = true",
            '{"battery":9,"humidity":40,"Temperature":0,"x":null}',
            [0, 40, NAN, NAN],
        ),
        (
            'path = "fields"',
            '{"fields":{"temperature":22,"co2":600},"tags":{}}',
            [22, NAN, NAN, 600],
        ),
        ('field = "humidity", path = "SDS.PM2.5"', '{"SDS":{"PM2.5":3}}', [NAN, 3, NAN, NAN]),
        ('field = "humidity", path = "values.1"', '{"values":[3,4]}', [NAN, 4, NAN, NAN]),
        ('field = "temperature"', "23.7", [23.7, NAN, NAN, NAN]),
        ('field = "temperature"', '"23.7"\n', [23.7, NAN, NAN, NAN]),
        ('field = "temperature"', "nan", [NAN] * 4),
        ('field = "temperature"', "unavailable", [NAN] * 4),
        ('field = "door"', "on", [NAN, NAN, 1, NAN]),
    ],
)
def test_payload_shapes(run, keys, payload, expected):
    np.testing.assert_equal(
        run(f'{{topic = "s/+/air", {keys}}}', (0, "s/7/air", payload)), [expected]
    )


def test_a_model_made_from_nested_messages_needs_no_fields():
    encoder = Encoder(Schema((Input("fields.temperature"),), "fields.co2"))
    message = Message("air", b'{"fields": {"temperature": 22, "co2": 600}}', False, 0)
    (event,) = Assembler(encoder, [Subscription("air")]).assemble([message]).events
    assert (event.sample.inputs.tolist(), event.label) == ([22], 600)


def test_readings_are_joined_until_they_go_stale(run):
    events = run(
        '{topic = "t", field = "temperature"}, '
        '{topic = "h", field = "humidity", stale_after_s = 60, trigger = false}',
        *[(0, "h", "40"), (1, "t", "20"), (30, "h", "junk"), (59, "t", "21"), (61, "t", "22")],
        *[(62, "h", "41"), (63, "h", "unavailable"), (64, "t", "23")],
    )
    np.testing.assert_equal([e[:2] for e in events], [[20, 40], [21, 40], [22, NAN], [23, NAN]])


def test_a_key_that_a_topic_stops_sending_is_missing_at_once(run):
    both, one = '{"temperature": 1, "humidity": 2}', '{"temperature": 3}'
    events = run('{topic = "#"}', (0, "d", '{"door": "on"}'), (1, "s", both), (2, "s", one))
    np.testing.assert_equal(events[1:], [[1, 2, 1, NAN], [3, NAN, 1, NAN]])


def test_a_label_goes_with_the_sample_before_it_unless_that_is_stale(run):
    events = run(
        '{topic = "t", field = "temperature"}, {topic = "c", field = "co2", stale_after_s = 60}',
        *[(0, "c", "400"), (1, "t", "20"), (2, "t", "21"), (9, "c", "500"), (10, "c", "unknown")],
        (99, "c", "600"),
    )
    np.testing.assert_equal([e[::3] for e in events], [[20, NAN], [21, NAN], [21, 500]])


def test_a_delayed_label_goes_with_the_sample_that_it_describes(run):
    events = run(
        '{topic = "t", field = "temperature"}, {topic = "c", field = "co2", label_delay_s = 25}',
        *[(10 * step, "t", str(step)) for step in range(6)],
        (50, "c", "500"),
    )
    assert events[-1][::3] == [2, 500]


def test_retained_messages_only_supply_readings_that_never_go_stale(run):
    events = run(
        '{topic = "s"}, {topic = "d", field = "door", stale_after_s = inf}, '
        '{topic = "t", field = "temperature"}',
        (1e6, "t", "20"),
        retained=[("s", '{"humidity": 1, "co2": 5}'), ("d", "ON")],
    )
    np.testing.assert_equal(events, [[20, NAN, 1, NAN]])


def test_a_full_inbox_counts_what_it_drops():
    inbox = Inbox()
    for index in range(_MAX_WAITING + 3):
        inbox.put(Message("t", b"1", False, index))
    assert (len(inbox), inbox.dropped, inbox.take(1)[0].arrived_at) == (_MAX_WAITING, 3, 0)


ANY = 'subscribe = [{topic = "s/#"}]\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "`subscribe`"),
        ("subscribe = [", "mqtt.toml: "),
        ('[subscribe]\ntopic = "s"', r"\[\[subscribe\]\]"),
        ('subscribe = [{topic = "s", feild = "door"}]', "unknown field `feild`"),
        ('subscribe = [{topic = "s", stale_after_s = 0}]', r"subscribe\[0\].stale_after_s"),
        ('subscribe = [{topic = "s/#/x"}]', "is not a topic"),
        ('subscribe = [{topic = "s+"}]', "is not a topic"),
        ('subscribe = [{topic = "s/+"}, {topic = "+/x"}]', "match the same messages"),
        ('subscribe = [{topic = "s", field = "temp"}]', "no 'temp'.*'temperature'"),
        ('subscribe = [{topic = "s", field = "co2"}]', "no sample can be made"),
        (ANY + 'publish.topic = "s/out"', "its own predictions"),
        (ANY + 'publish.topic = "out/#"', "cannot publish"),
        (ANY + 'broker.host = "mqtt://pi:1883"', "not a host name"),
        (ANY + 'broker.host = "pi:1883"', "not a host name"),
        (ANY + 'broker.password = "x"', "password_file"),
        (ANY + 'broker.password_file = "mqtt.toml"', "needs a `username`"),
        (ANY + 'broker.ca_file = "absent.pem"', "no file .*absent.pem"),
        (ANY + 'broker.ca_file = "mqtt.toml"', "PEM"),
    ],
)
def test_a_wrong_config_is_explained(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)


def test_defaults_and_the_password_variable(load, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "s3cret")
    config = load(
        'subscribe = [{topic = "d", field = "DOOR"}]\n[broker]\nusername = "pi"\ntls = true'
    )
    assert (str(config.login.address), config.login.password) == ("localhost:8883", "s3cret")
    assert config.unmapped == ["temperature", "humidity", "co2"]
