"""From a config and messages to samples, on a clock that the test sets."""

import itertools
import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh_node.mqtt.assemble import Assembler
from kernelmesh_node.mqtt.config import PASSWORD_VARIABLE, Subscription, load_config
from kernelmesh_node.mqtt.coverage import coverage_of
from kernelmesh_node.mqtt.message import Message
from kernelmesh_node.mqtt.rows import pack
from kernelmesh_node.mqtt.silence import Silence

DOOR = Input("door", Kind.CATEGORY, ("OFF", "ON"))
ENCODER = Encoder(Schema((Input("temperature"), Input("humidity"), DOOR), "co2"))
NAN = math.nan


PAIR = '{topic = "t", field = "temperature"}, {topic = "c", field = "co2"}'
ZIGBEE = '{topic = "zigbee2mqtt/+"}'
NOW = 1.8e9
_packet_ids = itertools.count(1)


def live(at, topic, payload, qos=1, **flags):
    text = payload if isinstance(payload, str) else json.dumps(payload)
    return Message(topic, text.encode(), NOW + at, qos and next(_packet_ids), **flags)


def backlog(since, at, *messages):
    return [live(at, *message, backlog_since=NOW + since) for message in messages]


class Feed:
    """An assembler that is saved and restored after every message."""

    def __init__(self, subscriptions, encoder=ENCODER):
        self.subscriptions, self.encoder = subscriptions, encoder
        self.saved, self.rows, self.repeats, self.unreadable = {}, [], 0, 0

    def send(self, *messages):
        for message in messages:
            self._step(Assembler.assemble, [message])
        return self

    def away(self, since, was_kept=True):
        return self._step(Assembler.note_gap, NOW + since, was_kept)

    def packed(self):
        self._step(Assembler.assemble, [], math.inf)
        return pack(self.rows, self.encoder.schema, self.subscriptions)

    def table(self):
        """Each row's inputs and label. A label alone has the inputs that its window finds."""
        packed, table, waiting = self.packed(), [], []
        inputs, labels = packed.batch.inputs.tolist(), packed.batch.labels
        for (_, row), cells, label, (since, until) in zip(
            packed.rows, inputs, labels, packed.windows, strict=True
        ):
            if row.inputs is not None:
                waiting.append((until, cells))
                table.append([*cells, label])
            elif found := [cells for at, cells in waiting if since <= at <= until]:
                table.append([*found[-1], label])
        return table

    def learned(self):
        """The temperature and the label of each labelled row."""
        return [row[::3] for row in self.table() if not math.isnan(row[-1])]

    def _step(self, method, *arguments):
        assembler = Assembler(self.encoder, self.subscriptions, self.saved)
        assembly = method(assembler, *arguments)
        self.saved |= assembler.take_unsaved()
        self.rows += assembly.rows
        self.repeats += assembly.repeats
        self.unreadable += len(assembly.unreadable)
        return self


@pytest.fixture
def load(tmp_path):
    def load(text, encoder=ENCODER):
        (tmp_path / "mqtt.toml").write_text(text)
        return load_config(tmp_path / "mqtt.toml", encoder.schema, "shed", "0123456789")

    return load


@pytest.fixture
def feed(load):
    def feed(subscriptions, encoder=ENCODER):
        return Feed(load(f"subscribe = [{subscriptions}]", encoder).subscriptions, encoder)

    return feed


@pytest.fixture
def run(feed):
    def run(subscriptions, *messages, retained=()):
        """Messages are (time, topic, payload)."""
        old = [live(0, topic, text, is_retained=True) for topic, text in retained]
        return feed(subscriptions).send(*old, *(live(*each) for each in messages)).table()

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
        (
            'fields = {temperature = "values.BME280_temperature", humidity = "values.humidity"}',
            '{"values":[{"value_type":"humidity","value":"90"}]}',
            [NAN, 90, NAN, NAN],
        ),
        ("trigger = true", '[{"n":"humidity","v":4},{"n":"co2","v":5}]', [NAN, 4, NAN, 5]),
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
    message = live(0, "air", {"fields": {"temperature": 22, "co2": 600}})
    assert Feed([Subscription("air")], encoder).send(message).table() == [[22, 600]]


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


