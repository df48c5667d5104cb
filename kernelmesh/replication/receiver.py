"""Keeps one ledger in step with those at the other ends of its links.

This half of the protocol reads frames and notes what each link is owed. The Sender writes it.
A link delivers frames in order, or breaks.
"""

from collections.abc import Callable, Iterable
from random import Random

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.ledger import Ledger, Version, check_version, tombstone
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.ledger.origin import Origin
from kernelmesh.replication.link.acknowledgement import Acknowledgement
from kernelmesh.replication.link.handshake import PROTOCOL, check_hello, retirement_notice
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links
from kernelmesh.replication.link.newcomers import Newcomers
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.routes import Routes
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, ROLE_PEER, Frame, Hello, Role, Update
from kernelmesh.wire.update import Increment, Layout

# More than a Sender can put in one frame.
_MAX_ITEMS = 1 << 14


class Receiver:
    def __init__(
        self,
        name: str,
        role: Role,
        model_digest: bytes,
        layout_of: Callable[[str], Layout],
        links: Links,
        timing: Timing,
        rng: Random,
    ) -> None:
        self.name = name
        self.role = role
        self.links = links
        self.ledger = Ledger(name, layout_of)
        self.origin = Origin(name, layout_of(name), self.ledger, rng)
        self.routes = Routes(self.ledger, links, timing.announce_s)
        self.acknowledgement = Acknowledgement(links, timing.acknowledge_s)
        self._newcomers = Newcomers(links, timing.announce_s)
        self.frames_sent = 0
        self.frames_received = 0
        self.model_digest = model_digest
        self._timing = timing

    @property
    def unacknowledged(self) -> Version | None:
        """Our update that no link has acknowledged yet, if we asked for that."""
        return self.acknowledgement.awaited

    def publish(self, increment: Increment, acknowledged: bool = False) -> int:
        """Returns the update's size in bytes."""
        size = self.origin.publish(increment)
        if size:
            self._spread(self.name, self.origin.version)
        if acknowledged and size:
            carriers = [link for link in self.links if self.name in link.owed]
            self.acknowledgement.expect(self.origin.version, carriers)
        return size

    def retire(self, name: str) -> None:
        self._merge(name, RETIRED, tombstone(self.ledger.layout_of(name)))

    def receive(self, link: Link, frame: Frame) -> None:
        """Raises PeerError if the link must close. Updates before a bad one stay applied."""
        self.frames_received += 1
        self.links.heard(link)
        updates, is_hello = frame.updates, not link.name
        if len(updates) > _MAX_ITEMS:
            raise PeerError(f"a frame holds more than {_MAX_ITEMS} updates")
        # Most frames hold nothing but updates, and each field takes time to look at.
        has_more = is_hello or len(frame.ListFields()) > bool(updates)
        if has_more:
            self._read_preamble(link, frame)
        if link in self._newcomers.awaited and not is_hello:
            self._offer_each(link, self._newcomers.remove(link))
        for update in updates[:]:
            self._read_update(link, update)
        if has_more:
            self._read_postscript(link, frame, is_hello)

    def link_down(self, link: Link) -> None:
        self._newcomers.remove(link)
        self.routes.link_down(link)

    def tick(self) -> None:
        self.acknowledgement.tick()
        for link in self._newcomers.overdue():
            self._offer_each(link, self._newcomers.remove(link))

    def hello(self) -> Hello:
        return Hello(
            protocol=PROTOCOL,
            model_digest=self.model_digest,
            name=self.name,
            role=self.role,
            incarnation=self.origin.version.incarnation,
        )

    def shared_with(self, link: Link) -> list[str]:
        """A centre and its nodes exchange only their own two origins, and retirements."""
        entries = self.ledger.entries
        if self.role == ROLE_PEER:
            return list(entries)
        names = {self.name, link.name or CENTRE, *self.ledger.retired}
        return sorted(name for name in names if name in entries)

    def _read_preamble(self, link: Link, frame: Frame) -> None:
        if len(frame.notes) > _MAX_ITEMS:
            raise PeerError(f"a frame holds more than {_MAX_ITEMS} notes")
        if max(map(len, (frame.versions, frame.muted, frame.unmuted, frame.lost))) > MAX_ORIGINS:
            raise PeerError(f"the peer names more than {MAX_ORIGINS} origins")
        if not link.name:
            self._read_hello(link, frame)
        if frame.muted or frame.unmuted or frame.muted_digest:
            self.links.read_mutes(link, frame)

    def _read_hello(self, link: Link, frame: Frame) -> None:
        name = frame.hello.name
        check_hello(self.hello(), frame.hello, link.certified_name)
        if name in self.ledger.retired:
            link.is_retired = True
            raise PeerError(retirement_notice(name))
        link.incarnation = frame.hello.incarnation
        self.links.name(link, name)
        if self.role == ROLE_PEER:
            self.routes.link_up(link)
            if not frame.versions:
                self._newcomers.add(link)
        if not link.dialled:
            self.links.wake(link)
        for held in frame.versions:
            self._read_version(link, held.origin, Version(held.incarnation, held.sequence))

    def _read_version(self, link: Link, origin: str, version: Version) -> None:
        check_version(origin, version)
        link.note_held(origin, version)
        if origin == self.name and version.incarnation == RETIRED:
            self.retire(origin)
        elif origin == self.name:
            self.acknowledgement.note_held(version)
            if self.origin.meet(version, self.links.now):
                self._spread(origin, self.origin.version)

    def _read_update(self, link: Link, update: Update) -> None:
        named, body = update.origin, update.body
        origin = named or link.name
        incarnation = link.read_incarnation(origin, update.incarnation)
        if incarnation == RETIRED:
            self._merge(origin, incarnation, body, link)
        elif origin == self.name:
            # Only we change our own contribution, so all that matters is the version.
            _, sequence = self.ledger.layout_of(origin).peek(body)
            self._read_version(link, origin, Version(incarnation, sequence))
        elif origin != link.name and (self.role != ROLE_PEER or origin == CENTRE):
            raise PeerError(f"{link.name} sent an update of {origin[:80]!r}")
        else:
            if not named:
                link.incarnation = incarnation
            held = self.ledger.version(origin).incarnation
            news = self._merge(origin, incarnation, body, link)
            if self.role == ROLE_PEER and incarnation >= held:
                self.routes.update_came(link, origin, incarnation, news, incarnation > held)

    def _read_postscript(self, link: Link, frame: Frame, is_hello: bool) -> None:
        for origin in frame.lost[:]:
            self.routes.lose(origin, link)
        if is_hello or frame.unmuted:
            self._offer_each(link, self.shared_with(link))
        carrier, version = link.own_update
        if frame.acknowledged >= carrier:
            self.acknowledgement.note_held(version)
        if frame.acknowledge or frame.probe:
            link.must_answer = True
            link.is_probed |= frame.probe
            if self.role == ROLE_CENTRE:
                # The answer shares a message with the next total.
                self.links.wake_later(link, self._timing.gather_s)
            else:
                self.links.ready[link] = None

    def _merge(self, origin: str, incarnation: int, body: bytes, link: Link | None = None) -> bool:
        version, news = self.ledger.merge(origin, incarnation, body)
        if link:
            link.note_held(origin, version)
        if news:
            self._spread(origin, version, link)
        if origin == self.name:
            self.origin.meet(version, self.links.now)
        return news

    def _spread(self, origin: str, version: Version, source: Link | None = None) -> None:
        if self.role == ROLE_PEER or origin == self.name or version.incarnation == RETIRED:
            links = self.links.audience(origin, version.incarnation)
        else:
            links = self.links.by_name.get(origin, [])
        for link in links:
            if link is source:
                continue
            if link in self._newcomers.awaited and source and version.incarnation != RETIRED:
                self._newcomers.hold_relay(link, origin)
            else:
                self._offer(link, origin, version)

    def _offer_each(self, link: Link, origins: Iterable[str]) -> None:
        for origin in origins:
            self._offer(link, origin, self.ledger.version(origin))

    def _offer(self, link: Link, origin: str, version: Version) -> None:
        if link.wants(origin, version):
            link.owed[origin] = None
            self.links.wake(link)
