import json
import resource
import subprocess
import time
from contextlib import closing

import pytest

from kernelmesh.client import Client
from kernelmesh.service.security.authority import Authority
from kernelmesh.sim.ports import free_address
from tests.gateways.broker import Broker, make_certificates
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
    with closing(Broker(tmp_path)) as broker:
        yield broker


def subscriber(fleet, broker, topics, *arguments, login="", name="one", **options):
    path = fleet.directory / f"{name}.toml"
    path.write_text(
        f'[broker]\nhost = "localhost"\nport = {broker.address.port}\n{login}\n{topics}'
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


def dropped(node):
    return {each.cause: each.count for each in node.status().dropped if each.count}


def test_the_broker_keeps_a_backlog_which_is_joined_and_not_published(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), JOINED + "bare = true"))
    broker.subscribe("shed/prediction")
    broker.publish(("shed/b/state", "1"), tasmota(0))
    served = float(broker.received.get(timeout=60))
    node.kill()
    broker.publish(("reference", "3"))
    wait_for_samples(node.start(), 1)
    assert node.status().loss == pytest.approx((served - 3) ** 2)

    assert node.stop() == 0
    broker.publish(*(message for a in range(50) for message in (tasmota(a), ("reference", a))))
    wait_for_samples(node.start(), 51)
    eventually(lambda: not node.metric("kernelmesh_mqtt_behind"))
    broker.publish(tasmota(0))
    broker.received.get(timeout=60)
    counts = [f"kernelmesh_mqtt_{kind}_messages_total" for kind in ("published", "withheld")]
    assert [node.metric(name) for name in counts] == [1, 50]


def test_a_label_that_may_be_too_late_for_its_readings_is_dropped_and_counted(fleet, broker):
    topics = FLAT + '[[subscribe]]\ntopic = "reference"\nfield = "y"\nstale_after_s = 0.5'
    node = subscribed(subscriber(fleet, broker.start(), topics))
    assert node.stop() == 0
    broker.publish(("shed", '{"a": 1}'))
    time.sleep(0.6)
    broker.publish(("reference", "3"), SAMPLE)
    wait_for_samples(node.start(), 1)
    assert dropped(node) == {"mqtt_undated_backlog": 1}


def test_kills_during_a_backlog_lose_nothing_and_repeat_nothing(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), FLAT + '[publish]\ntopic = "out"\nqos = 1'))
    assert node.stop() == 0
    broker.publish(*(("shed", json.dumps(row)) for row in records(make_batch(3000))))
    for _ in range(3):
        before = node.start().status().samples
        eventually(lambda before=before: node.status().samples > min(before, 2999))
        node.kill()
    broker.publish(("shed", "last"))
    node.start()
    eventually(lambda: dropped(node))
    assert (node.status().samples, dropped(node)) == (3000, {"mqtt_unreadable": 1})


def test_nothing_is_acknowledged_while_the_disk_fails(fleet, broker):
    node = subscribed(subscriber(fleet, broker.start(), FLAT + '[publish]\ntopic = "out"'))
    broker.subscribe("out")
    # The log is a file too, so the limit leaves room for it.
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
    broker.publish(SAMPLE, qos=0)
    assert "prediction" in json.loads(broker.received.get(timeout=60))
    assert dropped(node) == {"mqtt_disk_failure": 1}
    broker.publish(*[SAMPLE] * 30)
    node.kill()
    wait_for_samples(node.start(), 30)

    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
    broker.publish(*[SAMPLE] * 30)
    eventually(lambda: node.metric("kernelmesh_storage_writable") == 0)
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_for_samples(node, 60)


def test_a_round_of_zigbee_messages_is_learned_and_published_once(fleet, broker):
    topics = '[[subscribe]]\ntopic = "zigbee2mqtt/shed"\n[publish]\ntopic = "out"\nbare = true'
    node = subscribed(subscriber(fleet, broker.start(), topics))
    broker.subscribe("out")
    steps = [{"a": 1, "b": 0, "y": 0}, {"a": 1, "b": 1, "y": 0}, {"a": 1, "b": 1, "y": 9}]
    broker.publish(*(("zigbee2mqtt/shed", json.dumps(each)) for each in steps), qos=0)
    served = float(broker.received.get(timeout=60))
    wait_for_samples(node, 1)
    assert node.status().loss == pytest.approx((served - 9) ** 2)


def test_a_topic_that_the_access_list_withholds_is_a_problem(fleet, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite shed\ntopic write secret\n")
    topics = (
        FLAT + '[[subscribe]]\ntopic = "secret"\nsilent_after_s = 0.2\n[publish]\ntopic = "out"'
    )
    with closing(Broker(tmp_path, f"allow_anonymous true\nacl_file {tmp_path}/acl")) as broker:
        node = subscribed(subscriber(fleet, broker.start(), topics))
        broker.publish(("secret", SAMPLE[1]), SAMPLE)
        wait_for_samples(node, 1)
        (problem,) = eventually(lambda: node.status().problems)
        assert "'secret'" in problem and "access list" in problem and "shed" not in problem
        assert node.metric("kernelmesh_mqtt_silent_topics") == 1


def test_the_status_topic_follows_a_start_a_kill_and_a_stop(fleet, broker):
    broker.start().subscribe("kernelmesh/one/status")
    node = subscriber(fleet, broker, FLAT + '[publish]\ntopic = "out"', start=False)
    for end in (node.kill, node.stop):
        node.start()
        assert broker.received.get(timeout=60) == b"online"
        end()
        assert broker.received.get(timeout=60) == b"offline"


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
    make_certificates(tmp_path)
    member = Authority(tmp_path / "fleet").enroll("one", "node")
    users = tmp_path / "users"
    subprocess.run(
        [find_program("mosquitto_passwd"), "-c", "-b", users, "pi", "s3cret"], check=True
    )
    (tmp_path / "right").write_text("s3cret\n")
    (tmp_path / "wrong").write_text("guessed\n")
    broker = Broker(
        tmp_path,
        f"certfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key\ncafile {member}/ca.pem\n"
        f"require_certificate true\npassword_file {users}",
    )
    login = f'username = "pi"\ncert_file = "{member}/cert.pem"\nkey_file = "{member}/key.pem"\n'
    trust = 'ca_file = "ca.crt"\n'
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