def zigbee_rounds(*rounds, spacing_s):
    """A message for each attribute, each with the last known value of all three."""
    state = {"temperature": 19, "humidity": 39, "co2": 399, "linkquality": 80}
    for number, values in enumerate(rounds):
        for step, change in enumerate(zip(state, values, strict=False)):
            state.update([change])
            yield number * spacing_s + step / 10, json.dumps(state)


@pytest.mark.parametrize("spacing_s", [3600, 0.5])
@pytest.mark.parametrize("topic", ["zigbee2mqtt/office", "another/base/office"])
def test_a_round_of_zigbee_messages_makes_one_sample(run, topic, spacing_s):
    rounds = [(19, 40, 400), (21, 41, 500), (22, 42, 600)]
    messages = [(0, topic, json.dumps({"temperature": 18, "linkquality": 1}))]
    messages += [(9 + at, topic, text) for at, text in zigbee_rounds(*rounds, spacing_s=spacing_s)]
    table = run(f'{{topic = "{topic}"}}', *messages)
    np.testing.assert_equal(table[1:], [[t, h, NAN, co2] for t, h, co2 in rounds])


def test_each_round_counts_in_a_room_where_nothing_changes(run):
    rounds = zigbee_rounds(*[(19, 39, 399)] * 3, spacing_s=3600)
    assert len(run(ZIGBEE, *((at, "zigbee2mqtt/a", text) for at, text in rounds))) == 3


def test_whole_samples_in_quick_succession_stay_apart_on_a_zigbee_topic(feed):
    messages = [live(0, "zigbee2mqtt/a", {"temperature": i, "co2": i}) for i in range(3)]
    assert feed(ZIGBEE).send(*messages).learned() == [[0, 0], [1, 1], [2, 2]]


def test_hourly_zigbee_readings_last_for_every_label_until_two_reports_are_missed(feed):
    labels = [live(at, "c", str(at)) for at in (1, 900, 3599, 7400, 7600)]
    sensor = live(0, "zigbee2mqtt/a", {"temperature": 20})
    learned = feed(ZIGBEE + ', {topic = "c", field = "co2"}').send(sensor, *labels).learned()
    assert learned == [[20, 1], [20, 900], [20, 3599], [20, 7400]]


def test_keys_that_did_not_change_can_be_kept(feed):
    def shelly(at, **components):
        return live(at, "s", {"method": "NotifyStatus", "params": {"ts": NOW + at, **components}})

    fields = 'fields = {temperature = "params.air.tC", humidity = "params.air.rh"}'
    given = feed(f'{{topic = "s", changes_only = true, {fields}}}').send(
        shelly(0, air={"tC": 20, "rh": 40}),
        shelly(500, air={"tC": 21}),
        shelly(501, cloud={"connected": False}),
        shelly(1000, air={"tC": 22}),
        shelly(1001, air={"rh": None}),
        shelly(5000, air={"rh": 41}),
    )
    expected = [[20, 40], [21, 40], [22, 40], [22, NAN], [NAN, 41]]
    np.testing.assert_equal([row[:2] for row in given.table()], expected)
    assert given.unreadable == 0


def test_a_short_backlog_is_joined_in_order_and_with_what_came_before(feed):
    given = feed(PAIR).send(live(0, "t", "20")).away(1)
    given.send(*backlog(1, 60, ("c", "400"), ("t", "21"), ("c", "500")))
    assert given.learned() == [[20, 400], [21, 500]]


def test_in_a_long_backlog_with_no_times_only_whole_samples_are_learned(feed):
    given = feed(PAIR + ', {topic = "s"}').away(0)
    whole = "s", {"humidity": 4, "co2": 600}
    given.send(*backlog(0, 9000, ("t", "21"), ("c", "500"), whole))
    np.testing.assert_equal(given.table()[1:], [[NAN, 4, NAN, 600]])
    assert given.packed().undated == 1


def test_a_backlog_is_not_joined_with_readings_that_the_broker_did_not_keep(feed):
    given = feed(PAIR).send(live(0, "t", "20", qos=0)).away(1)
    given.send(*backlog(1, 60, ("c", "400"), ("t", "29", 0), ("c", "500")))
    assert (given.learned(), given.packed().undated) == ([], 2)


