"""What crosses a link, and what it costs."""

import cProfile
import gc
import math
import pstats
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from kernelmesh.errors import InputError, PeerError
from kernelmesh.limits import MAX_CLASSES, MAX_MESSAGE_BYTES, MAX_NAME_LENGTH, MAX_ORIGINS
from kernelmesh.replication.ledger.incarnation import Bid
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.v1.link_pb2 import Frame
from kernelmesh.wire.update import MAX_MAGNITUDE
from tests.faults.samples import small_model
from tests.faults.verdict import busiest_hour, check_agreement
from tests.faults.world import World
from tests.replication.bench import (
    FIRST,
    accept,
    exchange,
    feed_all,
    fleet,
    hello,
    make_member,
    record_frames,
    samples_held,
    teach,
    whole,
)


def test_a_catch_up_of_the_widest_model_is_spread_over_frames():
    size = 384 * MAX_CLASSES
    a, b = make_member("a", size=size), make_member("b", size=size)
    values = np.random.default_rng(0).integers(-MAX_MAGNITUDE, MAX_MAGNITUDE, size)
    body = whole(a, "any", values=values).body
    for index in range(30):
        a.ledger.merge(Key(0, f"far-{index}"), FIRST, body)
    sizes = exchange(b, a)
    assert sum(sizes) > MAX_MESSAGE_BYTES > 8 * max(sizes)
    assert b.replica.shared_digest() == a.replica.shared_digest()


def test_the_largest_fleet_links_and_takes_no_further_name():
    a, b = make_member("a"), make_member("b")
    body = whole(a, "any").body
    for index in range(MAX_ORIGINS - 2):
        a.ledger.merge(Key(0, f"{index:0{MAX_NAME_LENGTH}}"), FIRST, body)
    teach(a)
    teach(b)
    for _ in range(2):  # the second Hello lists every origin, and mutes it
        assert max(exchange(b, a)) < MAX_MESSAGE_BYTES
    assert (
        len(b.ledger.entries) == MAX_ORIGINS
        and b.replica.shared_digest() == a.replica.shared_digest()
    )
    with pytest.raises(PeerError, match="ledger is full"):
        accept(a, "c", updates=[whole(a, "c")])
    with pytest.raises(InputError, match=str(MAX_ORIGINS)):
        a.replica.retire("c", 0.0)


def test_a_full_ledger_still_has_room_for_its_own_node(monkeypatch):
    monkeypatch.setattr("kernelmesh.replication.ledger.ledger.MAX_ORIGINS", 3)
    node = make_member()
    with pytest.raises(PeerError, match="full"):
        accept(node, updates=[whole(node, name) for name in "xyz"])
    teach(node)
    assert node.ledger.contributors() == ["a", "x", "y"]


def test_a_peer_that_never_reads_costs_no_memory_and_then_catches_up_in_one_update():
    node = make_member()
    link = accept(node)
    tracemalloc.start()
    teach(node, 1000)
    gc.collect()
    sys._clear_type_cache()  # it is bounded, but keeps names that numpy makes on each call
    ours = [tracemalloc.Filter(True, f"*/kernelmesh/{part}/*") for part in ("replication", "wire")]
    traces = tracemalloc.take_snapshot().filter_traces(ours).traces
    tracemalloc.stop()
    assert 0 < sum(trace.size for trace in traces) < 8000
    assert link.outbox.updates_behind() == 1000
    assert len(node.replica.next_frame(link, 0.0).updates) == 1


@pytest.mark.parametrize("topology", ["mesh", "ring", "line", "sparse"])
def test_each_update_reaches_each_node_once(topology):
    world, devices = fleet(topology, 8)
    # Only a full mesh knows its routes before the first updates show them.
    feed_all(world, rounds=0 if topology == "mesh" else 3)
    frames = record_frames(world)
    feed_all(world, rounds=10)
    arrivals = Counter(
        (update.origin or sender.name, receiver.name)
        for sender, receiver, frame in frames
        for update in frame.updates
    )
    assert arrivals == {(a.name, b.name): 10 for a in devices for b in devices if a is not b}
    assert all(frame.updates for _, _, frame in frames)


def test_a_new_mesh_is_not_flooded_by_one_early_update():
    world, (first, *others) = fleet("mesh", 8)
    frames = record_frames(world)
    first.feed()
    world.run_for(10)
    assert sum(len(frame.updates) for _, _, frame in frames) == len(others)


def test_a_node_sends_and_gets_no_more_from_a_centre_as_the_fleet_grows():
    def frames_of_first_node(nodes):
        world, (first, *_) = fleet("fusion", nodes)
        frames = record_frames(world)
        feed_all(world, rounds=10)
        return sum(first in sent for sent in frames)

    assert frames_of_first_node(30) == frames_of_first_node(3) == 20


def test_a_centres_work_for_each_update_does_not_grow_with_its_links():
    def calls_per_update(nodes):
        centre = make_member("fusion")
        links = [accept(centre, f"n{index}") for index in range(nodes)]
        frames = [Frame(updates=[whole(centre, link.name)], acknowledge=True) for link in links]
        with cProfile.Profile() as profile:
            for link, frame in zip(links, frames, strict=True):
                centre.replica.receive(link, frame, 1.0)
            centre.replica.tick(2.0)
            assert all(centre.replica.next_frame(link, 2.0).updates for link in links)
        return pstats.Stats(profile).total_calls / nodes

    assert calls_per_update(400) <= calls_per_update(20)


