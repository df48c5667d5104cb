"""A fleet in one process, on a virtual clock, whose gRPC links are instant and never fail."""

import math
from functools import lru_cache, partial
from random import Random
from typing import Any

from kernelmesh.learners.base import Method, NodeContext, Pooling
from kernelmesh.learners.settings import settings_of
from kernelmesh.member.advising import Adviser
from kernelmesh.member.centre import Centre
from kernelmesh.member.generation import Derived, Generation, derive
from kernelmesh.member.journal import Entry
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.refit import Refit
from kernelmesh.member.shared_model import ForwardingPooling
from kernelmesh.model.file import Model
from kernelmesh.replication.datagram.endpoint import Endpoint
from kernelmesh.replication.datagram.joining import join
from kernelmesh.replication.ledger.ledger import UpdateCache
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.sim.air import Air
from kernelmesh.sim.stream import LONGEST_TURN
from kernelmesh.sim.topology import LORA_LOSS, MEDIA, WITH_CENTRE, edges, node_names
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE
from kernelmesh.wire.update import Contribution

# Stopped members may have cut the fleet in two.
_LONGEST_REPAIR_S = 2 * 86400.0


class Network:
    def __init__(
        self,
        model: Model,
        method: Method,
        nodes: int,
        topology: str | None,
        positions: tuple[tuple[float, float], ...] = (),
        timing: Timing | None = None,
    ) -> None:
        """With no topology, the nodes have no links."""
        self.now = 0.0
        # A round's rows come together, and the wait for the next round is no pause in the stream.
        timing = timing or Timing(pause_gaps=Timing().pause_gaps * LONGEST_TURN)
        derive_from = lru_cache(4)(partial(_derive_for_all, model, method))
        settings = settings_of(model, method.settings)
        rngs = [Random(f"{settings.seed} {index}") for index in range(nodes + 1)]
        role = ROLE_SPOKE if topology in WITH_CENTRE else ROLE_PEER
        self._updates: UpdateCache = {}
        self.nodes: list[Node] = []
        for index, name in enumerate(node_names(nodes)):
            rng, budget = rngs[index], settings.bytes_per_hour
            replica = Replica(name, role, model.digest, timing, rng, budget, self._updates)
            context = NodeContext(name, rng, positions[index] if positions else None)
            self.nodes.append(
                Node(model, method, context, derive_from=derive_from, replica=replica)
            )
        self.members: list[Member] = [*self.nodes]
        if topology in WITH_CENTRE:
            self.members.append(Centre(model, method, timing, rngs[-1], derive_from))
        self.stopped: set[Member] = set()
        self.archives: dict[Node, list[tuple[Entry, Schema]]] = {}
        self._advisers: dict[Node, Adviser] = {}
        self._to_refit: dict[Node, None] = {}
        for node in self.nodes:
            self._serve(node)
        self._far_ends: dict[Link, tuple[Member, Link]] = {}
        self._replicas: dict[Endpoint, Replica] = {}
        self.air: Air | None = None
        if topology in MEDIA:
            self.air = self._open_air(topology, Random(f"{settings.seed} air"))
        elif topology:
            for dialler, acceptor in edges(topology, nodes):
                self.link(self.members[dialler], self.members[acceptor])
        self.run_for(2 * timing.announce_s)

    def learn(self, node: Node, batch: Batch) -> Outcome:
        """As a service does: archive the rows, learn them, and perhaps look for better features."""
        self.archives[node].append((Entry(batch), node.model.schema))
        outcome, adviser = node.learn(batch, self.now), self._advisers[node]
        if (search := adviser.due_search(self.now)) and (recipe := search()):
            adviser.propose(recipe, self.now)
            self._deliver()
        return outcome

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
        if self.air:
            self.air.stopped.update(member.replica.endpoints)
        for link in member.replica.links.open:
            peer, far = self._far_ends[link]
            peer.replica.disconnect(far, self.now)

    def wipe(self, index: int) -> None:
        """Restart a node of a mesh under the same name, with an empty disk."""
        old = self.nodes[index]
        self.stop(old)
        context, generations = NodeContext(old.name, Random(1)), old.generations
        new = Node(old.founding, generations.method, context, derive_from=generations.derive)
        self.nodes[index] = new
        self._serve(new)
        new.replica.restart(self.now)
        for peer in self.members:
            self.link(new, peer)
        self.members.insert(index, new)

    def payload_bits(self) -> int:
        return sum(member.replica.origin.payload_bits for member in (*self.members, *self.stopped))

    def messages(self) -> int:
        return sum(member.replica.frames_sent for member in (*self.members, *self.stopped))

    def run_for(self, seconds: float) -> None:
        """Deliver frames and run timers."""
        end = self.now + seconds
        # Only the replicas that an event has touched are asked again, as a fleet may be large.
        deadlines: dict[Replica, float] = {}
        touched = [member.replica for member in self.members]
        while True:
            touched += self._deliver()
            while self._to_refit:
                touched += self._refit(self._to_refit.popitem()[0])
            deadlines |= {replica: _deadline_of(replica) for replica in dict.fromkeys(touched)}
            deadline = min(*deadlines.values(), self.air.deadline if self.air else math.inf)
            if deadline > end:
                self.now = end
                return
            now = self.now = max(self.now, deadline)
            touched = [replica for replica, due_at in deadlines.items() if due_at <= now]
            for replica in touched:
                if replica.deadline <= now:
                    replica.tick(now)
            if self.air:
                senders = [endpoint for replica in touched for endpoint in replica.endpoints]
                touched += map(self._replicas.__getitem__, self.air.run(senders, now))

    def settle(self) -> None:
        """Run until no node has anything left to publish, and datagrams have made all agree."""
        self.run_for(1.0)
        give_up_at = self.now + _LONGEST_REPAIR_S
        while True:
            replicas = [node.replica for node in self.nodes if node not in self.stopped]
            if waiting := [replica.deadline for replica in replicas if replica.settling]:
                self.run_for(max(1.0, min(waiting) - self.now))
            elif self.air and self.now < give_up_at and not self._agrees():
                deadlines = [_deadline_of(member.replica) for member in self.members]
                self.run_for(max(1.0, min(self.air.deadline, *deadlines) - self.now))
            else:
                return

    def _serve(self, node: Node) -> None:
        """Give a node what its service would."""
        self.archives[node], self._advisers[node] = [], Adviser(node)
        node.generations.observers.append(partial(self._to_refit.setdefault, node))

    def _refit(self, node: Node) -> list[Replica]:
        if not node.needs_refit:  # the last one ended by making a generation
            return []
        refit = Refit(node)
        if refit.needs_archive:
            refit.learn(self.archives[node])
        refit.finish(self.now)
        return [node.replica, *self._deliver()] if node not in self.stopped else []

    def _agrees(self) -> bool:
        return len({member.replica.shared_digest() for member in self.members}) == 1

    def _open_air(self, topology: str, rng: Random) -> Air:
        in_range: list[list[int]] = [[] for _ in self.members]
        for near, far in edges(topology, len(self.nodes)):
            in_range[near].append(far)
            in_range[far].append(near)
        for member in self.members:
            self._replicas[join(member.replica, MEDIA[topology], rng, self.now)] = member.replica
        return Air([*self._replicas], in_range, LORA_LOSS if topology == "lora" else 0.0)

    def _deliver(self) -> list[Replica]:
        """Returns those at either end of a frame."""
        now, touched = self.now, list[Replica]()
        while senders := [member for member in self.members if member.replica.ready]:
            for sender in senders:
                for link in list(sender.replica.ready):
                    receiver, far = self._far_ends[link]
                    touched += sender.replica, receiver.replica
                    frame = sender.replica.next_frame(link, now)
                    if link.closed:
                        receiver.replica.disconnect(far, now)
                    elif frame is not None:
                        receiver.replica.receive(far, frame, now)
        # A datagram goes some time after its update is made, so the latest are kept.
        while len(self._updates) > (2 * len(self.members) if self.air else 0):
            del self._updates[next(iter(self._updates))]
        return touched


def _deadline_of(replica: Replica) -> float:
    return min([replica.deadline, *(endpoint.deadline for endpoint in replica.endpoints)])


def _derive_for_all(founding: Model, method: Method, generation: Generation) -> Derived:
    model, poolings = derive(founding, method, generation)
    return Derived(model, [*map(_SharedPooling, poolings)])


class _SharedPooling(ForwardingPooling):
    """Nodes that hold the same updates compute the same shared model, so do it once for all."""

    def __init__(self, pooling: Pooling[Any]) -> None:
        super().__init__(pooling)
        # Contributions are compared by identity, which the cache of updates preserves.
        self._pool = lru_cache(4)(pooling.pool)
        self._read_total = lru_cache(4)(pooling.read_total)

    def pool(self, contributions: tuple[Contribution, ...]) -> Any:
        return self._pool(contributions)

    def read_total(self, total: Contribution) -> Any:
        return self._read_total(total)