def test_nothing_is_joined_across_an_outage_that_the_broker_forgot(feed):
    given = feed(PAIR).send(live(0, "t", "20")).away(1, was_kept=False).send(live(9, "c", "400"))
    assert (given.learned(), given.packed().unmatched) == ([], 1)


def test_a_backlog_is_dated_by_each_sensors_clock_however_that_is_set(feed):
    def air(at):
        return "t", {"temperature": at, "time": NOW + at - 7200}

    def reference(at):
        return "c", {"co2": at, "timestamp": 1000 * (NOW + at + 500)}

    given = feed('{topic = "t"}, {topic = "c", label_delay_s = 25}')
    given.send(live(0, *reference(0)), live(1, *air(1))).away(2)
    queued = air(1000), air(1020), reference(1030), reference(5000)
    assert given.send(*backlog(2, 9000, *queued)).learned() == [[1000, 1030]]


def test_a_delayed_label_finds_no_sample_in_an_outage(feed):
    given = feed(
        '{topic = "t", field = "temperature"}, {topic = "c", field = "co2", label_delay_s = 50}'
    )
    given.send(live(0, "t", "20")).away(10).send(*backlog(10, 40, ("t", "21"), ("c", "1")))
    given.send(live(55, "c", "400"), live(60, "t", "22"), live(95, "c", "2"), live(111, "c", "500"))
    assert given.learned() == [[20, 400], [22, 500]]


@pytest.mark.parametrize(
    ("extra", "times"),
    [({}, 2), ({"sample_id": 7}, 1), ({"Time": "2026-01-02T03:04:05"}, 1), ({"time": 12}, 2)],
)
def test_a_message_with_an_id_or_a_time_counts_once(feed, extra, times):
    twice = [live(at, "s", {"temperature": 1, "co2": 2} | extra) for at in (0, 1)]
    assert len(feed('{topic = "s"}').send(*twice).learned()) == times


def test_what_the_broker_sends_again_is_not_joined_with_later_readings(feed):
    sent = [live(0, "t", "20"), live(1, "c", "400"), live(2, "t", "21")]
    again = [each._replace(is_resent=True, backlog_since=NOW) for each in sent[1:]]
    unseen = live(3, "c", "400", is_resent=True, backlog_since=NOW)
    given = feed(PAIR).send(*sent).away(2).send(*again, unseen)
    assert (given.learned(), given.repeats) == ([[20, 400], [21, 400]], 2)


@pytest.mark.parametrize("ids", [(1, 1), (1, 2, 3, 1, 2)])
def test_an_equal_message_is_kept_where_the_broker_reuses_its_ids(feed, ids):
    *taken, missed = (live(0, "t", "20")._replace(packet_id=each) for each in ids)
    given = feed(PAIR).send(*taken).away(0).send(missed._replace(is_resent=True))
    assert len(given.table()) == len(ids)


def test_an_id_from_an_earlier_session_marks_no_repeat(feed):
    first, second, third = (live(0, "t", "20") for _ in range(3))
    given = feed(PAIR).send(first, second, third).away(0, was_kept=False).send(first, second)
    assert len(given.away(0).send(third._replace(is_resent=True)).table()) == 6


def test_the_record_of_repeats_is_bounded_and_keeps_the_latest():
    assembler = Assembler(ENCODER, [Subscription("s")], {})
    messages = [live(0, "s", {"temperature": 1, "sample_id": i}) for i in range(10_500)]
    assembler.assemble(messages)
    saved = assembler.take_unsaved()
    assert sum(map(len, saved.values())) < 90_000
    restored = Assembler(ENCODER, [Subscription("s")], saved)
    assert [restored.assemble([messages[i]]).repeats for i in (600, -1, 0)] == [1, 1, 0]


def test_each_site_in_a_topic_has_its_own_readings(feed):
    encoder = Encoder(Schema((Input("temperature"), Input("humidity")), "co2", site="room"))
    given = feed('{topic = "air/{site}/+"}', encoder).send(
        live(0, "air/hall/t", {"temperature": 20}),
        live(1, "air/attic/h", {"humidity": 40}),
        live(2, "air/hall/h", {"humidity": 50}),
    )
    np.testing.assert_equal(given.table(), [[20, NAN, NAN], [NAN, 40, NAN], [20, 50, NAN]])
    assert given.packed().batch.sites == ("hall", "attic", "hall")


