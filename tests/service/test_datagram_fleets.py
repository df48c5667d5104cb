"""Real processes on UDP and on pseudo-terminals. All of their traffic stays on loopback."""

import asyncio
import os
import select
import socket
import threading
import tty
from contextlib import closing, contextmanager
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.replication.datagram.medium import Medium
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.datagrams.kiss import unwrap, wrap
from kernelmesh.service.transports.datagrams.udp import DEFAULT_GROUP, Multicast
from kernelmesh.sim.ports import free_address
from tests.support.fleet import (
    eventually,
    failure_to_start,
    kernelmesh,
    make_batch,
    samples_by_origin,
    start_together,
    wait_for_agreement,
)

GROUP, LOOPBACK = "239.255.70.70", "127.0.0.1"


@pytest.fixture
def keys(tmp_path):
    home = tmp_path / "fleet"
    assert kernelmesh("enroll", "a", "b", "--fleet", home).returncode == 0
    return home


def key_of(home, name="a"):
    return "--fleet-key", home / name / "fleet.key"


def on_group(port):
    return "--broadcast", f"{GROUP}:{port}", "--broadcast-interface", LOOPBACK


def listener(port):
    ear = socket.socket(type=socket.SOCK_DGRAM)
    ear.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    ear.bind((GROUP, port))
    ear.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(LOOPBACK))
    membership = socket.inet_aton(GROUP) + socket.inet_aton(LOOPBACK)
    ear.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
    return closing(ear)


def drain(ear):
    frames = []
    while select.select([ear], [], [], 0)[0]:
        frames.append(ear.recv(2000))
    return frames


def test_a_multicast_fleet_with_a_bridge_agrees_and_counts_the_frames_that_it_refuses(fleet, keys):
    port = free_address().port
    far = fleet.add("far-node", *on_group(port), *key_of(keys), start=False)
    bridge = fleet.add("bridge", *on_group(port), *key_of(keys, "b"), start=False)
    wired = fleet.add("wired", peers=[bridge], start=False)
    start_together(bridge, wired)
    with listener(port) as ear:
        far.start()
        for seed, node in enumerate((far, wired)):
            node.learn(make_batch(200, seed))
        digest = wait_for_agreement(far, bridge, wired)
        assert samples_by_origin(wired)["far-node"] > 100 < samples_by_origin(far)["wired"]
        assert [peer.name for peer in bridge.status().peers] == ["far-node", "wired"]

        far.stop()
        heard = drain(ear)
        assert not any(b"far-node" in frame for frame in heard)
        for frame in (*heard, heard[0][:-1], heard[0][:-1] + bytes([heard[0][-1] ^ 1]), b""):
            ear.sendto(frame, (GROUP, port))
    eventually(lambda: bridge.metric("kernelmesh_rejected_frames_total", cause="forged") == 3)
    assert bridge.metric("kernelmesh_rejected_frames_total", cause="replayed") > 0
    assert bridge.status().shared_digest == digest


def test_changing_the_fleet_key_shuts_out_whoever_keeps_the_old_one(fleet, keys, tmp_path):
    stolen_key, port = tmp_path / "stolen.key", free_address().port
    stolen_key.write_bytes((keys / "b/fleet.key").read_bytes())
    kernelmesh("enroll", "laptop", "--role", "admin", "--fleet", keys)
    a = fleet.add("a", *on_group(port), *key_of(keys), start=False)
    b = fleet.add("b", *on_group(port), *key_of(keys, "b"), start=False)
    thief = fleet.add("thief", *on_group(port), "--fleet-key", stolen_key, start=False)
    a.start().learn(make_batch(100))
    retired = kernelmesh("retire", "gone", "--force", "--node", a.address)
    assert "--new-fleet-key" in retired.stderr

    changed = kernelmesh("enroll", "--new-fleet-key", "--fleet", keys).stdout.split()
    assert changed == [str(keys / name / "fleet.key") for name in ("_authority", "a", "b")]
    assert not (keys / "laptop/fleet.key").exists()
    assert (keys / "a/fleet.key").stat().st_mode & 0o077 == 0
    a.stop()
    start_together(a, b, thief)
    thief.learn(make_batch(100, seed=1))
    wait_for_agreement(a, b)
    eventually(lambda: any("another fleet key" in each for each in thief.status().problems))
    assert "thief" not in samples_by_origin(b) and "a" not in samples_by_origin(thief)


