"""The link protocol: keeps one ledger in step with those at the other ends of its links.

The caller passes in frames and the time, sends `next_frame` for each link in `links.ready`, and
calls `tick` at `links.deadline`. A link delivers frames in order, or breaks.
"""

import math
from collections.abc import Callable

import numpy as np

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.mesh.budget import CONNECTION_BYTES, SLOT_S, Budget, wire_cost
from kernelmesh.mesh.handshake import PROTOCOL, check_hello
from kernelmesh.mesh.ledger import RETIRED, Ledger, Version
from kernelmesh.mesh.link import Link
from kernelmesh.mesh.links import Links
from kernelmesh.mesh.names import CENTRE
from kernelmesh.mesh.origin import Origin
from kernelmesh.mesh.routes import Routes
from kernelmesh.mesh.timing import Timing
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, ROLE_PEER, Frame, Hello, Role, Update
from kernelmesh.wire.update import Increment, Layout


class Replica:
    def __init__(
        self,
        name: str,
        role: Role,
        model_digest: bytes,
        layout_of: Callable[[str], Layout],
        budget: Budget,
        timing: Timing,
        rng: np.random.Generator,
    ) -> None:
        self.name = name
        self.role = role
        self.budget = budget
        self.ledger = Ledger(layout_of)
        self.origin = Origin(name, layout_of(name), self.ledger, rng)
        self.links = Links(timing)
        self.routes = Routes(self.links, timing.announce_s)
        self.frames_sent = 0
        self.frames_received = 0
        # Our update that no link has acknowledged yet, if we asked for that.
        self.unacknowledged: Version | None = None
        self._ask_all_at = math.inf
        self._model_digest = model_digest
        self._layout_of = layout_of
        self._timing = timing

    def publish(self, increment: Increment, acknowledged: bool = False) -> int:
        """Returns the update's size in bytes."""
        size = self.origin.publish(increment)
        self._spread(self.name)
        if acknowledged:
            self.unacknowledged = self.origin.version
            self._ask_all_at = self.links.call_at(self.links.now + self._timing.acknowledge_s)
            takers = [link for link in self.links if self.name in link.owed]
            if takers:
                max(takers, key=lambda link: link.heard_at).must_ask = True
        return size

    def retire(self, name: str) -> None:
        layout = self._layout_of(name)
        self._merge(name, RETIRED, layout.encode_whole(1, layout.empty))

    def receive(self, link: Link, frame: Frame) -> None:
        """Raises PeerError if the link must close. Updates before a bad one stay applied."""
        self.frames_received += 1
        self.links.heard(link)
        if max(len(frame.versions), len(frame.muted), len(frame.unmuted)) > MAX_ORIGINS:
            raise PeerError(f"the peer names more than {MAX_ORIGINS} origins")
        is_hello = not link.name
        if is_hello:
            self._read_hello(link, frame.hello)
        if frame.muted or frame.unmuted:
            link.read_mutes(frame)
        for update in frame.updates:
            self._read_update(link, update)
        for held in frame.versions:
            self._read_version(link, held.origin, Version(held.incarnation, held.sequence))
            if not is_hello:
                self.routes.lose(held.origin, link)
        link.check_size()
        if is_hello or frame.unmuted:
            for origin in self._shared_with(link):
                self._offer(link, origin, self.ledger.version(origin))
        self._read_acknowledgement(link, frame)

    def next_frame(self, link: Link) -> Frame | None:
        """Returns None when there is nothing to send for now."""
        links, now = self.links, self.links.now
        links.ready.pop(link, None)
        if link.closed:
            refusal, link.refusal = link.refusal, ""
            return self._count(link, Frame(refusal=refusal)) if refusal else None
        frame = Frame()
        if self.budget.room(now, for_updates=False) < self._control_cost(link):
            links.wake_later(link, SLOT_S)
            return None
        if not link.introduced and (link.dialled or link.name):
            self._write_hello(link, frame)
        if link.name:
            self._write_news(link, frame)
        return self._count(link, frame) if frame.ByteSize() else None

    def tick(self) -> list[Link]:
        """Run the timers that are due, and return the links that must be closed as dead."""
        overdue = self.links.tick()
        if self.unacknowledged and self._ask_all_at <= self.links.now:
            self._ask_all_at = math.inf
            for link in self.links:
                link.must_ask = True
                self.links.wake(link)
        elif self.unacknowledged:
            self.links.call_at(self._ask_all_at)
        return overdue

    def _hello(self) -> Hello:
        return Hello(
            protocol=PROTOCOL,
            model_digest=self._model_digest,
            name=self.name,
            role=self.role,
            incarnation=self.origin.version.incarnation,
        )

    def _read_hello(self, link: Link, hello: Hello) -> None:
        check_hello(self._hello(), hello, link.certified_name, self.ledger.retired)
        link.incarnation = hello.incarnation
        self.links.name(link, hello.name)
        if self.role == ROLE_PEER:
            self.routes.link_up(link, self.ledger.version(link.name).incarnation)
        self.links.wake(link)

    def _read_update(self, link: Link, update: Update) -> None:
        origin = update.origin or link.name
        incarnation = link.read_incarnation(origin, update.incarnation)
        if not update.origin:
            link.incarnation = incarnation
        if incarnation != RETIRED:
            if origin == self.name:
                sequence = self._layout_of(origin).peek(update.body)[1]
                self._read_version(link, origin, Version(incarnation, sequence))
                return
            if self.role != ROLE_PEER and origin != link.name:
                raise PeerError(f"{link.name} sent an update of {origin[:80]!r}")
        held = self.ledger.version(origin).incarnation
        news = self._merge(origin, incarnation, update.body, link)
        if self.role == ROLE_PEER and held <= incarnation < RETIRED:
            self.routes.update_came(link, origin, incarnation, news, incarnation > held)

    def _merge(self, origin: str, incarnation: int, body: bytes, link: Link | None = None) -> bool:
        version, news = self.ledger.merge(origin, incarnation, body)
        if link:
            link.note_held(origin, version)
        if news:
            self._spread(origin)
        if origin == self.name:
            self.origin.meet(version)
        return news

    def _read_version(self, link: Link, origin: str, version: Version) -> None:
        link.note_held(origin, version)
        if origin == self.name:
            self._note_acknowledged(version)
            if self.origin.meet(version):
                self._spread(origin)

    def _read_acknowledgement(self, link: Link, frame: Frame) -> None:
        carrier, version = link.own_update
        if frame.acknowledged >= carrier:
            self._note_acknowledged(version)
        if frame.acknowledge:
            link.must_answer = True
            if self.role == ROLE_CENTRE:
                # The answer shares a message with the next total.
                self.links.wake_later(link, self._timing.gather_s)
            else:
                self.links.ready[link] = None

    def _note_acknowledged(self, version: Version) -> None:
        if self.unacknowledged and version >= self.unacknowledged:
            self.unacknowledged = None

    def _shared_with(self, link: Link) -> list[str]:
        """A centre and its nodes exchange only their own two origins, and retirements."""
        entries = self.ledger.entries
        if self.role == ROLE_PEER:
            return list(entries)
        names = {self.name, link.name or CENTRE, *self.ledger.retired}
        return sorted(name for name in names if name in entries)

    def _spread(self, origin: str) -> None:
        version = self.ledger.version(origin)
        to_all = self.role == ROLE_PEER or origin == self.name or version.incarnation == RETIRED
        for link in self.links if to_all else self.links.by_name.get(origin, ()):
            self._offer(link, origin, version)

    def _offer(self, link: Link, origin: str, version: Version) -> None:
        if link.wants(origin, version):
            link.owed[origin] = None
            self.links.wake(link)

    def _write_hello(self, link: Link, frame: Frame) -> None:
        link.introduced = True
        self.budget.spend(self.links.now, CONNECTION_BYTES)
        frame.hello.CopyFrom(self._hello())
        for origin in self._shared_with(link):
            self._write_version(frame, origin)
        for origin, source in self.routes.sources.items():
            if source is not link:
                direct = source.name == origin
                held = source.incarnation if direct else self.ledger.version(origin).incarnation
                link.set_muted(origin, held)
        link.write_mutes(frame)

    def _write_news(self, link: Link, frame: Frame) -> None:
        now = self.links.now
        room = self.budget.room(now, for_updates=True) - self._control_cost(link)
        written = link.write_updates(frame, self.ledger, self.name, room)
        for origin in written:
            if origin == self.name:
                link.own_update = (link.frames_sent + 1, self.origin.version)
                link.must_ask |= bool(self.unacknowledged) and self._ask_all_at == math.inf
            elif self.role == ROLE_PEER and origin not in self.routes.sources:
                link.lost.add(origin)
        if link.owed and written:
            self.links.wake(link)
        elif link.owed:
            self.links.wake_later(link, SLOT_S)
        if link.notes:
            link.write_notes(frame, room - frame.ByteSize())
            if link.notes:
                self.links.wake(link)
        for origin in sorted(link.lost):
            self._write_version(frame, origin)
        link.lost.clear()
        link.write_mutes(frame)
        if link.must_ask:
            frame.acknowledge = True
        if link.must_answer:
            frame.acknowledged = link.frames_received
        link.must_ask = link.must_answer = False

    def _write_version(self, frame: Frame, origin: str) -> None:
        incarnation, sequence = self.ledger.version(origin)
        frame.versions.add(origin=origin, incarnation=incarnation, sequence=sequence)

    def _control_cost(self, link: Link) -> int:
        return wire_cost(link.control_bytes()) if self.budget.bytes_per_hour else 0

    def _count(self, link: Link, frame: Frame) -> Frame:
        link.frames_sent += 1
        self.frames_sent += 1
        self.budget.spend(self.links.now, wire_cost(frame.ByteSize()))
        return frame
