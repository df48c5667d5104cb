"""A member's copy of the ledger, and the links that keep it in step with the others."""

import math
from random import Random
from typing import NoReturn, Protocol

import numpy as np

from kernelmesh.errors import InputError, PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.ledger.names import CENTRE, FIRST_STREAM, check_node_name
from kernelmesh.replication.link.budget import SLOT_S, Budget, wire_cost
from kernelmesh.replication.link.handshake import retirement_notice
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links
from kernelmesh.replication.link.sender import Sender
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.receiver import Receiver
from kernelmesh.replication.state import ReplicaState, SavedContribution
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, ROLE_PEER, ROLE_SPOKE, Frame, Role
from kernelmesh.wire.update import Contribution, Increment, Layout

# Methods without a ledger still spread retirements.
_NO_LAYOUT = Layout(0, ())


class RefusedError(PeerError):
    """The peer closed the link, and said why."""


class Layouts(Protocol):
    layout: Layout
    total_layout: Layout


class Subscriber:
    """What a replica calls on behalf of one stream."""

    due_at = math.inf  # when `act` must next be called

    def act(self, now: float) -> None:
        """Publish what is due, and set `due_at`. Called after every event."""

    def restart(self, now: float) -> None:
        pass

    def greet(self, neighbour: str) -> None:
        pass

    def part(self, neighbour: str) -> None:
        pass

    def hear(self, neighbour: str, note: bytes, now: float) -> None:
        pass