def test_nodes_reach_a_centre_by_udp_and_say_when_it_is_away(fleet, keys):
    address, quick = free_address(), ("--heartbeat", 0.3, *key_of(keys))
    centre = fleet.add("fusion", "--listen-udp", address, *quick, start=False)
    a, b = (fleet.add(name, "--fusion-udp", address, *quick, start=False) for name in "ab")
    start_together(a, b)
    a.learn(make_batch(300))
    eventually(lambda: any("does not answer" in each for each in a.status().problems))
    centre.start()
    eventually(lambda: samples_by_origin(centre).get("a", 0) > 200)
    wait_for_agreement(a, b, centre)
    assert b.error_on(make_batch(200, seed=5)) < 0.5
    assert not a.status().problems and centre.status().peers_connected == 2
    eventually(
        lambda: samples_by_origin(b) == samples_by_origin(centre) and "a" in samples_by_origin(b)
    )


@contextmanager
def radios_in_a_row(count, loss):
    """Yields serial ports, each in range of the next, and the frames that they send."""
    pairs, frames, stop = [os.openpty() for _ in range(count)], [], threading.Event()
    modems = [modem for modem, _ in pairs]
    for modem, port in pairs:
        tty.setraw(port)
        os.set_blocking(modem, False)

    def relay():
        rests, random = dict.fromkeys(modems, b""), Random(0)
        while not stop.is_set():
            for modem in select.select(modems, [], [], 0.1)[0]:
                sent, rests[modem] = unwrap(rests[modem] + os.read(modem, 4096))
                frames.extend(sent)
                at = modems.index(modem)
                for other in {*modems[max(0, at - 1) : at + 2]} - {modem}:
                    os.write(other, b"".join(wrap(f) for f in sent if random.random() >= loss))

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield [os.ttyname(port) for _, port in pairs], frames
    finally:
        stop.set()
        thread.join()
        for descriptor in (each for pair in pairs for each in pair):
            os.close(descriptor)


def test_radios_pass_a_model_over_three_hops_in_frames_of_51_bytes(fleet, keys):
    fastest = ("--radio-sf", 7, "--radio-khz", 500, "--radio-duty", 100, *key_of(keys))
    with radios_in_a_row(4, loss=0.1) as (ports, frames):
        nodes = [
            fleet.add(f"n{at}", "--radio", port, *fastest, start=False)
            for at, port in enumerate(ports)
        ]
        first, *_, last = start_together(*nodes)
        first.learn(make_batch(20))

        def has_crossed():
            samples = samples_by_origin(last).get("n0", 0)
            return 10 < samples == samples_by_origin(first)["n0"]

        eventually(has_crossed, timeout_s=200)
        assert first.metric("kernelmesh_airtime_seconds_total") > 0
    assert 40 < max(map(len, frames)) <= 51
    eventually(lambda: any("cannot use" in each for each in last.status().problems))


@given(st.lists(st.lists(st.sampled_from(b"\0a\xc0\xdb\xdc\xdd")).map(bytes)), st.integers(1, 9))
def test_kiss_frames_survive_any_cutting_and_the_modems_own_messages(sent, step):
    data, heard, rest = b"\xc0\x06report".join(map(wrap, sent)), [], b""
    for start in range(0, len(data), step):
        frames, rest = unwrap(rest + data[start : start + step])
        heard += frames
    assert heard == sent


def test_options_that_cannot_work_are_refused_with_their_cause(fleet, keys):
    def refusal(*options):
        return failure_to_start(fleet.add("a", *options, start=False))

    assert "--fleet-key" in refusal(*on_group(9))
    assert "not a fleet key" in refusal(*on_group(9), "--fleet-key", keys / "a/key.pem")
    assert "not a multicast group" in refusal("--broadcast", f"{LOOPBACK}:9", *key_of(keys))


def test_an_interface_that_cannot_join_the_group_names_the_option():
    carrier = Multicast(Address.parse(DEFAULT_GROUP), "192.0.2.1", Medium())
    with pytest.raises(OSError, match="--broadcast-interface"):
        asyncio.run(carrier.open())
