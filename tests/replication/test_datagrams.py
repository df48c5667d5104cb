"""Datagram links: their frames, their bounds and their costs."""

from itertools import pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmesh.errors import InputError, PeerError
from kernelmesh.member.roster import Roster
from kernelmesh.replication.datagram import records
from kernelmesh.replication.datagram.index import Index
from kernelmesh.replication.datagram.joining import join
from kernelmesh.replication.datagram.medium import LoRa, Medium
from kernelmesh.replication.datagram.pieces import MAX_PIECES, Reassembly, cut
from kernelmesh.replication.datagram.records import Beacon, Increment, Listing, Note, Piece, Whole
from kernelmesh.replication.datagram.replays import ReplayFilter
from kernelmesh.replication.datagram.slot import Slot
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.link.timing import Timing
from tests.faults.disk import Disk
from tests.faults.ether import Ether
from tests.faults.samples import small_model
from tests.faults.verdict import busiest_hour, check_agreement
from tests.faults.world import World
from tests.replication.bench import FIRST, feed_all, make_member, samples_held, teach, whole

HOUR_S = 3600
SMALL = Medium(frame_bytes=51)
LORA = Medium.of_radio(LoRa())
HANDLES = st.binary(min_size=4, max_size=4)
IDS = st.binary(min_size=3, max_size=3)
NUMBERS = st.sampled_from([0, 1, 2, 127, 128, MAX_PIECES + 1, 2**48 - 1])
KEYS = st.builds(Key, st.integers(-1, 1), st.sampled_from(["a", "b", "fusion", "", "two words"]))
LISTINGS = st.builds(
    Listing,
    st.integers(0, 255),
    st.integers(0, 15),
    st.dictionaries(HANDLES, NUMBERS, max_size=9),
    st.dictionaries(IDS, st.integers(0, 2**200), max_size=1),
    st.just(True),
    st.just(True),
)
RECORDS = st.one_of(
    st.builds(Increment, HANDLES, st.binary(max_size=40)),
    st.builds(Whole, KEYS, st.sampled_from([0, 1, FIRST, 2**64 - 1]), st.binary(max_size=40)),
    st.builds(Beacon, HANDLES, st.just(b"") | st.binary(min_size=16, max_size=16)),
    st.builds(Piece, IDS, NUMBERS, NUMBERS, st.binary(max_size=9)),
    st.builds(Note, st.integers(-1, 1), st.binary(max_size=9)),
    LISTINGS,
)
SEATS = [{"name": "a"}, {"name": "a", "has_centre": True}, {"name": "fusion"}]


def fleet_on(medium, topology, nodes, method="tally", **options):
    world = World(*small_model(method, **options))
    world.timing, world.ether = Timing(pause_gaps=0), Ether(world, medium)
    return world, world.build(topology, nodes)


def on_air(medium=SMALL, **how):
    member = make_member(**how)
    return member, join(member.replica, medium, Random(0), -HOUR_S)


def frames_of(endpoint, now=0.0):
    return [frame for frame, _ in iter(lambda: endpoint.next_frame(now), None)]


@given(st.lists(RECORDS, max_size=4))
def test_records_come_back_as_they_went(sent):
    encoded = [records.encode(each) for each in sent]
    assert records.decode(b"".join(encoded)) == list(zip(sent, encoded, strict=True))


@settings(max_examples=500)
@given(st.binary(max_size=60))
def test_any_bytes_are_records_or_a_peer_error(data):
    try:
        decoded = records.decode(data)
    except PeerError:
        return
    assert b"".join(part for _, part in decoded) == data


@given(LISTINGS, st.sampled_from([28, 32, 77]), HANDLES)
def test_the_parts_of_a_listing_fit_and_cover_every_handle(listing, room, other):
    parts = records.split(listing, room)
    assert all(len(records.encode(part)) <= room for part in parts)
    assert {h: n for part in parts for h, n in part.sequences.items()} == listing.sequences
    assert any(part.covers(other) for part in parts)


