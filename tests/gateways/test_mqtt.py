import json
import subprocess

import pytest

from kernelmesh.client import Client
from kernelmesh.service.security.authority import Authority
from kernelmesh.sim.ports import free_address
from tests.gateways.broker import Broker, self_signed
from tests.support.fleet import eventually, failure_to_start, make_batch
from tests.support.gateways import records
from tests.support.programs import find_program

FLAT = '[[subscribe]]\ntopic = "shed"\n'
JOINED = """
[[subscribe]]
topic = "tele/shed/SENSOR"
fields = { a = "DS18B20-1.Temperature" }
[[subscribe]]
topic = "shed/b/state"
field = "b"
trigger = false
[[subscribe]]
topic = "reference"
field = "y"
[publish]
topic = "shed/prediction"
"""
SAMPLE = ("shed", '{"a": 1, "b": 1, "y": 1.9}')


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.stop()


def subscriber(fleet, broker, topics, *arguments, login="", name="one", **options):
    path = fleet.directory / f"{name}.toml"
    path.write_text(
        f'[broker]\nhost = "127.0.0.1"\nport = {broker.address.port}\n{login}\n{topics}'
    )
    return fleet.add(name, "--mqtt", path, *arguments, **options)


def subscribed(node):
    eventually(lambda: node.metric("kernelmesh_mqtt_connected"))
    return node


def wait_for_samples(node, count):
    eventually(lambda: node.status().samples >= count)
    assert node.status().samples == count


def tasmota(a):
    return "tele/shed/SENSOR", json.dumps({"DS18B20-1": {"Id": "0A1B", "Temperature": a}})


def test_joined_inputs_are_predicted_and_a_later_label_scores_that_prediction(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), JOINED))
    broker.subscribe("shed/prediction")
    broker.publish(("shed/b/state", "1"), tasmota(0))
    served = json.loads(broker.received.get(timeout=60))["prediction"]
    node.learn(make_batch(500))  # so that a fresh prediction would differ
    loss = node.status().loss
    broker.publish(("reference", "1.0"))
    wait_for_samples(node, 501)
    assert node.status().loss - loss == pytest.approx((served - 1) ** 2)

    broker.publish(tasmota(0))
    answer = json.loads(broker.received.get(timeout=60))
    assert answer["prediction"] == pytest.approx(1, abs=0.3)
    assert answer["lower"] < answer["prediction"] < answer["upper"]
    assert abs(answer["prediction"] - served) > 0.01
    assert broker.received.empty()


def test_a_burst_over_three_topics_is_all_learned_and_survives_a_kill(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), JOINED + "bare = true"))
    broker.subscribe("shed/prediction")
    rows = records(make_batch(600))
    triples = [(("shed/b/state", r["b"]), tasmota(r["a"]), ("reference", r["y"])) for r in rows]
    broker.publish(*(message for triple in triples for message in triple))
    wait_for_samples(node, 600)
    assert len([float(broker.received.get(timeout=60)) for _ in rows]) == 600
    node.kill()
    assert node.start().status().samples == 600
    assert node.error_on(make_batch(200, seed=1)) < 0.1


def test_a_label_finds_its_sample_by_id_across_a_restart(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), FLAT + '[publish]\ntopic = "out"'))
    broker.subscribe("out")
    broker.publish(("shed", '{"a": 1, "sample_id": 7}'), ("shed", '{"a": -1, "sample_id": 8}'))
    answer = json.loads(broker.received.get(timeout=60))
    assert answer["sample_id"] == "7"
    node.kill()
    subscribed(node.start())
    broker.publish(("shed", '{"y": 5, "sample_id": 9}'), ("shed", '{"y": 3, "sample_id": 7}'))
    wait_for_samples(node, 1)
    assert node.status().loss == pytest.approx((answer["prediction"] - 3) ** 2)
    assert node.metric("kernelmesh_rejected_samples_total", field="sample_id") == 1