class Replica:
    """The caller sends `next_frame` for each link in `ready`, and calls `tick` at `deadline`."""

    def __init__(
        self,
        name: str,
        role: Role,
        model_digest: bytes,
        timing: Timing,
        rng: Random,
        bytes_per_hour: int = 0,
    ) -> None:
        self.name = name
        self.role = role
        self.model_digest = model_digest
        self.pooling: Layouts | None = None
        self.timing = timing = timing.metered() if bytes_per_hour else timing
        self.links = Links(timing)
        # The budget binds nodes. A centre only spares them answers that they can do without.
        self.budget = Budget(0 if role == ROLE_CENTRE else bytes_per_hour, self.links, timing)
        self.replica = Receiver(name, role, model_digest, self._layout_of, self.links, timing, rng)
        self.sender = Sender(self.replica, self.budget)
        self.ledger = self.replica.ledger
        self.origin = self.replica.origin
        self.ready = self.links.ready
        self.neighbours = self.links.by_name
        self._subscriber = Subscriber()
        self._may_publish_at = -math.inf

    def subscribe(self, stream: int, subscriber: Subscriber, layouts: Layouts | None) -> None:
        self._subscriber, self.pooling = subscriber, layouts
        self.origin.use(self._layout_of(self.name))

    @property
    def frames_sent(self) -> int:
        return self.replica.frames_sent

    @property
    def frames_received(self) -> int:
        return self.replica.frames_received

    def via(self, origin: str) -> str:
        source = self.replica.routes.sources.get(origin)
        return source.name if source else origin if origin in self.neighbours else ""

    def published(self, stream: int = FIRST_STREAM) -> Contribution:
        return self.origin.contribution

    def awaits_acknowledgement(self, stream: int = FIRST_STREAM) -> bool:
        return self.replica.unacknowledged is not None

    def may_publish_at(self, stream: int, now: float) -> float:
        if any(self.name in link.owed for link in self.links.held_back):
            # Another update now would only queue behind the last.
            return max(self._may_publish_at, now + SLOT_S)
        return self._may_publish_at

    def publish(
        self, stream: int, increment: Increment, now: float, acknowledged: bool = False
    ) -> None:
        self.links.now = now
        cost = wire_cost(self.replica.publish(increment, acknowledged)) * len(self.neighbours)
        self._may_publish_at = now + self.budget.seconds_to_earn(cost)

    def send_note(self, stream: int, to: str | None, body: bytes, now: float) -> None:
        self.links.now = now
        self.origin.payload_bits += 8 * len(body)
        for name in self.neighbours if to is None else self.neighbours.keys() & {to}:
            link = self.neighbours[name][-1]
            link.notes.append(body)
            self.links.wake(link)

    def send_answers(self, now: float) -> None:
        for link in self.links:
            if link.must_answer:
                self.links.wake(link)

    @property
    def deadline(self) -> float:
        return min(self.links.deadline, self._subscriber.due_at)

    @property
    def settling(self) -> bool:
        """Whether the member will look for something to publish without any further event."""
        return self._subscriber.due_at < math.inf

    @property
    def problems(self) -> list[str]:
        """What an operator must put right."""
        origin = self.replica.origin
        return [each for each in (origin.silenced, origin.problem, self.budget.problem) if each]

    def can_afford_link(self, now: float, after_refusal: bool = False) -> bool:
        """`after_refusal` is for dialling an address whose last link was refused."""
        self.links.now = now
        return self.budget.can_afford_link(after_refusal, self.sender.hello_bytes)

    def connect(self, now: float, dialled: bool, certified_name: str | None = None) -> Link:
        is_affordable = self.can_afford_link(now)
        link = Link(dialled, certified_name, now)
        self.links.add(link)
        if is_affordable:
            self._close_if_barred(link)
        else:
            self.disconnect(link, now, f"{self.name} has too little of its bytes_per_hour left")
        return link

    def disconnect(self, link: Link, now: float, refusal: str = "") -> None:
        """Close a link. Its last frame, if the caller still asks for one, gives the refusal."""
        self.links.now = now
        if link.closed:
            return
        link.refusal = link.reason = refusal
        self.links.remove(link)
        if link.introduced and not link.name:
            self.budget.note_failed_dial()
        self.replica.link_down(link)
        if link.name and link.name not in self.links.by_name:
            self._subscriber.part(link.name)

    def receive(self, link: Link, frame: Frame, now: float) -> None:
        """Raises PeerError, having closed the link, if the frame is bad or is a refusal."""
        self.links.now = now
        if link.closed:
            return
        is_hello, retired = not link.name, len(self.ledger.retired)
        try:
            if frame.refusal:
                self._read_refusal(link, frame)
            self.replica.receive(link, frame)
            if is_hello:
                self._subscriber.greet(link.name)
            for note in frame.notes[:]:
                self._subscriber.hear(link.name, note, now)
        except PeerError as error:
            self.disconnect(link, now, "" if frame.refusal else str(error))
            raise
        finally:
            if self.replica.origin.silenced or len(self.ledger.retired) > retired:
                self._close_barred_links()
            self._subscriber.act(now)

    def next_frame(self, link: Link, now: float) -> Frame | None:
        self.links.now = now
        return self.sender.next_frame(link)

    def tick(self, now: float) -> None:
        self.links.now = now
        self._subscriber.act(now)
        if self.links.deadline <= now:
            for link in self.links.tick():
                self.disconnect(link, now, f"no answer came in {self.timing.answer_s:g} s")
            self.replica.tick()

    def retire(self, name: str, now: float) -> None:
        self.links.now = now
        if check_node_name(name) == self.name:
            raise InputError(f"{name} cannot retire itself; ask any other node")
        if not self.ledger.has_room_for(name):
            raise InputError(f"a fleet has at most {MAX_ORIGINS} names, retired ones included")
        self.replica.retire(name)
        self._close_barred_links()
        self._subscriber.act(now)

    def shared_digest(self) -> str:
        if self.replica.role == ROLE_PEER:
            return self.ledger.digest(self.ledger.entries)
        return self.ledger.digest(self.ledger.entries.keys() & {CENTRE})

    def milestones(self) -> tuple[int, ...]:
        """Changes when something has happened that is worth an early snapshot."""
        return self.replica.origin.version.incarnation, len(self.ledger.retired)

    def save(self) -> ReplicaState:
        ledger = self.ledger
        contributions = [
            SavedContribution(0, name, ledger.version(name).incarnation, ledger.whole(name))
            for name in ledger.contributors()
        ]
        return ReplicaState(
            self.origin.version.incarnation,
            self.origin.payload_bits,
            contributions,
            sorted(ledger.retired),
            self.budget.spent.tolist(),
        )

    def load(self, state: ReplicaState) -> None:
        """Restore a new replica. Replay the journal next, and then call `restart`."""
        for saved in state.contributions:
            # A node may have moved between peers and a centre.
            if self.role == ROLE_SPOKE and saved.origin not in (self.name, CENTRE):
                continue
            if self.role != ROLE_PEER or saved.origin != CENTRE:
                self.ledger.merge(saved.origin, saved.incarnation, saved.body)
        for name in state.retired:
            self.replica.retire(name)
        self.origin.resume(state.incarnation)
        self.origin.payload_bits = state.payload_bits
        self.budget.spent = np.array(state.spent, np.int64)

    def restart(self, now: float) -> None:
        """Take a new incarnation. Save it before making any link."""
        self.replica.acknowledgement.awaited = None
        self.origin.reincarnate(now)
        self._subscriber.restart(now)

    def _layout_of(self, origin: str) -> Layout:
        if self.pooling is None:
            return _NO_LAYOUT
        return self.pooling.total_layout if origin == CENTRE else self.pooling.layout

    def _read_refusal(self, link: Link, frame: Frame) -> NoReturn:
        # A caller that has not said who it is gets no say.
        if frame.retired and (link.dialled or link.name) and self.name != CENTRE:
            self.replica.retire(self.name)
        raise RefusedError("".join(filter(str.isprintable, frame.refusal[:400])))

    def _close_barred_links(self) -> None:
        for link in self.links.all():
            self._close_if_barred(link)

    def _close_if_barred(self, link: Link) -> None:
        # A silenced clone leaves the graph: its neighbours would take its name's updates from it.
        if refusal := self.replica.origin.silenced:
            self.disconnect(link, self.links.now, refusal)
        elif link.name in self.ledger.retired:
            link.is_retired = True
            self.disconnect(link, self.links.now, retirement_notice(link.name))
