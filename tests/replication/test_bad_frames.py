"""Whatever a peer sends, the worst that happens is a PeerError and a closed link."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.member.node import Node
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION, RETIRED
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.ledger.names import CENTRE, MEMBERSHIP
from kernelmesh.v1.link_pb2 import REASON_RETIRED, Frame, Note, Update, Version
from kernelmesh.wire.bits import BitWriter
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Increment
from tests.faults.disk import Disk
from tests.faults.samples import SAMPLES
from tests.replication.bench import FIRST, accept, exchange, hello, make_member, teach, whole

# The member, the name of its peer, and the name of a sound one that comes later.
SEATS = [
    ({"name": "a"}, "b", {"name": "c"}),
    ({"name": "a", "has_centre": True}, CENTRE, {"name": CENTRE}),
    ({"name": CENTRE}, "b", {"name": "c", "has_centre": True}),
]
NAMES = st.sampled_from(["", "", "a", "b", "far", CENTRE, "two words", "x" * 65, "\n", "é"])
INCARNATIONS = st.sampled_from(
    [
        0,
        1,
        FIRST,
        FIRST,
        FIRST << 3,
        LAST_INCARNATION - 2**42,
        LAST_INCARNATION,
        RETIRED - 1,
        RETIRED,
    ]
)
SEQUENCES = st.sampled_from([1, 1, 2, 3, 2**48 - 1, 2**48, 2**62])
VALUES = st.sampled_from([0, 0, 1, -1, MAX_MAGNITUDE, -MAX_MAGNITUDE, MAX_MAGNITUDE + 1, 2**60])
STREAMS = st.sampled_from([0, 0, 0, MEMBERSHIP, 1])
NUMBERS = st.sampled_from([0, 1, 2, 2**63, 2**64 - 1])


@st.composite
def updates(draw, member, peer):
    origin, stream = draw(NAMES), draw(STREAMS)
    layout = member.ledger.layout_of(Key(min(stream, 0), origin or peer))
    figures = tuple(draw(VALUES) for _ in layout.empty.figures[:3])
    figures += layout.empty.figures[3:]
    vector = layout.empty.vector + draw(VALUES)
    if draw(st.booleans()):
        body = layout.encode_whole(draw(SEQUENCES), Contribution(figures, vector))
    else:
        steps = (draw(st.sampled_from([1, MAX_MAGNITUDE])),) * len(layout.blocks)
        body = layout.encode(draw(SEQUENCES), layout.empty, Increment(figures, steps, vector))
    body = draw(st.sampled_from([body, body, body, body[:-1], body + b"\1"]) | st.binary())
    return Update(origin=origin, incarnation=draw(INCARNATIONS), body=body, stream=stream)


def frames(member, peer):
    versions = st.builds(
        Version, origin=NAMES, incarnation=INCARNATIONS, sequence=NUMBERS, stream=STREAMS
    )
    parts = {
        "versions": st.lists(versions, max_size=1),
        "muted": st.lists(NUMBERS, max_size=2),
        "unmuted": st.lists(NUMBERS, max_size=2),
        "lost": st.lists(NAMES, max_size=2),
        "notes": st.lists(st.builds(Note, body=st.binary(), stream=STREAMS), max_size=1),
        "acknowledged": NUMBERS,
        "probe": st.booleans(),
    }
    return st.fixed_dictionaries(
        {"updates": st.lists(updates(member, peer), max_size=2)}, optional=parts
    )


def check_sound(member, how, later):
    """It still learns, predicts, saves and restarts, and a sound peer takes all that it holds."""
    if isinstance(member, Node):
        teach(member, 5, now=1.0)
        assert np.isfinite(member.predict(SAMPLES.inputs[:3]).values).all()
    member.replica.tick(100.0)
    for link in list(member.replica.ready):
        member.replica.next_frame(link, 100.0)
    assert CENTRE not in member.ledger.retired
    Disk.of(member).recover(make_member(**how))
    if not member.replica.origin.silenced:
        peer = make_member(**later, method=how["method"])
        try:
            exchange(*((peer, member) if member.name == CENTRE else (member, peer)), 100.0)
        except PeerError as error:
            assert "no incarnations left" in str(error)


@pytest.mark.parametrize("method", ["consensus", "omkl"])
@pytest.mark.parametrize(("how", "peer", "later"), SEATS, ids=["peer", "spoke", "centre"])
@given(data=st.data())
def test_absurd_frames_leave_a_member_sound(method, how, peer, later, data):
    how = how | {"method": method}
    member = make_member(**how)
    link = None
    for parts in data.draw(st.lists(frames(member, peer), min_size=1, max_size=4)):
        if link is None or link.closed:
            link = member.replica.connect(0.0, dialled=False)
            parts["hello"] = hello(member, peer)
        try:
            member.replica.receive(link, Frame(**parts), 0.0)
        except PeerError as error:
            assert link.closed and "\n" not in str(error)
    check_sound(member, how, later)


@pytest.mark.parametrize("method", ["tally", "halk"])
@settings(max_examples=200)
@given(st.dictionaries(st.integers(0, 200), st.integers(0, 255), min_size=1, max_size=3))
def test_a_real_frame_with_bytes_changed(method, changes):
    member = make_member(method=method)
    frame = Frame(
        hello=hello(member),
        versions=[Version(origin="a", incarnation=FIRST, sequence=2)],
        updates=[whole(member, "x", incarnation=RETIRED, stream=MEMBERSHIP)]
        + ([whole(member, "b")] if member.pooling else []),
        muted=[5],
        lost=["b"],
        notes=[Note(body=b"\1\2\3\4\5")],
    )
    data = bytearray(frame.SerializeToString())
    for place, byte in changes.items():
        data[place % len(data)] = byte
    with suppress(DecodeError, PeerError):
        member.replica.receive(
            member.replica.connect(0.0, False), Frame.FromString(bytes(data)), 0.0
        )
    check_sound(member, {"method": method}, {"name": "later"})


def claiming_entries(count):
    writer = BitWriter()
    writer.fixed(1, 1)
    for _ in range(1 + len(NODE.pooling.layout.empty.figures)):
        writer.natural(0)
    writer.fixed(0, 1)
    writer.natural(count)
    return Update(origin="x", incarnation=FIRST, body=writer.to_bytes())


NODE = make_member()
TOO_MANY = range(2 * MAX_ORIGINS + 2)
REFUSED = {
    "retirement of the centre": {"updates": [whole(NODE, CENTRE, 1, RETIRED, stream=MEMBERSHIP)]},
    "retirement of an odd name": {"updates": [whole(NODE, "../x", 1, RETIRED, stream=MEMBERSHIP)]},
    "retirement in a learner's stream": {"updates": [whole(NODE, "x", 1, RETIRED)]},
    "second retirement": {"updates": [whole(NODE, "x", 2, RETIRED, stream=MEMBERSHIP)]},
    "unknown stream": {"updates": [Update(origin="x", incarnation=FIRST, body=b"1", stream=7)]},
    "a total among peers": {"updates": [whole(NODE, CENTRE)]},
    "incarnation near the top": {"updates": [whole(NODE, "x", 1, RETIRED - 1)]},
    "own incarnation near the top": {"updates": [whole(NODE, "a", 1, RETIRED - 1)]},
    "no incarnation": {"updates": [whole(NODE, "x", 1, 0)]},
    "huge sequence": {"updates": [whole(NODE, "x", 2**62)]},
    "huge value": {"updates": [whole(NODE, "x", values=2**60)]},
    "huge count": {"updates": [claiming_entries(2**40)]},
    "long body": {"updates": [Update(origin="x", incarnation=FIRST, body=b"\xff" * 100_000)]},
    "long name": {"versions": [Version(origin="x" * 99, incarnation=FIRST, sequence=1)]},
    "many updates": {"updates": [whole(NODE, "x")] * 20_000},
    "many versions": {
        "versions": [Version(origin=str(n), incarnation=FIRST, sequence=1) for n in TOO_MANY]
    },
    "many mutes": {"muted": TOO_MANY},
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_with_nothing_changed_and_little_allocated(case):
    node = make_member()
    frame = Frame(hello=hello(node), **REFUSED[case])
    link = node.replica.connect(0.0, dialled=False)
    tracemalloc.start()
    try:
        with pytest.raises(PeerError):
            node.replica.receive(link, frame, 0.0)
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()
    assert link.closed and not node.ledger.entries and not node.problems


def test_a_total_that_is_out_of_range_is_reported_until_the_culprit_is_retired():
    centre = make_member(CENTRE)
    for name, values in (("c", MAX_MAGNITUDE), ("b", 1)):
        accept(centre, name, updates=[whole(centre, name, values=values)])
    centre.replica.tick(1.0)
    assert "out of range" in centre.problems[0]
    centre.replica.retire("c", 1.0)
    centre.replica.tick(2.0)
    assert not centre.problems


def test_mutes_cannot_pile_up_over_many_frames():
    node = make_member()
    link = accept(node, muted=range(MAX_ORIGINS))
    with pytest.raises(PeerError, match="mutes more than"):
        node.replica.receive(link, Frame(muted=[2**40]), 0.0)


def test_a_centre_cannot_be_told_that_it_is_retired():
    centre = make_member(CENTRE)
    with pytest.raises(PeerError):
        accept(
            centre,
            versions=[Version(origin=CENTRE, incarnation=RETIRED, sequence=1, stream=MEMBERSHIP)],
        )
    with pytest.raises(PeerError):
        centre.replica.receive(accept(centre), Frame(refusal="go", reason=REASON_RETIRED), 0.0)
    assert not centre.problems


def test_a_node_cannot_speak_for_another_at_a_centre():
    centre = make_member(CENTRE)
    with pytest.raises(PeerError, match="b sent an update of 'c'"):
        accept(centre, updates=[whole(centre, "c")])