@given(st.integers(29, 5000), st.sampled_from([28, 31, 32, 35, 140, 1177]), st.randoms())
def test_pieces_fit_and_join_in_any_order(size, room, random):
    record, reassembly = Random(size).randbytes(size), Reassembly(1.0)
    pieces = cut(record, 3, room)
    random.shuffle(pieces)
    assert all(len(records.encode(piece)) <= room for piece in pieces)
    assert [reassembly.add(piece, 0.0) for piece in pieces] == [None] * (len(pieces) - 1) + [record]


@pytest.mark.parametrize("how", SEATS, ids=["peer", "spoke", "centre"])
@given(st.lists(st.lists(RECORDS, max_size=3) | st.binary(max_size=40), max_size=6))
def test_absurd_frames_leave_a_member_sound(how, contents):
    member, endpoint = on_air(Medium(), **how)
    for counter, content in enumerate(contents):
        data = content if isinstance(content, bytes) else b"".join(map(records.encode, content))
        endpoint.receive(b"peer" + counter.to_bytes(3) + data, 0.0)
    assert member.replica.origin.silenced or (
        endpoint.frames_received + endpoint.rejected["malformed"] == len(contents)
    )
    for frame in frames_of(endpoint, 10.0):
        records.decode(frame[records.HEADER_BYTES :])
    Disk.of(member).recover(make_member(**how))


@given(st.dictionaries(st.integers(0, 200), st.integers(0, 255), min_size=1, max_size=3))
def test_a_real_frame_with_bytes_changed(changes):
    (sender, near), (receiver, far) = on_air(Medium(), name="b"), on_air(Medium())
    teach(sender, 3)
    data = bytearray(frames_of(near)[0])
    for place, byte in changes.items():
        data[place % len(data)] = byte
    far.receive(bytes(data), 0.0)
    assert far.frames_received + far.rejected["malformed"] == 1
    Disk.of(receiver).recover(make_member())


def test_a_replayed_frame_is_counted_and_draws_no_answer():
    (holder, near), (_, far) = on_air(Medium(), name="b"), on_air(Medium())
    teach(holder)
    frames_of(near)  # which are lost
    far.receive(frames_of(near, 10.0)[0], 10.0)
    [question, *_] = frames_of(far, 11.0)

    def draws_update(now):
        near.receive(question, now)
        sent = b"".join(frame[records.HEADER_BYTES :] for frame in frames_of(near, now + 1))
        return any(isinstance(record, Whole) for record, _ in records.decode(sent))

    assert [draws_update(20.0), draws_update(30.0)] == [True, False]
    assert near.rejected == {"replayed": 1}


@given(st.lists(st.integers(0, 3000)))
def test_a_frame_is_admitted_once_unless_it_is_far_behind_or_before_the_first(counters):
    replays, heard = ReplayFilter(), []
    for counter in counters:
        is_new = not heard or (counter not in heard and counter > max(heard[0], max(heard) - 1024))
        assert replays.admit(b"peer", False, counter) == is_new
        heard += [counter] * is_new


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_frames_from_before_a_restart_are_replays_and_so_are_a_members_own(topology):
    world, devices = fleet_on(Medium(), topology, 2)
    feed_all(world, rounds=3, gap_s=10)
    device = devices[-1]
    recorded = {frame for *ends, frame in world.ether.recorded if device in ends}
    device.checkpoint()
    for _ in range(2):
        device.stop()
        device.start()
    for frame in sorted(recorded):
        device.endpoint.receive(frame, device.now)
    assert device.endpoint.rejected == {"replayed": len(recorded)}
    assert not device.member.replica.last_heard(device.now)
    feed_all(world, gap_s=60)
    check_agreement(world)


def test_frames_that_a_crash_forgot_are_replays_once_their_sender_is_heard_again():
    world, (sender, device) = fleet_on(Medium(), "mesh", 2)
    feed_all(world, rounds=3, gap_s=10)
    recorded = [frame for source, _, frame in world.ether.recorded if source is sender]
    device.stop()
    device.start()
    sender.feed()
    world.run_for(1)
    for frame in recorded:
        device.endpoint.receive(frame, device.now)
    assert device.endpoint.rejected == {"replayed": len(recorded)}