def test_a_second_target_is_a_label_and_is_not_carried_to_later_samples(feed):
    schema = Schema((Input("temperature"), Input("no2")), "co2", other_targets=("no2",))
    given = feed(
        '{topic = "t", field = "temperature"}, {topic = "n", field = "no2"}', Encoder(schema)
    )
    packed = given.send(live(0, "t", "20"), live(1, "n", "5"), live(2, "t", "21")).packed()
    np.testing.assert_equal(packed.batch.inputs, [[20, NAN], [NAN, 5], [21, NAN]])
    assert packed.windows[1].tolist() == [NOW, NOW]


def test_a_fleet_with_a_step_gets_every_row_on_its_samples_clock(feed):
    encoder = Encoder(Schema((Input("temperature"),), "co2", time="at", step_s=60))
    packed = (
        feed('{topic = "+"}', encoder)
        .send(
            live(0, "c", {"co2": 1, "at": NOW - 7200}),
            live(1, "t", {"temperature": 20, "at": NOW - 3600}),
            live(9, "c", {"co2": 2}),
            *backlog(10, 900, ("t", {"temperature": 21})),
        )
        .packed()
    )
    assert (packed.batch.times - NOW).tolist() == [-7200, -3600, -3600]
    assert (packed.windows, packed.undated) == (None, 1)


def test_a_leading_wildcard_leaves_dollar_topics_to_their_own_subscription(run):
    both = '{topic = "+/air", field = "humidity"}, {topic = "$km/air", field = "temperature"}'
    np.testing.assert_equal(run(both, (0, "$km/air", "20")), [[20, NAN, NAN, NAN]])


def test_a_topic_is_silent_once_it_is_stale_and_quieter_than_it_has_ever_been():
    door, spare = (
        Subscription("d", stale_after_s=math.inf),
        Subscription("x", silent_after_s=math.inf),
    )
    silence = Silence([Subscription("t"), door, spare])
    silence.start(0)
    assert (silence.topics(599), silence.topics(601)) == ([], ["t", "d"])
    silence.note_heard(["t", "d"], 1000)
    silence.note_heard(["t"], 4600)
    assert (silence.topics(11_700), silence.topics(11_900)) == ([], ["t"])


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
        (ANY + 'publish.topic = "s/out"', "its own predictions"),
        (ANY + 'publish.topic = "out/#"', "cannot publish"),
        (ANY + 'publish.topic = "out/{site}"', "init --site"),
        (ANY + 'broker.status_topic = "+"', "cannot publish"),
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
    coverage = coverage_of(config.subscriptions, ENCODER.schema)
    assert coverage == (["temperature", "humidity", "co2"], True, "")


def test_a_name_is_a_mistake_only_if_the_fleet_has_never_had_it():
    def problem(field, *earlier):
        topics = [Subscription("s", field=field), Subscription("d", field="door", trigger=False)]
        return coverage_of(topics, ENCODER.schema, earlier).problem

    assert re.search("no 'temp'.*'temperature'", problem("temp"))
    assert "no sample can be made" in problem("co2")
    assert "no sample can be made" in problem("temp", Schema((Input("temp"),), "co2"))


def test_half_joined_readings_keep_their_meaning_through_a_revision(feed):
    def encoder(*inputs):
        return Encoder(Schema(inputs, "co2"))

    door = Input("door", Kind.CATEGORY, ("open", "shut"))
    topics = '{topic = "d", trigger = false}, {topic = "t"}, {topic = "h", field = "h"}'
    feed = feed(topics, encoder(Input("h"), door, Input("t")))
    feed.send(live(0, "d", {"door": "shut", "h": 40}))
    feed.encoder = encoder(Input("t"), replace(door, categories=("ajar", "open", "shut")))
    feed.send(live(1, "h", 41), live(2, "t", {"t": 20}))
    assert feed.packed().batch.inputs.tolist() == [[20, 2]]
    assert feed.unreadable == 0
