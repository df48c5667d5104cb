"""Peers that freeze, crawl, move, stay away, fall silent or speak another protocol."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np

from kernelmesh.learners.registry import live_method
from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.replication.link.handshake import PROTOCOL
from kernelmesh.sim.ports import free_address
from kernelmesh.v1.link_pb2 import Frame, Update
from kernelmesh.v1.link_pb2_grpc import MeshServicer, add_MeshServicer_to_server
from kernelmesh.wire.update import Contribution
from tests.field.load import cancel_calls, feed_singly, resident_mb, talkative_model
from tests.field.peer import ScriptedPeer, hello
from tests.support.fleet import (
    eventually,
    make_batch,
    samples_by_origin,
    start_together,
    wait_for_agreement,
)


def test_a_peer_that_is_frozen_slow_away_or_moved_holds_nobody_up_and_catches_up(fleet):
    quick = ("--heartbeat", 0.4)
    a = fleet.add("a", *quick, start=False)
    odd = fleet.add("odd", *quick, peers=[a], start=False)
    b = fleet.add("b", *quick, peers=[a, odd], start=False)
    start_together(a, odd, b)
    odd.learn(make_batch(50))
    eventually(lambda: "odd" in samples_by_origin(b))
    eventually(lambda: a.status().peers_connected == b.status().peers_connected == 2)

    odd.popen.send_signal(signal.SIGSTOP)
    a.learn(make_batch(200, seed=1))
    wait_for_agreement(a, b)
    eventually(lambda: "Closed the link to odd: no answer" in a.log())
    eventually(lambda: any("does not answer" in each for each in b.status().problems))
    odd.popen.send_signal(signal.SIGCONT)
    wait_for_agreement(a, b, odd)
    eventually(lambda: not b.status().problems)
    assert f"Linked to {odd.address}" in b.log()

    for seed in range(10):
        odd.popen.send_signal(signal.SIGSTOP)
        b.learn(make_batch(50, seed))
        time.sleep(0.1)
        odd.popen.send_signal(signal.SIGCONT)
        time.sleep(0.01)
    wait_for_agreement(a, b, odd)

    odd.kill()
    for seed in range(10):
        a.learn(make_batch(300, seed))
    odd.address = free_address()
    odd.start()
    wait_for_agreement(a, b, odd)
    assert samples_by_origin(odd).keys() == {"a", "b", "odd"}
    assert samples_by_origin(odd)["a"] > 2000


def test_an_idle_link_stays_up_for_ten_heartbeats_and_the_logs_stay_quiet(fleet):
    a = fleet.add("a", "--heartbeat", 2)
    b = fleet.add("b", "--heartbeat", 2, peers=[a])
    eventually(lambda: b.status().peers_connected)
    time.sleep(21)
    eventually(lambda: b.status().messages_received > 4)
    for end in (a, b):
        assert end.status().peers_connected == 1
        assert end.metric("kernelmesh_link_failures_total") == 0
        assert end.log().count("\n") == 1


def test_status_under_a_centre_lists_the_whole_fleet(fleet):
    centre = fleet.add("fusion", start=False)
    a, b = (fleet.add(name, fusion=centre, start=False) for name in "ab")
    start_together(centre, a, b)
    b.learn(make_batch(100))
    eventually(lambda: samples_by_origin(a).get("b"))
    assert [(each.origin, each.via) for each in a.status().contributions] == [
        ("a", ""),
        ("b", "fusion"),
    ]


class NewerRelease(MeshServicer):
    calls = 0

    def Link(self, frames, context):
        self.calls += 1
        yield hello(next(frames).hello.model_digest.hex(), "newer", PROTOCOL + 1)
        self.refusal = next(frames).refusal


def test_another_protocol_is_refused_with_both_numbers_and_is_not_dialled_in_a_loop(fleet):
    newer, address = NewerRelease(), free_address()
    server = grpc.server(ThreadPoolExecutor(2))
    add_MeshServicer_to_server(newer, server)
    server.add_insecure_port(str(address))
    server.start()
    try:
        node = fleet.add("a", "--peer", address)
        both = f"speaks protocol {PROTOCOL + 1} and a speaks {PROTOCOL}"
        eventually(lambda: f"newer {both}" in node.log())
        refused_at = time.monotonic()
        assert both in eventually(lambda: getattr(newer, "refusal", ""))
        assert both in node.status().problems[0]

        greeting = hello(node.status().model_digest, "caller", PROTOCOL + 1)
        with closing(ScriptedPeer(node.channel, greeting)) as caller:
            assert both in caller.refusal()
        eventually(lambda: f"caller {both}" in node.log())
        time.sleep(2)
        assert newer.calls <= 1 + (time.monotonic() - refused_at) // 10
        assert node.status().peers_connected == 0
    finally:
        server.stop(None).wait()


def test_a_catch_up_larger_than_one_grpc_message_completes(fleet):
    model = talkative_model()
    fleet.use_model(model)
    layout = live_method(model.method).pooling(model).layout
    a = fleet.add("a")
    rng, size, origins = np.random.default_rng(0), 0, 0
    with closing(ScriptedPeer(a.channel, hello(model.digest.hex(), "relay")).listen()) as relay:
        while size < 1.2 * MAX_MESSAGE_BYTES:
            vector = rng.integers(-(1 << 30), 1 << 30, layout.size)
            body = layout.encode_whole(1, Contribution(layout.empty.figures, vector))
            relay.send(Frame(updates=[Update(origin=f"n{origins}", incarnation=1, body=body)]))
            size, origins = size + len(body), origins + 1
        eventually(lambda: a.status().origins == origins)
    late = fleet.add("late", peers=[a])
    eventually(lambda: late.status().origins == origins)
    wait_for_agreement(a, late)
    assert a.status().wire_bytes > size


def test_a_peer_that_never_reads_costs_no_memory(fleet):
    model = talkative_model()
    fleet.use_model(model)
    node = fleet.add("a")
    with closing(ScriptedPeer(node.channel, hello(model.digest.hex(), "deaf"))):
        eventually(lambda: node.status().peers_connected)
        feed_singly(node, 150)
        before, memory_mb = node.status(), resident_mb(node)
        feed_singly(node, 250)
        after = node.status()
        published_mb = (after.payload_bits - before.payload_bits) / 8e6
        assert published_mb > 5
        assert after.peers[0].updates_behind >= 250
        assert resident_mb(node) - memory_mb < published_mb / 2


def test_memory_levels_off_while_calls_are_cancelled_and_reopened(fleet):
    node = fleet.add("a")
    cancel_calls(node, 500)
    memory_mb = resident_mb(node)
    cancel_calls(node, 1500)
    assert resident_mb(node) - memory_mb < 3
    eventually(lambda: node.status().peers_connected == 0)
    assert node.log().count("\n") == 1