def test_a_clone_hears_its_original_though_its_first_frames_are_lost():
    world, [original] = fleet_on(Medium(), "mesh", 1)
    feed_all(world, gap_s=10)
    original.checkpoint()
    clone = world.add(original.name, original.disk.copy())
    world.run_for(1)
    world.link(clone, original)
    world.run_for(HOUR_S)
    assert clone.silenced and not original.silenced


def test_the_increments_of_another_generation_are_asked_for_once():
    member, endpoint = on_air(Medium())
    key, body = Key(1 << 20, "far"), whole(member, "far").body
    increment = Increment(records.handle_of(key, FIRST), body)

    def draws_listing(counter, *sent):
        endpoint.receive(
            b"peer" + counter.to_bytes(3) + b"".join(map(records.encode, sent)), counter
        )
        data = b"".join(frame[records.HEADER_BYTES :] for frame in frames_of(endpoint, counter + 1))
        return any(isinstance(record, Listing) for record, _ in records.decode(data))

    assert draws_listing(0, increment)
    assert not draws_listing(1, Whole(key, FIRST, body), increment)
    assert not endpoint.rejected


def test_pieces_that_never_complete_take_bounded_memory():
    _, endpoint = on_air()
    for number in range(6000):
        piece = Piece((number // 500).to_bytes(3), number % 500, MAX_PIECES, bytes(20))
        endpoint.receive(b"peer" + number.to_bytes(3) + records.encode(piece), 0.0)
    assert MAX_PIECES < len(endpoint.reassembly) <= 2 * MAX_PIECES


@pytest.mark.parametrize("remedy", ["shrinks", "is retired"])
def test_an_update_of_too_many_frames_is_reported_for_as_long_as_it_is_held(remedy):
    member, endpoint = on_air(size=8000)
    values = np.random.default_rng(0).integers(1 << 30, size=8000)
    member.replica.merge(Key(0, "far"), FIRST, whole(member, "far", values=values).body, 0.0)
    assert f"the most is {MAX_PIECES:,}" in member.problems[0] and not endpoint.is_busy
    if remedy == "shrinks":
        member.replica.merge(Key(0, "far"), FIRST, whole(member, "far", 2, values=0).body, 0.0)
    else:
        member.replica.retire("far", 0.0)
    assert not member.problems


def test_a_node_gets_the_list_of_the_fleet_from_its_centre_in_as_many_frames_as_it_takes():
    world, (asker, *_, centre) = fleet_on(SMALL, "fusion", 4)
    rows = []
    Roster(centre.member, rows.extend)
    roster = Roster(asker.member, rows.extend)
    feed_all(world, gap_s=600)
    roster.ask_centre(asker.now)
    asker.pump()
    world.run_for(1)
    assert [(row.origin, row.samples) for row in rows] == [(f"n{at}", 1) for at in range(4)]


def test_a_method_without_a_ledger_is_refused():
    with pytest.raises(InputError, match="gRPC"):
        on_air(method="halk")


@pytest.mark.parametrize(
    ("factor", "frame_bytes", "airtime_ms"), [(7, 51, 102.7), (10, 51, 616.4), (12, 64, 2793.5)]
)
def test_time_on_air_is_that_of_the_published_calculators(factor, frame_bytes, airtime_ms):
    assert 1000 * LoRa(factor).airtime_s(frame_bytes) == pytest.approx(airtime_ms, abs=0.1)


def test_no_hour_exceeds_the_duty_cycle_however_much_waits_and_whatever_restarts():
    world, (a, b) = fleet_on(LORA, "mesh", 2, size=300)
    for round_ in range(300):
        a.feed(3)
        if round_ % 40 == 39:
            a.stop()
            a.start()
        world.run_for(60)
    a.sent = [(time, 1000 * LORA.radio.airtime_s(size)) for time, size in a.sent]
    assert 18_000 < busiest_hour(a) <= 36_000  # milliseconds
    world.run_for(24 * HOUR_S)
    assert samples_held(b)[a.name] == 900


def test_each_update_is_sent_once_however_many_hear_it():
    world, devices = fleet_on(Medium(), "mesh", 8)
    feed_all(world)
    world.ether.recorded.clear()
    feed_all(world, rounds=2, gap_s=0.5)
    frames = {frame for _, _, frame in world.ether.recorded}
    heard = [each for frame in frames for each, _ in records.decode(frame[records.HEADER_BYTES :])]
    assert sum(isinstance(each, Increment) for each in heard) == 2 * len(devices)
    check_agreement(world)


def test_members_that_are_slow_to_hear_each_other_do_not_all_ask_and_answer():
    world, devices = fleet_on(Medium(), "mesh", 10)
    world.latency_s = 10 * Medium().slot_s
    feed_all(world, rounds=12, gap_s=3)
    assert sum(len(each.sent) for each in devices) < 6 * 12 * len(devices)
    world.run_for(120)
    check_agreement(world)


def test_a_long_slot_shrinks_though_its_member_is_never_first_to_speak():
    slot = Slot(0.2, 10.0)
    slot.note_sent(b"echo")
    for _ in range(100):
        slot.note_heard(b"echo")
    waits_s = [slot.wait_s(1) for _ in range(100)]
    assert 9 < waits_s[0] <= 10 and waits_s[-1] == 0.2


def test_a_new_origin_is_indexed_without_going_through_all_the_others():
    member, scans = make_member(), []
    ledger = member.ledger
    index = Index(ledger, lambda: scans.append(1) or ledger.entries)
    for name in "zyxwvutsrqponmlkjihg":
        index.beacon(None)
        ledger.merge(Key(0, name), FIRST, whole(member, name).body)
        index.note_change(Key(0, name))
    assert index.beacon(b"salt") == Index(ledger, lambda: ledger.entries).beacon(b"salt")
    assert len(scans) == 1


def test_a_node_three_hops_away_that_slept_for_hours_catches_up():
    world, (first, *_, last) = fleet_on(SMALL, "line", 4)
    world.ether.loss, last.frozen = 0.2, True
    feed_all(world, rounds=50, gap_s=HOUR_S / 10)
    last.thaw()
    world.run_for(HOUR_S)
    assert samples_held(last)[first.name] == 50


def test_an_idle_node_sends_its_centre_under_200_bytes_an_hour_and_catches_up_when_it_sends():
    world, (idle, busy, _) = fleet_on(Medium(), "fusion", 2)
    feed_all(world, gap_s=60)
    idle.sent.clear()
    for _ in range(100):
        busy.feed()
        world.run_for(HOUR_S / 10)
    assert 0 < busiest_hour(idle) < 200
    assert min(later - at for (at, _), (later, _) in pairwise(idle.sent)) > HOUR_S
    busy.feed()
    world.run_for(1)
    idle.feed()
    world.run_for(1)
    assert samples_held(idle)["fusion"] == 104


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_a_wiped_node_is_handed_what_it_had_published(topology):
    world, (a, *_, far) = fleet_on(SMALL, topology, 3)
    a.feed(7)
    world.run_for(60)
    a.stop()
    a.disk = Disk()
    a.start()
    a.member.learner.propose = lambda published, paused: None
    world.run_for(120)
    assert samples_held(far)[a.name] == 7
    assert far.member.ledger.names[a.name] == a.member.replica.origin.incarnation


def test_a_bridge_costs_its_connections_one_frame_for_each_update():
    world, (radio, bridge) = fleet_on(Medium(), "line", 2)
    world.ether.share = 0.0
    wired, further = world.add("wired"), world.add("further")
    world.link(wired, bridge)
    world.link(further, wired)
    feed_all(world, gap_s=30)
    frames = []
    world.on_frame = lambda *sent: frames.append(sent)
    radio.feed()
    world.run_for(1)
    assert samples_held(further)[radio.name] == 2 and len(frames) == 2
    assert samples_held(radio)[further.name] == 1
