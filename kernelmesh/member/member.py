"""What a node and a fusion centre have in common: a replica, its links, and a snapshot."""

import math
from abc import ABC, abstractmethod
from random import Random
from typing import Any, ClassVar, NoReturn

from kernelmesh.errors import InputError, PeerError
from kernelmesh.learners.base import Pooling
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.member.snapshot import read_snapshot, write_snapshot
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE, check_node_name
from kernelmesh.replication.link.budget import Budget
from kernelmesh.replication.link.handshake import retirement_notice
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links
from kernelmesh.replication.link.sender import Sender
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.stateful import Stateful
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, ROLE_PEER, Frame, Role
from kernelmesh.v1.state_pb2 import Snapshot
from kernelmesh.wire.update import Layout

# Methods without a ledger still spread retirements.
_NO_LAYOUT = Layout(0, ())


class RefusedError(PeerError):
    """The peer closed the link, and said why."""


class Member(Stateful, ABC):
    """The caller sends `next_frame` for each link in `ready`, and calls `tick` at `deadline`."""

    STATE: ClassVar[tuple[str, ...]] = ("budget",)

    def __init__(
        self,
        model: Model,
        pooling: Pooling[Any] | None,
        name: str,
        role: Role,
        timing: Timing,
        rng: Random,
    ) -> None:
        self.model = model
        self.pooling = pooling
        self.name = name
        bytes_per_hour = settings_of(model, Settings).bytes_per_hour
        self.timing = timing = timing.metered() if bytes_per_hour else timing
        self.links = Links(timing)
        # The budget binds nodes. A centre only spares them answers that they can do without.
        self.budget = Budget(0 if role == ROLE_CENTRE else bytes_per_hour, self.links, timing)
        self.replica = Replica(name, role, model.digest, self._layout_of, self.links, timing, rng)
        self.sender = Sender(self.replica, self.budget)
        self.ledger = self.replica.ledger
        self.ready = self.links.ready
        self._due_at = math.inf  # when `_act` must next be called

    @property
    def deadline(self) -> float:
        return min(self.links.deadline, self._due_at)

    @property
    def settling(self) -> bool:
        """Whether the member will look for something to publish without any further event."""
        return self._due_at < math.inf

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
            self._parted(link.name)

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
                self._greeted(link.name)
            for note in frame.notes[:]:
                self._heard(link.name, note)
        except PeerError as error:
            self.disconnect(link, now, "" if frame.refusal else str(error))
            raise
        finally:
            if self.replica.origin.silenced or len(self.ledger.retired) > retired:
                self._close_barred_links()
            self._act(now)

    def next_frame(self, link: Link, now: float) -> Frame | None:
        self.links.now = now
        return self.sender.next_frame(link)

    def tick(self, now: float) -> None:
        self.links.now = now
        self._act(now)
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
        self._act(now)

    def shared_digest(self) -> str:
        if self.replica.role == ROLE_PEER:
            return self.ledger.digest(self.ledger.entries)
        return self.ledger.digest(self.ledger.entries.keys() & {CENTRE})

    def milestones(self) -> tuple[int, ...]:
        """Changes when something has happened that is worth an early snapshot."""
        return self.replica.origin.version.incarnation, len(self.ledger.retired)

    def save(self) -> Snapshot:
        return write_snapshot(self.replica, self.snapshot())

    def load(self, snapshot: Snapshot) -> None:
        """Restore a new member. Replay its journal next, and then call `restart`."""
        self.restore(read_snapshot(snapshot, self.replica))

    def restart(self) -> None:
        """Take a new incarnation. Save it before making any link."""
        self.replica.acknowledgement.awaited = None
        self.replica.origin.reincarnate(self.links.now)

    @abstractmethod
    def _act(self, now: float) -> None:
        """Publish what is due, and set `_due_at`. Called after every event."""

    def _greeted(self, neighbour: str) -> None:
        pass

    def _parted(self, neighbour: str) -> None:
        pass

    def _heard(self, neighbour: str, note: bytes) -> None:
        pass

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
