"""Members whose links are worked by hand, and fleets on a fault-free virtual network."""

from random import Random

from kernelmesh.learners.base import NodeContext
from kernelmesh.member.centre import Centre
from kernelmesh.member.node import Node
from kernelmesh.replication.ledger.incarnation import Bid
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.handshake import PARTNER, PROTOCOL
from kernelmesh.replication.link.timing import Timing
from kernelmesh.v1.link_pb2 import Frame, Hello, Update
from kernelmesh.wire.update import Contribution
from tests.faults.samples import SAMPLES, small_model
from tests.faults.world import World

FIRST = Bid(1, 7, 7, 0).incarnation


def fleet(topology, nodes, method="tally", seed=0, **options):
    """Returns the world and its devices, linked and at rest."""
    world = World(*small_model(method, **options), seed)
    devices = world.build(topology, nodes)
    world.run_for(10)
    return world, devices


def feed_all(world, rounds=1, gap_s=1.0):
    for _ in range(rounds):
        for device in world.devices:
            if device.awake and device.name != CENTRE:
                device.feed()
        world.run_for(gap_s)


def record_frames(world):
    frames = []
    world.on_frame = lambda *sent: frames.append(sent)
    return frames


def samples_held(device):
    """How many of each origin's samples are in the device's ledger."""
    ledger = device.member.ledger
    return {name: ledger.contributions([name])[0].figures[0] for name in ledger.contributors()}


def make_member(name="a", method="tally", has_centre=False, **options):
    model, method = small_model(method, **options)
    rng = Random(name)
    if name == CENTRE:
        return Centre(model, method, Timing(), rng)
    return Node(model, method, NodeContext(name, rng), has_centre=has_centre)


def teach(node, rows=1, now=0.0):
    start = node.score.samples
    node.learn(SAMPLES[start : start + rows], now)


def hello(member, name="b", **changes):
    """The Hello that a member would accept from `name`."""
    fields = {
        "protocol": PROTOCOL,
        "model_digest": member.model.digest,
        "rules": member.ledger.rules,
        "name": name,
        "role": PARTNER[member.replica.role],
        "incarnation": FIRST,
    }
    return Hello(**fields | changes)


def accept(member, name="b", now=0.0, **frame):
    link = member.replica.connect(now, dialled=False)
    member.replica.receive(link, Frame(hello=hello(member, name), **frame), now)
    return link


def whole(member, origin, sequence=1, incarnation=FIRST, values=1, stream=0):
    layout = member.ledger.layout_of(Key(stream, origin))
    contribution = Contribution(layout.empty.figures, layout.empty.vector + values)
    body = layout.encode_whole(sequence, contribution)
    return Update(origin=origin, incarnation=incarnation, body=body, stream=stream)


def exchange(dialler, acceptor, now=0.0):
    """Link two members, and pass frames until neither has any. Returns their sizes."""
    ends = [
        (dialler, dialler.replica.connect(now, True)),
        (acceptor, acceptor.replica.connect(now, False)),
    ]
    sizes = []
    for time in (now, now + 2 * acceptor.replica.timing.gather_s):
        acceptor.replica.tick(time)
        while any(link in member.replica.ready for member, link in ends):
            for (sender, near), (receiver, far) in (ends, ends[::-1]):
                if (frame := sender.replica.next_frame(near, time)) is not None:
                    sizes.append(frame.ByteSize())
                    receiver.replica.receive(far, frame, time)
    return sizes
