"""Who holds a name: restarts, lost disks, clones and retirement."""

import pytest

from kernelmesh.errors import InputError, PeerError
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION, Bid
from kernelmesh.replication.link.handshake import PROTOCOL, LinkError
from kernelmesh.v1.link_pb2 import REASON_RETIRED, ROLE_SPOKE, Frame, Version
from tests.faults.disk import Disk
from tests.faults.verdict import check_agreement
from tests.replication.bench import (
    accept,
    exchange,
    feed_all,
    fleet,
    hello,
    make_member,
    samples_held,
    teach,
)

BOTH = pytest.mark.parametrize("topology", ["line", "fusion"])


def restart(device, disk=None):
    device.stop()
    device.disk = disk or device.disk
    device.start()
    device.world.run_for(10)


@BOTH
@pytest.mark.parametrize("backup_kind", ["wiped", "old"])
def test_a_node_that_lost_state_replaces_its_contribution(topology, backup_kind):
    world, (a, b, *_) = fleet(topology, 2)
    a.feed(2)
    backup = a.disk.copy() if backup_kind == "old" else Disk()
    for _ in range(3):
        a.feed()
        restart(a)
    restart(a, backup)
    assert samples_held(world.devices[-1])["n0"] == (2 if backup_kind == "old" else 0)
    assert not a.silenced and not b.silenced
    check_agreement(world)


def test_any_number_of_earlier_lives_are_outbid_and_none_is_taken_for_a_clone():
    node = make_member()
    teach(node)
    for index, counter in enumerate([5, 300, 900, 901 << 4]):
        earlier = Bid(counter, index, index + 1, 20).incarnation
        accept(node, f"p{index}", versions=[Version(origin="a", incarnation=earlier, sequence=3)])
        assert node.ledger.names["a"] > earlier
    assert node.problems == []


@BOTH
@pytest.mark.parametrize("copied", ["long ago", "just now"])
def test_a_clone_stops_and_says_so_and_the_original_carries_on(topology, copied):
    world, (original, *_, far) = fleet(topology, 3)
    original.feed(2)
    disk = original.disk.copy()
    restart(original)
    restart(original)
    original.feed(3)
    # Each start of the clone is a new challenge, and must end the same way.
    clone = world.add("n0", disk if copied == "long ago" else original.disk.copy())
    world.link(clone, far)
    for _ in range(3):
        world.run_for(70)
        assert "another device is also called n0" in clone.member.problems[0]
        assert not original.silenced
        restart(clone)
    world.run_for(70)
    original.feed()
    clone.feed(9)
    world.run_for(5)
    assert samples_held(far)["n0"] == 6


def test_of_two_twins_started_together_exactly_one_stops():
    world, (a, b) = fleet("line", 2)
    twins = [world.add("twin"), world.add("twin")]
    for twin, peer in zip(twins, (a, b), strict=True):
        world.link(twin, peer)
    feed_all(world, gap_s=30)
    assert sorted(bool(twin.silenced) for twin in twins) == [False, True]


def test_a_name_with_no_incarnation_left_stops_and_says_so():
    node = make_member()
    teach(node)
    accept(node, versions=[Version(origin="a", incarnation=LAST_INCARNATION, sequence=1)])
    assert "no incarnations left" in node.problems[0]


def test_a_centre_that_lost_its_disk_is_rebuilt_from_the_nodes_present():
    world, (a, b, gone, centre) = fleet("fusion", 3)
    feed_all(world, rounds=4)
    a.retire("old")
    gone.stop()
    restart(centre, Disk())
    assert samples_held(b)["fusion"] == 8
    assert centre.member.ledger.retired == {"old"}
    check_agreement(world)


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
@pytest.mark.parametrize("place", [0, 2])  # on a mesh, one is dialled and the other dials
@pytest.mark.parametrize("is_offline", [False, True])
def test_a_retired_node_is_removed_everywhere_and_finds_out(topology, place, is_offline):
    world, devices = fleet(topology, 3)
    feed_all(world)
    retired, other = devices[place], devices[2 - place]
    if is_offline:
        retired.stop()
    devices[1].retire(retired.name)
    world.run_for(5)
    if is_offline:
        retired.start()
    world.run_for(100)
    assert retired.name not in samples_held(other) and other.member.ledger.retired == {retired.name}
    assert samples_held(other).get("fusion", 2) == 2
    assert "has been retired" in retired.member.problems[0]
    retired.checkpoint()
    retired.stop()
    retired.start()
    assert "has been retired" in retired.member.problems[0]
    retired.feed()
    check_agreement(world)


