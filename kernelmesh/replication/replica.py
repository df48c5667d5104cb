"""A member's copy of the ledger: what it publishes there, who subscribes, and its links."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from kernelmesh.errors import InputError, PeerError
from kernelmesh.learners.base import Pooling
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.datagram.endpoint import Endpoint
from kernelmesh.replication.keeper import Keeper
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.ledger import GENERATION, TOMBSTONE, Key, UpdateCache, Version
from kernelmesh.replication.ledger.names import (
    CENTRE,
    FIRST_STREAM,
    FLEET,
    MEMBERSHIP,
    check_node_name,
)
from kernelmesh.replication.link.budget import SLOT_S, check_budget, wire_cost
from kernelmesh.replication.link.handshake import Closure, LinkError
from kernelmesh.replication.link.heartbeat import Heartbeat
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.state import ReplicaState, SavedContribution
from kernelmesh.replication.subscriber import Subscriber
from kernelmesh.v1.link_pb2 import REASON_BAD_FRAME, ROLE_CENTRE, ROLE_PEER, Frame, Role
from kernelmesh.wire.update import Contribution, Increment


class Replica(Keeper):
    """The caller sends `next_frame` for each link in `ready`, and calls `tick` at `deadline`."""

    def __init__(
        self,
        name: str,
        role: Role,
        model_digest: bytes,
        timing: Timing,
        rng: Random,
        bytes_per_hour: int = 0,
        cache: UpdateCache | None = None,
    ) -> None:
        """`role` is the one that it takes on a link, unless `connect` is given another."""
        super().__init__(name, model_digest, timing, rng, cache)
        self.role = role
        self.links = Links(self)
        self.budget = self.links.budget
        self.limit_bytes(bytes_per_hour)
        self.ready = self.links.agenda.ready
        self.neighbours = self.links.by_name
        self.endpoints: list[Endpoint] = []  # on carriers of datagrams
        self._frames_sent = self._frames_received = 0  # on links
        self._may_publish_at: dict[int, float] = {}

    @property
    def deadline(self) -> float:
        deadline = min(self.links.agenda.deadline, self._appears_at)
        for subscriber in self._subscribers.values():
            deadline = min(deadline, subscriber.due_at)
        return deadline

    @property
    def settling(self) -> bool:
        """Whether the member will look for something to publish without any further event."""
        return any(each.due_at < math.inf for each in self._subscribers.values())

    @property
    def problems(self) -> list[str]:
        """What an operator must put right."""
        problems = [self.origin.silenced, self.origin.problem, self.budget.problem]
        return list(filter(None, problems + [each.problem for each in self.endpoints]))

    @property
    def frames_sent(self) -> int:
        return self._frames_sent + sum(each.frames_sent for each in self.endpoints)

    @property
    def frames_received(self) -> int:
        return self._frames_received + sum(each.frames_received for each in self.endpoints)

    @property
    def is_busy(self) -> bool:
        return bool(self.ready) or any(each.is_busy for each in self.endpoints)

    @property
    def has_company(self) -> bool:
        """Whether it has a link, or has heard a datagram."""
        return bool(self.neighbours) or any(each.frames_received for each in self.endpoints)

    def last_heard(self, now: float) -> dict[str, float]:
        """Every neighbour, on a link or a carrier of datagrams, and when it was last heard."""
        heard = {
            name: max(link.heard_at for link in each) for name, each in self.neighbours.items()
        }
        for endpoint in self.endpoints:
            heard = endpoint.neighbours(now) | heard
        return heard

    def shared_digest(self) -> str:
        """A hash of the generation, the entries that make its models, and the retirements."""
        ledger = self.ledger
        keys = list(ledger.entries) if self.role == ROLE_PEER else ledger.keys_of(CENTRE)
        keys = [*{*keys, GENERATION} & ledger.entries.keys()]
        return ledger.digest(
            k for k in keys if k.stream != MEMBERSHIP or k.origin in ledger.retired
        )

    def routes(self, now: float) -> dict[str, str]:
        """For each member that can be reached, the neighbour from which its updates come."""
        via = {name: name for name in self.last_heard(now)}
        if self.endpoints and self.role == ROLE_PEER and via:
            # Of those never heard directly, nothing more is known.
            relayed = self.ledger.names.keys() - self.last_heard(-math.inf) - self.ledger.retired
            via |= dict.fromkeys(relayed - {self.name}, "broadcast")
        return via | {origin: link.name for origin, link in self.links.routes.sources.items()}

    # For subscribers

    def subscribe(self, stream: int, subscriber: Subscriber) -> None:
        self._subscribers[stream] = subscriber

    def replace_streams(self, first: int, poolings: Sequence[Pooling[Any]]) -> None:
        """Open a generation's streams. The subscribers of the last one's are called no more."""
        self.ledger.replace_streams(first, poolings)
        self.unacknowledged.clear()
        self._may_publish_at.clear()
        kept = {stream: each for stream, each in self._subscribers.items() if stream < FIRST_STREAM}
        self._subscribers = kept | dict.fromkeys(range(first, first + len(poolings)), Subscriber())

    def limit_bytes(self, bytes_per_hour: int) -> None:
        check_budget(bytes_per_hour)
        self.links.limit_bytes(bytes_per_hour)

    def publish_generation(self, rank: int, body: bytes, now: float) -> None:
        self.merge(GENERATION, rank, body, now)
        self.origin.payload_bits += 8 * len(body)

    def announce_generation(self, number: int, now: float) -> None:
        """Tell the fleet which one this member runs, if that is news."""
        if self.ledger.generation_of(self.name) != number and not self.origin.silenced:
            self.publish(MEMBERSHIP, Increment((number,), (), np.zeros(0, np.int64)), now)

    def published(self, stream: int = FIRST_STREAM) -> Contribution:
        return self.origin.contribution(stream)

    def awaits_acknowledgement(self, stream: int = FIRST_STREAM) -> bool:
        return stream in self.unacknowledged

    def may_publish_at(self, stream: int, now: float) -> float:
        time = self._may_publish_at.get(stream, -math.inf)
        is_backlogged = any(each.is_backlogged(now) for each in self.endpoints)
        if is_backlogged or any(
            link.outbox.owes_own_update() for link in self.links.sender.held_back
        ):
            # Another update now would only queue behind the last.
            return max(time, now + SLOT_S)
        return time

    def publish(
        self, stream: int, increment: Increment, now: float, acknowledged: bool = False
    ) -> None:
        if size := self.origin.publish(stream, increment):
            version = self.origin.version(stream)
            self.spread(Key(stream, self.name), version, now)
            if acknowledged:
                self.links.acknowledgements.expect(stream, version, now)
            # Each stream but membership gets an equal share of a budget.
            copies = len(self.neighbours) + len(self.endpoints)
            cost = wire_cost(size) * copies * (len(self.ledger.streams) - 1)
            self._may_publish_at[stream] = now + self.budget.seconds_to_earn(cost)

    def send_note(self, stream: int, to: str | None, body: bytes, now: float) -> None:
        """To one neighbour, or to all."""
        if stream != MEMBERSHIP:
            self.origin.payload_bits += 8 * len(body)
        for name in self.neighbours if to is None else self.neighbours.keys() & {to}:
            link = self.neighbours[name][-1]
            link.outbox.add_note(stream, body)
            link.wake(now)
        if to is not None and to not in self.neighbours:
            for endpoint in self.endpoints:
                endpoint.send_note(stream, to, body, now)

    def send_answers(self, now: float) -> None:
        for link in self.links.open:
            link.send_answer(now)

    # For the caller

    def can_afford_link(self, now: float, after_refusal: bool = False) -> bool:
        """`after_refusal` is for dialling an address whose last link was refused."""
        return self.links.can_afford(after_refusal, now)

    def connect(
        self,
        now: float,
        dialled: bool,
        certified_name: str | None = None,
        heartbeat: Heartbeat | None = None,
        role: Role | None = None,
    ) -> Link:
        """A dialler keeps one `heartbeat` for all of its links to an address."""
        heartbeat = heartbeat or Heartbeat(self.timing.heartbeat_s)
        role = self.role if role is None else role
        return self.links.connect(role, dialled, certified_name, heartbeat, now)

    def attach(self, endpoint: Endpoint, now: float) -> None:
        """Join a carrier of datagrams, after any `restart`."""
        self.endpoints.append(endpoint)
        self._appear_at(now + 4 * endpoint.medium.shortest_s)
        for key in self.ledger.keys_of(self.name):
            endpoint.note_news(key, False, now)

    def disconnect(self, link: Link, now: float, closure: Closure | None = None) -> None:
        """Close a link. Its last frame, if the caller still asks for one, gives the closure."""
        self.links.close(link, closure or Closure(), now)

    def receive(self, link: Link, frame: Frame, now: float) -> None:
        """Raises PeerError, having closed the link, if the frame is bad or is a refusal."""
        if link.closed:
            return
        self._frames_received += not frame.refusal
        retired = len(self.ledger.retired)
        try:
            self.links.receive(link, frame, now)
        except LinkError as error:
            self.links.close(link, error.closure, now)
            raise
        except PeerError as error:
            self.links.close(link, Closure(REASON_BAD_FRAME, str(error)), now)
            raise
        finally:
            self.act(now, len(self.ledger.retired) > retired)

    def next_frame(self, link: Link, now: float) -> Frame | None:
        frame = self.links.next_frame(link, now)
        self._frames_sent += frame is not None and not link.closed
        return frame

    def tick(self, now: float) -> None:
        self.act(now)
        if self._appears_at <= now:
            self._appears_at = math.inf
            if self.name not in self.ledger.names:
                self.origin.publish_whole(MEMBERSHIP)
                self._spread_own(now)
        if self.links.agenda.deadline <= now:
            self.links.tick(now)

    def retire(self, name: str, now: float) -> None:
        if check_node_name(name) == self.name:
            raise InputError(f"{name} cannot retire itself; ask any other node")
        if not self.ledger.has_room_for(name):
            raise InputError(f"a fleet has at most {MAX_ORIGINS} names, retired ones included")
        self.merge(Key(MEMBERSHIP, name), RETIRED, TOMBSTONE, now)
        self.act(now, has_retired=True)

    def milestones(self) -> tuple[int, ...]:
        """Changes when something has happened that is worth saving early."""
        return self.origin.incarnation, len(self.ledger.retired), self.ledger.first_stream

    def save(self) -> ReplicaState:
        ledger, origin = self.ledger, self.origin
        contributions = [
            SavedContribution(*key, entry.version.incarnation, ledger.whole(key))
            for key, entry in ledger.entries.items()
            if key.origin not in ledger.retired
        ]
        retired, spent = sorted(ledger.retired), self.budget.save()
        return ReplicaState(
            origin.incarnation,
            origin.payload_bits,
            contributions,
            retired,
            spent,
            self.replays.save(),
        )

    def load(self, state: ReplicaState) -> None:
        """Restore a new replica. Replay the journal next, and then call `restart`."""
        for name in state.retired:
            self.ledger.merge(Key(MEMBERSHIP, name), RETIRED, TOMBSTONE)
        for saved in state.contributions:
            if self._should_hold(saved.origin):
                self._enter(Key(saved.stream, saved.origin), saved.incarnation, saved.body)
        self.origin.resume(state.incarnation, state.payload_bits)
        self.budget.load(state.spent)
        self.replays.load(state.heard)

    def restart(self, now: float) -> None:
        """Take a new incarnation. Save it before making any link."""
        self.unacknowledged.clear()
        self.reincarnate(now)
        for subscriber in self._subscribers.values():
            subscriber.restart(now)

    def spread(self, key: Key, version: Version, now: float, source: object = None) -> None:
        self.links.spread(key, version, now)
        for endpoint in self.endpoints:
            endpoint.note_news(key, endpoint is source, now)

    def _close_barred_links(self, now: float) -> None:
        self.links.close_barred(now)

    def _should_hold(self, origin: str) -> bool:
        """A node may have moved between peers and a centre since it saved its ledger."""
        if self.role == ROLE_PEER:
            return origin != CENTRE
        return self.role == ROLE_CENTRE or origin in (self.name, CENTRE, FLEET)