@pytest.mark.parametrize("topology", ["line", "fusion"])
def test_an_idle_link_stays_up_on_under_2_kb_an_hour(topology):
    world, devices = fleet(topology, 1 if topology == "fusion" else 2)
    feed_all(world, gap_s=3600)  # the first probes come sooner, to find what a NAT allows
    for device in devices:
        device.sent.clear()
    world.run_for(10 * 3600)
    assert sum(cost for device in devices for _, cost in device.sent) < 10 * 2000
    assert [dial.connections for dial in world.dials] == [1]
    assert busiest_hour(devices[0]) > 0


def test_a_frozen_peer_is_dropped_and_catches_up():
    world, (a, b, frozen) = fleet("mesh", 3)
    frozen.frozen = True
    feed_all(world, rounds=100)
    assert list(a.member.replica.neighbours) == [b.name]
    frozen.thaw()
    world.run_for(70)
    assert samples_held(frozen) == {"n0": 100, "n1": 100}


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_omkl_keeps_at_most_one_step_unacknowledged_and_averages_the_rest(topology):
    world, (node, *others) = fleet(topology, 3, "omkl")
    world.cut |= {(other, node) for other in others}
    for _ in range(20):
        node.feed()
        world.run_for(0.5)
    assert node.member.replica.published().figures[:2] == (1, 1)  # samples and steps
    for other in others:
        world.mend(other, node)
    world.run_for(5)
    assert node.member.replica.published().figures[:2] == (20, 2)
    check_agreement(world)


def test_a_frozen_peer_does_not_hold_omkl_up():
    world, (node, _, frozen) = fleet("mesh", 3, "omkl")
    frozen.feed()  # so it is the one heard last, and the first to be asked
    world.run_for(1)
    frozen.frozen = True
    for _ in range(10):
        node.feed()
        world.run_for(0.5)
    assert node.member.replica.published().figures[:2] == (10, 10)


def test_a_mute_sent_in_a_hello_is_lifted_if_the_source_goes_before_the_reply():
    node = make_member()
    source = accept(node, "b", updates=[whole(node, "far")])
    link = node.replica.connect(0.0, dialled=True)
    muted = node.replica.next_frame(link, 0.0).muted
    node.replica.disconnect(source, 0.0)
    node.replica.receive(link, Frame(hello=hello(node, "c")), 0.0)
    assert muted and sorted(node.replica.next_frame(link, 0.0).unmuted) == sorted(muted)


@pytest.mark.parametrize("holder_dials", [False, True])
def test_a_peer_that_has_no_source_for_an_origin_does_not_become_ours(holder_dials):
    holder, node = make_member("b"), make_member("a")
    holder.ledger.merge(Key(0, "far"), FIRST, whole(holder, "far").body)
    exchange(*((holder, node) if holder_dials else (node, holder)))
    assert "far" in node.ledger.names and "far" not in node.replica.links.routes.sources


def test_an_origin_is_taken_directly_even_if_a_relay_was_quicker():
    node = make_member()
    relay, direct = accept(node, "b"), accept(node, "c")
    update = whole(node, "c", incarnation=Bid(9, 7, 7, 0).incarnation)
    node.replica.receive(relay, Frame(updates=[update]), 0.0)
    update.origin = ""
    node.replica.receive(direct, Frame(updates=[update]), 0.0)
    assert node.replica.links.routes.sources["c"] is direct


def test_a_restarted_node_with_no_ledger_comes_to_rest():
    node = make_member(method="halk")
    node.replica.restart(0.0)
    node.replica.tick(node.replica.deadline)
    assert node.replica.deadline == math.inf


def test_a_neighbour_that_returns_before_its_old_link_has_closed_is_greeted_again(monkeypatch):
    node, greeted = make_member(method="halk"), []
    monkeypatch.setattr(node.learner, "greet", greeted.append)
    accept(node, "b")
    accept(node, "b")
    assert greeted == ["b", "b"]


@pytest.mark.parametrize("topology", ["line", "fusion"])
@pytest.mark.parametrize("nat_idle_s", [70, 240, 350])
def test_a_link_finds_and_keeps_the_interval_that_a_nat_needs(topology, nat_idle_s):
    world, devices = fleet(topology, 1 if topology == "fusion" else 2)
    world.nat_idle_s, [dial] = nat_idle_s, world.dials
    world.run_for(1500)
    connections = dial.connections
    for samples in range(1, 20):
        world.run_for(997)
        devices[0].feed()
        world.run_for(1)
        assert samples_held(devices[-1])["n0"] == samples
    assert dial.connections == connections <= 3
    assert dial.heartbeat().interval_s > nat_idle_s / 2


def test_a_peer_that_was_away_for_long_does_not_shorten_the_heartbeat():
    world, (a, _) = fleet("line", 2)
    world.run_for(3600)
    a.stop(power_cut=True)
    world.run_for(3600)
    a.start()
    world.run_for(100)
    assert a.member.replica.neighbours and world.dials[0].heartbeat().interval_s == 600


def test_an_update_of_the_first_stream_adds_four_bytes_to_its_body():
    node = make_member()
    link = accept(node)
    for _ in range(2):
        teach(node)
        frame = node.replica.next_frame(link, 0.0)
    assert frame.ByteSize() == len(frame.updates[0].body) + 4


@pytest.mark.parametrize("topology", ["line", "fusion"])
def test_streams_are_pooled_apart_and_a_retirement_empties_them_all(topology):
    world = World(*small_model("tally"))
    world.has_second_stream = True
    first, second, last, *_ = world.build(topology, 3)
    feed_all(world, rounds=4, gap_s=10)

    def samples_by_stream():
        ledger, counts = last.member.ledger, []
        for stream in (0, 1):
            origins = ["fusion"] if world.has_centre else ledger.contributors(stream)
            counts.append(sum(each.figures[0] for each in ledger.contributions(origins, stream)))
        return counts

    assert samples_by_stream() == [12, 6]
    second.retire(first.name)
    world.run_for(10)
    assert samples_by_stream() == [8, 4]