@pytest.mark.parametrize(("claims", "words"), [("b", "b has been retired"), ("c", "certificate")])
def test_a_retired_names_certificate_is_shut_out_under_any_name(claims, words):
    node = make_member()
    node.replica.retire("b", 0.0)
    link = node.replica.connect(0.0, dialled=False, certified_name="b")
    with pytest.raises(PeerError, match=words):
        node.replica.receive(link, Frame(hello=hello(node, claims)), 0.0)
    farewell = node.replica.next_frame(link, 0.0)
    assert words in farewell.refusal and not farewell.HasField("hello") and not farewell.updates


def test_a_caller_that_has_not_said_hello_cannot_retire_a_node():
    node = make_member()
    with pytest.raises(LinkError):
        node.replica.receive(
            node.replica.connect(0.0, dialled=False),
            Frame(refusal="go", reason=REASON_RETIRED),
            0.0,
        )
    assert node.problems == []


@pytest.mark.parametrize("name", ["a", "fusion", "", "two words"])
def test_names_that_cannot_be_retired(name):
    with pytest.raises(InputError):
        make_member().replica.retire(name, 0.0)


def test_a_protocol_mismatch_names_both_versions():
    node = make_member()
    with pytest.raises(PeerError, match=f"b speaks protocol 9 and a speaks {PROTOCOL}"):
        node.replica.receive(
            node.replica.connect(0.0, False), Frame(hello=hello(node, protocol=9)), 0.0
        )


def test_a_refusal_does_not_read_as_a_retirement_to_the_first_release():
    node = make_member()
    link = node.replica.connect(0.0, False)
    with pytest.raises(PeerError):
        node.replica.receive(link, Frame(hello=hello(node, protocol=1)), 0.0)
    refusal = node.replica.next_frame(link, 0.0)
    assert refusal.refusal
    # It has `bool retired = 10`.
    assert 10 not in [field.number for field, _ in refusal.ListFields()]


def test_releases_that_pool_differently_refuse_each_other():
    node = make_member(method="consensus")
    link, frame = node.replica.connect(0.0, False), Frame(hello=hello(node, rules=0))
    with pytest.raises(PeerError, match="pool differently"):
        node.replica.receive(link, frame, 0.0)


def test_a_model_mismatch_names_both_digests_at_both_ends():
    a, b = make_member("a"), make_member("b", seed=1)
    teach(a)
    both = f"{a.model.digest.hex()}.*{b.model.digest.hex()}"
    near, far = a.replica.connect(0.0, True), b.replica.connect(0.0, False)
    with pytest.raises(PeerError, match=both):
        b.replica.receive(far, a.replica.next_frame(near, 0.0), 0.0)
    with pytest.raises(LinkError, match=both):
        a.replica.receive(near, b.replica.next_frame(far, 0.0), 0.0)
    assert not b.ledger.entries


def test_roles_that_do_not_fit_and_equal_names_are_refused():
    node = make_member()
    with pytest.raises(PeerError, match="--fusion"):
        node.replica.receive(
            node.replica.connect(0.0, False), Frame(hello=hello(node, role=ROLE_SPOKE)), 0.0
        )
    with pytest.raises(PeerError, match="this node's own"):
        exchange(node, node)
    with pytest.raises(PeerError, match="both ends"):
        accept(node, "a")


@BOTH
@pytest.mark.parametrize("restarts", [0, 3])  # so that either life has the higher incarnation
@pytest.mark.parametrize("early_samples", [0, 2])
def test_a_wiped_node_is_handed_what_it_had_published(topology, restarts, early_samples):
    world, (a, *_, far) = fleet(topology, 3)
    a.feed(7)
    for _ in range(restarts):
        restart(a)
    world.run_for(1)
    a.stop()
    a.disk = Disk()
    for _ in range(3 - restarts):
        a.start()
        a.stop()
    a.start()
    if early_samples:
        a.feed(early_samples)
    offered = []
    a.member.learner.propose = lambda published, paused: offered.append(published.figures)
    world.run_for(10)
    assert samples_held(far)["n0"] == 7 and (7,) in offered
    assert far.member.ledger.names["n0"] == a.member.replica.origin.incarnation
    assert not any(device.member.ledger.displaced for device in world.devices)
