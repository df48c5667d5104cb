"""A fleet in one process, on a virtual clock, with links that are instant and never fail."""

from collections import OrderedDict
from functools import lru_cache
from random import Random
from typing import Any

from kernelmesh.learners.base import Method, NodeContext, Pooling
from kernelmesh.learners.settings import settings_of
from kernelmesh.member.centre import Centre
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.member.streams import stream_poolings
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.ledger import read_update
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.timing import Timing
from kernelmesh.sim.stream import LONGEST_TURN
from kernelmesh.sim.topology import edges, node_names
from kernelmesh.wire.update import Contribution, Increment, Layout


class Network:
    def __init__(
        self,
        model: Model,
        method: Method,
        nodes: int,
        topology: str | None,
        positions: tuple[tuple[float, float], ...] = (),
    ) -> None:
        """With no topology, the nodes have no links."""
        self.now = 0.0
        # A round's rows come together, and the wait for the next round is no pause in the stream.
        timing = Timing(pause_gaps=Timing().pause_gaps * LONGEST_TURN)
        poolings = [_remembering(each, nodes) for each in stream_poolings(model, method)]
        seed = settings_of(model, method.settings).seed
        rngs = [Random(f"{seed} {index}") for index in range(nodes + 1)]
        contexts = [
            NodeContext(name, rngs[index], positions[index] if positions else None)
            for index, name in enumerate(node_names(nodes))
        ]
        has_centre = topology == "fusion"
        self.nodes = [
            Node(model, method, context, timing, has_centre, poolings) for context in contexts
        ]
        self.members: list[Member] = [*self.nodes]
        if has_centre:
            poolings = poolings or [method.pooling_for_centre()(model)]
            self.members.append(Centre(model, poolings, timing, rngs[-1]))
        read = lru_cache(8 * nodes)(read_update)
        for member in self.members:
            member.ledger.read = read
        self.stopped: set[Member] = set()
        self._far_ends: dict[Link, tuple[Member, Link]] = {}
        for dialler, acceptor in edges(topology, nodes) if topology else ():
            self.link(self.members[dialler], self.members[acceptor])
        self.run_for(2 * timing.announce_s)

    def link(self, dialler: Member, acceptor: Member) -> None:
        near, far = (
            dialler.replica.connect(self.now, True),
            acceptor.replica.connect(self.now, False),
        )
        self._far_ends |= {near: (acceptor, far), far: (dialler, near)}

    def stop(self, member: Member) -> None:
        """Take a member away for good, as if it had lost power and its peers had noticed."""
        self.members.remove(member)
        self.stopped.add(member)
        for link in member.replica.links:
            peer, far = self._far_ends[link]
            peer.replica.disconnect(far, self.now)

    def payload_bits(self) -> int:
        return sum(member.replica.origin.payload_bits for member in (*self.members, *self.stopped))

    def messages(self) -> int:
        return sum(member.replica.frames_sent for member in (*self.members, *self.stopped))

    def run_for(self, seconds: float) -> None:
        """Deliver frames and run timers."""
        end = self.now + seconds
        while True:
            self._deliver()
            deadline = min(member.replica.deadline for member in self.members)
            if deadline > end:
                self.now = end
                return
            self.now = max(self.now, deadline)
            for member in self.members:
                if member.replica.deadline <= self.now:
                    member.replica.tick(self.now)

    def settle(self) -> None:
        """Run until no node has anything left to publish."""
        self.run_for(1.0)
        while waiting := [
            n.replica.deadline for n in self.nodes if n.replica.settling and n not in self.stopped
        ]:
            self.run_for(max(1.0, min(waiting) - self.now))

    def _deliver(self) -> None:
        now = self.now
        while senders := [member for member in self.members if member.replica.ready]:
            for sender in senders:
                for link in list(sender.replica.ready):
                    receiver, far = self._far_ends[link]
                    frame = sender.replica.next_frame(link, now)
                    if link.closed:
                        receiver.replica.disconnect(far, now)
                    elif frame is not None:
                        receiver.replica.receive(far, frame, now)


def _remembering(pooling: Pooling[Any], nodes: int) -> Pooling[Any]:
    """Nodes that hold the same updates compute the same things, so do each once for all."""
    for layout in {pooling.layout, pooling.total_layout}:
        _share_results(layout, 8 * nodes)
    _replace(pooling, pool=lru_cache(4)(pooling.pool), read_total=lru_cache(4)(pooling.read_total))
    return pooling


def _share_results(layout: Layout, most: int) -> None:
    """Peers take the very object that the origin reached, so pooling knows it by identity."""
    results: OrderedDict[tuple[Contribution, bytes], Contribution] = OrderedDict()
    advance, apply = layout.advance, layout.apply

    def advance_and_note(sequence: int, base: Contribution, increment: Increment) -> Any:
        body, result = advance(sequence, base, increment)
        results[base, body] = result
        if len(results) > most:
            results.popitem(last=False)
        return body, result

    def recall(base: Contribution, body: bytes) -> Contribution:
        return results.get((base, body)) or apply(base, body)

    _replace(layout, advance=advance_and_note, apply=recall)


def _replace(owner: object, **methods: object) -> None:
    vars(owner).update(methods)