def test_the_broker_may_start_late_and_restart(fleet, broker):
    node = subscriber(fleet, broker, FLAT)
    for samples in (1, 2):
        eventually(lambda: node.metric("kernelmesh_mqtt_connected") == 0)
        assert "MQTT broker" in node.status().problems[0]
        broker.start()
        subscribed(node)
        assert not node.status().problems
        broker.publish(SAMPLE)
        wait_for_samples(node, samples)
        broker.stop()
    assert node.stop() == 0


def test_a_retained_message_is_learned_only_when_it_is_new(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), FLAT))
    broker.publish(SAMPLE, retain=True)
    wait_for_samples(node, 1)
    assert node.stop() == 0
    subscribed(node.start())
    broker.publish(SAMPLE)
    # Messages are taken in order, so once this one is counted the others have been learned.
    broker.publish(("shed", '{"a": 0, "y": 0, "b": 0}'), ("shed", '{"y": 0, "sample_id": 1}'))
    eventually(lambda: node.metric("kernelmesh_rejected_samples_total"))
    assert (node.metric("kernelmesh_mqtt_messages_total"), node.status().samples) == (4, 3)


def test_a_persistent_session_keeps_messages_while_the_node_is_down(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), FLAT, login="persistent_session = true"))
    assert node.stop() == 0
    broker.publish(*[SAMPLE] * 30)
    wait_for_samples(node.start(), 30)


def test_unreadable_messages_are_counted_quietly_and_metrics_are_well_formed(fleet, broker):
    promtool = find_program("promtool")
    peer = fleet.add("two")
    options = "--http", free_address()
    node = subscribed(subscriber(fleet, broker.start(), FLAT, *options, peers=[peer]))
    junk = [
        b"{",
        b"\xff\xfe\x00",
        b"",
        b"[" * 2000,
        b"21.5",
        b'{"a": "%d x"}',
        b'{"z": 1}',
        b"x %d",
    ]
    payloads = (junk[i % len(junk)].replace(b"%d", b"%d" % i) for i in range(2000))
    broker.publish(*(("shed", payload) for payload in payloads), SAMPLE)
    wait_for_samples(node, 1)
    assert node.metric("kernelmesh_mqtt_unreadable_messages_total") == 2000
    assert node.log().count("WARNING") == 1

    with Client(node.address) as client:
        client.learn([*records(make_batch(100)), {"y": "x", "a": 1}], skip_bad=True)
    eventually(lambda: node.status().peers_connected)
    command = [promtool, "check", "metrics"]
    check = subprocess.run(command, input=node.metrics_text(), text=True, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


def test_password_and_tls(fleet, tmp_path):
    self_signed(tmp_path)
    member = Authority(tmp_path / "fleet").enroll("one", "node")
    users = tmp_path / "users"
    subprocess.run(
        [find_program("mosquitto_passwd"), "-c", "-b", users, "pi", "s3cret"], check=True
    )
    (tmp_path / "right").write_text("s3cret\n")
    (tmp_path / "wrong").write_text("guessed\n")
    broker = Broker(
        tmp_path,
        f"certfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key\ncafile {member}/ca.pem\n"
        f"require_certificate true\npassword_file {users}",
    )
    login = f'username = "pi"\ncert_file = "{member}/cert.pem"\nkey_file = "{member}/key.pem"\n'
    trust = 'ca_file = "broker.pem"\n'
    logins = {
        "good": f'{login}{trust}password_file = "right"',
        "guessing": f'{login}{trust}password_file = "wrong"',
        "wary": f'{login}password_file = "right"',
    }
    try:
        broker.start()
        good, guessing, wary = (
            subscriber(fleet, broker, FLAT, name=name, login=text) for name, text in logins.items()
        )
        subscribed(good)
        eventually(lambda: "refused the login" in guessing.log())
        eventually(lambda: "check `ca_file`" in wary.log())
        assert "guessed" not in guessing.log()
        assert wary.metric("kernelmesh_mqtt_connected") == 0
    finally:
        broker.stop()


def test_a_wrong_config_stops_the_start(fleet, broker):
    node = subscriber(fleet, broker, FLAT + 'field = "c"', start=False)
    assert "one.toml: the model has no 'c'" in failure_to_start(node)
