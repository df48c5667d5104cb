"""The link protocol: keeps a ledger in step with those at the other ends of ordered streams."""

import math
from collections.abc import Container

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.keeper import Keeper
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.ledger import GENERATION, TOMBSTONE, Key, Version
from kernelmesh.replication.ledger.names import CENTRE, MEMBERSHIP, retirement_notice
from kernelmesh.replication.link.acknowledgement import Acknowledgements
from kernelmesh.replication.link.budget import Budget
from kernelmesh.replication.link.handshake import PROTOCOL, Closure, LinkError, check_hello
from kernelmesh.replication.link.heartbeat import Heartbeat
from kernelmesh.replication.link.link import Agenda, Link, State
from kernelmesh.replication.link.outbox import ENVELOPE_BYTES, Outbox
from kernelmesh.replication.link.sender import Sender
from kernelmesh.replication.routes import Routes
from kernelmesh.v1 import link_pb2 as pb
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE, Frame, Hello, Role, Update

# More than a Sender can put in one frame.
_MAX_ITEMS = 1 << 14
_HELLO_BYTES = 128


class Links:
    def __init__(self, keeper: Keeper) -> None:
        self.agenda = Agenda()
        self.open: dict[Link, None] = {}
        self.by_name: dict[str, list[Link]] = {}  # two members may each have dialled the other
        self._all: dict[Link, None] = {}  # those too that still await a Hello
        self._is_metered = False
        self._keeper = keeper
        self._ledger = keeper.ledger
        self._timing = timing = keeper.timing
        self.routes = Routes(keeper.ledger)
        self.budget = Budget(self._all, timing)
        self.sender = Sender(self.budget, self._write_hello)
        self.acknowledgements = Acknowledgements(
            keeper.unacknowledged, self.open, self.agenda, timing.acknowledge_s
        )

    def limit_bytes(self, bytes_per_hour: int) -> None:
        """The budget binds nodes. A centre only spares them answers that they can do without."""
        self.budget.bytes_per_hour = 0 if self._keeper.name == CENTRE else bytes_per_hour
        self._is_metered = bytes_per_hour > 0
        for link in self._all:
            link.is_metered = self._is_metered

    def can_afford(self, after_refusal: bool, now: float) -> bool:
        return self.budget.can_afford_link(after_refusal, self._hello_bytes, now)

    def connect(
        self, role: Role, dialled: bool, certified_name: str | None, beat: Heartbeat, now: float
    ) -> Link:
        name, is_affordable = self._keeper.name, self.can_afford(False, now)
        has_no_source = self.routes.has_no_source if role == ROLE_PEER else lambda _: False
        outbox = Outbox(name, self._ledger, has_no_source)
        link = Link(role, dialled, certified_name, outbox, beat, self._timing, self.agenda, now)
        self._all[link], link.is_metered = None, self._is_metered
        if is_affordable:
            self._close_if_barred(link, now)
        else:
            words = f"{name} has too little of its bytes_per_hour left"
            self.close(link, Closure(pb.REASON_OVER_BUDGET, words), now)
        return link

    def close(self, link: Link, closure: Closure, now: float) -> None:
        if link.closed:
            return
        was_open = link.state is State.OPEN
        link.close(closure, now)
        del self._all[link]
        self.sender.release(link, now)
        if was_open:
            del self.open[link]
            self.routes.link_down(link, now)
            self.by_name[link.name].remove(link)
            if not self.by_name[link.name]:
                del self.by_name[link.name]
                self._keeper.parted(link.name)
        elif link.frames_sent:
            self.budget.note_failed_dial(now)

    def close_barred(self, now: float) -> None:
        for link in list(self._all):
            self._close_if_barred(link, now)

    def tick(self, now: float) -> None:
        self.agenda.deadline = math.inf
        for link in [link for link in self._all if not link.tick(now)]:
            words = f"no answer came in {self._timing.answer_s:g} s"
            self.close(link, Closure(pb.REASON_NO_ANSWER, words), now)
        self.acknowledgements.tick(now)

    def spread(self, key: Key, version: Version, now: float) -> None:
        """Offer news to each link that carries it."""
        if key.origin == self._keeper.name or version.incarnation == RETIRED or key == GENERATION:
            links = list(self.open)
        else:
            # A centre tells a node of its own name, and of no other.
            links = [*self.routes.audience(key.origin, version.incarnation)]
            links += self.by_name.get(key.origin, ())
        for link in links:
            link.offer(key, version, now)

    def next_frame(self, link: Link, now: float) -> Frame | None:
        if self.acknowledgements.is_overdue and link.outbox.owes_own_update():
            link.ask_for_acknowledgement(now)
        self.agenda.ready.pop(link, None)
        return self.sender.next_frame(link, self._hello_bytes, now)

    def receive(self, link: Link, frame: Frame, now: float) -> None:
        """Raises PeerError if the link must close. Updates before a bad one stay applied."""
        link.heard(now)
        updates, is_hello = frame.updates, link.state is State.GREETING
        # Most frames hold nothing but updates, and each field takes time to look at.
        has_more = is_hello or len(frame.ListFields()) > bool(updates)
        if len(updates) > _MAX_ITEMS:
            raise PeerError(f"a frame holds more than {_MAX_ITEMS} updates")
        if has_more:
            self._read_before_updates(link, frame, now)
        lost = set(frame.lost) if has_more else ()
        for update in updates[:]:
            self._read_update(link, update, lost, now)
        if has_more:
            self._read_after_updates(link, frame, is_hello, now)

    def _read_before_updates(self, link: Link, frame: Frame, now: float) -> None:
        keeper = self._keeper
        if frame.refusal:
            # A caller that has not said who it is gets no say.
            has_say = link.dialled or link.state is State.OPEN
            if frame.reason == pb.REASON_RETIRED and has_say and keeper.name != CENTRE:
                keeper.merge(Key(MEMBERSHIP, keeper.name), RETIRED, TOMBSTONE, now)
            words = "".join(filter(str.isprintable, frame.refusal[:400]))
            raise LinkError(frame.reason, words, by_peer=True)
        if len(frame.notes) > _MAX_ITEMS:
            raise PeerError(f"a frame holds more than {_MAX_ITEMS} notes")
        versions = (len(frame.versions) - 1) / len(self._ledger.streams)  # one is the generation's
        if max(versions, len(frame.muted), len(frame.unmuted), len(frame.lost)) > MAX_ORIGINS:
            raise PeerError(f"the peer names more than {MAX_ORIGINS} origins")
        if link.state is State.GREETING:
            self._read_hello(link, frame, now)
        if frame.muted or frame.unmuted:
            self.routes.read_mutes(link, frame)

    def _read_hello(self, link: Link, frame: Frame, now: float) -> None:
        check_hello(self._hello(link), frame.hello, link.certified_name)
        if frame.hello.name in self._ledger.retired:
            raise LinkError(pb.REASON_RETIRED, retirement_notice(frame.hello.name))
        link.open(frame.hello, now)
        self.open[link] = None
        self.by_name.setdefault(link.name, []).append(link)
        if link.role == ROLE_PEER:
            self.routes.link_up(link, now)
        for held in frame.versions:
            version = Version(held.incarnation, held.sequence)
            self._read_version(link, Key(held.stream, held.origin), version, now)

    def _read_version(
        self, link: Link, key: Key, version: Version, now: float, body: bytes = b""
    ) -> None:
        if self._ledger.is_of_other_generation(key.stream):
            # We may be about to adopt it. What is in our own name must then be sent all the same.
            if key.origin != self._keeper.name:
                link.outbox.note_held(key, version)
            return
        self._ledger.check_version(key, version)
        link.outbox.note_held(key, version)
        if key.origin == self._keeper.name:
            self._keeper.meet(key.stream, version, now, body)

    def _read_update(self, link: Link, update: Update, lost: Container[str], now: float) -> None:
        (key, incarnation), body, ledger = link.read_update(update), update.body, self._ledger
        origin = key.origin
        if key == GENERATION:
            link.outbox.note_held(key, Version(incarnation, 1))
            self._keeper.merge(key, incarnation, body, now)
            return
        # A generation goes before its streams on every link, so this one has been replaced.
        if ledger.is_of_other_generation(key.stream):
            return
        if origin == self._keeper.name:
            version = Version(incarnation, ledger.peek(key, body)[1])
            self._read_version(link, key, version, now, body)
            return
        is_relayed = link.role == ROLE_PEER and origin != CENTRE
        if origin != link.name and not is_relayed and incarnation != RETIRED:
            raise PeerError(f"{link.name} sent an update of {origin[:80]!r}")
        known = ledger.names.get(origin, 0)
        version, is_news = ledger.merge(key, incarnation, body)
        if origin in ledger.retired and incarnation != RETIRED:
            return
        link.outbox.note_held(key, version)
        if is_news:
            self._keeper.spread(key, version, now)
        # A peer with no source of its own, such as a bridge from a radio, does not become ours.
        is_dead_end = origin in lost and origin not in self.routes.sources
        if is_relayed and not is_dead_end and known <= incarnation < RETIRED:
            self.routes.update_came(link, origin, incarnation, is_news, incarnation > known, now)

    def _read_after_updates(self, link: Link, frame: Frame, is_hello: bool, now: float) -> None:
        for origin in frame.lost[:]:
            self.routes.lose(origin, link, now)
        if is_hello or frame.unmuted:
            for key in self._carried_by(link):
                link.offer(key, self._ledger.version(key), now)
        for stream, version in link.outbox.delivered(frame.acknowledged):
            self._keeper.note_held(stream, version)
        link.read_question(frame, now)
        if is_hello:
            self._keeper.greeted(link.name, now)
        for note in frame.notes[:]:
            self._keeper.heard(link.name, note.stream, note.body, now)

    def _carried_by(self, link: Link) -> list[Key]:
        if link.role == ROLE_PEER:
            return list(self._ledger.entries)
        return self._ledger.keys_between(
            self._keeper.name if link.role == ROLE_SPOKE else link.name
        )

    def _hello(self, link: Link) -> Hello:
        keeper = self._keeper
        return Hello(
            protocol=PROTOCOL,
            model_digest=keeper.model_digest,
            rules=self._ledger.rules,
            name=keeper.name,
            role=link.role,
            incarnation=keeper.origin.incarnation,
        )

    def _write_hello(self, link: Link, frame: Frame) -> None:
        frame.hello.CopyFrom(self._hello(link))
        for key in self._carried_by(link):
            frame.versions.add(**key._asdict(), **self._ledger.version(key)._asdict())
        self.routes.set_mutes(link)
        link.outbox.write_routing(frame)

    def _hello_bytes(self) -> int:
        """At least the size of a Hello, with its versions and mutes."""
        versions = sum(len(origin) + ENVELOPE_BYTES for _, origin in self._ledger.entries)
        return _HELLO_BYTES + versions + 8 * len(self.routes.sources)

    def _close_if_barred(self, link: Link, now: float) -> None:
        # A silenced clone leaves the graph: its neighbours would take its name's updates from it.
        if words := self._keeper.origin.silenced:
            self.close(link, Closure(pb.REASON_SILENCED, words), now)
        elif link.name in self._ledger.retired:
            self.close(link, Closure(pb.REASON_RETIRED, retirement_notice(link.name)), now)
