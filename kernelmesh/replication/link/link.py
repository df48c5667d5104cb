"""One end of an ordered stream of frames: its life, its timers, and its questions and answers.

    GREETING --the peer's Hello--> OPEN --a bad frame, a refusal, no answer, the end--> CLOSED

Only a link's own methods change its fields. What it has yet to send is in its Outbox.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.ledger import Key, Version
from kernelmesh.replication.link.handshake import Closure
from kernelmesh.replication.link.heartbeat import Heartbeat
from kernelmesh.replication.link.outbox import Outbox
from kernelmesh.replication.link.timing import Timing
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, Frame, Hello, Role, Update

# The end that accepted a link probes later, so that normally only one end does.
_ACCEPTOR_PATIENCE = 1.1


class State(Enum):
    GREETING = auto()
    OPEN = auto()
    CLOSED = auto()


@dataclass
class Agenda:
    """What a member's links want of the caller."""

    ready: dict["Link", None] = field(default_factory=dict)  # to be asked for a frame
    deadline: float = math.inf  # no timer is due before this

    def call_at(self, time: float) -> float:
        self.deadline = min(self.deadline, time)
        return time


class Link:
    def __init__(
        self,
        role: Role,
        dialled: bool,
        certified_name: str | None,
        outbox: Outbox,
        heartbeat: Heartbeat,
        timing: Timing,
        agenda: Agenda,
        now: float,
    ) -> None:
        self.role = role  # ours
        self.dialled = dialled
        self.certified_name = certified_name
        self.outbox = outbox
        self.heartbeat = heartbeat
        self.state = State.GREETING
        self.closure = Closure()
        self.name = ""  # the peer's, from its Hello
        self.incarnation = 0  # the peer's
        self.heard_at = now
        self.frames_sent = 0
        self._frames_received = 0
        self._timing = timing
        self.is_metered = False
        self._agenda = agenda
        self._incarnations: dict[str, int] = {}  # as last stated for each origin
        self._owes_refusal = False
        self._must_probe = self._must_ask = self._must_answer = self._is_probed = False
        self._probed_after_s = 0.0  # how long the link had been idle, while a probe is out
        self._expires_at = agenda.call_at(now + timing.answer_s)  # unless something is heard
        self._flush_at = math.inf  # for what is not urgent
        if dialled:
            agenda.ready[self] = None

    @property
    def closed(self) -> bool:
        return self.state is State.CLOSED

    @property
    def is_finished(self) -> bool:
        """Whether it is closed, and has nothing more to send."""
        return self.closed and not self._owes_refusal

    @property
    def is_at_stake(self) -> bool:
        """Whether one end will close the link unless a frame goes soon."""
        return self._is_probed or self._must_probe

    def open(self, hello: Hello, now: float) -> None:
        self.state, self.name, self.incarnation = State.OPEN, hello.name, hello.incarnation
        self.heartbeat.linked(now)
        self._agenda.call_at(self._probe_at())
        if not self.dialled:
            self.wake(now)

    def close(self, closure: Closure, now: float) -> None:
        if self._probed_after_s:
            self.heartbeat.unanswered(self._probed_after_s, now)
        self.state, self.closure = State.CLOSED, closure
        self._owes_refusal = bool(closure.words) and not closure.by_peer
        # The caller learns of the closure by asking for a frame.
        self._agenda.ready[self] = None

    def tick(self, now: float) -> bool:
        """Run the timers. Returns False if an answer is overdue."""
        if self._expires_at <= now:
            return False
        if self._flush_at <= now:
            self._flush_at = math.inf
            self.wake(now)
        if self._probe_at() <= now:
            self._probe(now)
        is_waiting = self._expires_at < math.inf
        self._agenda.call_at(self._expires_at if is_waiting else self._probe_at())
        self._agenda.call_at(self._flush_at)
        return True

    def heard(self, now: float) -> None:
        self._frames_received += 1
        self.heard_at = now
        if self._expires_at < math.inf:
            self.heartbeat.answered(self._probed_after_s, now)
            self._expires_at, self._probed_after_s, self._must_probe = math.inf, 0.0, False
            self._agenda.call_at(self._probe_at())

    def read_update(self, update: Update) -> tuple[Key, int]:
        """Its key and incarnation, with what the peer left out filled in."""
        origin = update.origin or self.name
        if stated := update.incarnation:
            self._incarnations[origin] = stated
            if not update.origin:
                self.incarnation = stated
        elif origin not in self._incarnations:
            raise PeerError(f"the first update of {origin[:80]!r} states no incarnation")
        return Key(update.stream, origin), self._incarnations[origin]

    def read_question(self, frame: Frame, now: float) -> None:
        if frame.acknowledge or frame.probe:
            self._must_answer = True
            self._is_probed |= frame.probe
            if self.role == ROLE_CENTRE:
                # The answer shares a message with the next total.
                self.wake_by(now + self._timing.gather_s)
            else:
                self._agenda.ready[self] = None

    def offer(self, key: Key, version: Version, now: float) -> None:
        is_the_peers = key.origin == self.name and version.incarnation == self.incarnation
        if not is_the_peers and self.outbox.offer(key, version):
            self.wake(now)
        if key.origin == self.name and self.outbox.offer_displaced(key):
            self.wake(now)

    def ask_for_acknowledgement(self, now: float) -> None:
        self._must_ask = True
        self.wake(now)

    def send_answer(self, now: float) -> None:
        if self._must_answer:
            self.wake(now)

    def wake(self, now: float) -> None:
        self._agenda.ready[self] = None
        # Writes to a dead link succeed, so only an answer shows that the peer is there.
        # Under a budget, updates are far apart, and answering each would double their cost.
        if now - self.heard_at >= self._timing.silence_s and not self.is_metered:
            self._probe(now)

    def wake_by(self, time: float) -> None:
        self._flush_at = self._agenda.call_at(min(self._flush_at, time))

    def wake_after_lull(self, now: float) -> None:
        """Each further call starts the wait again."""
        self._flush_at = self._agenda.call_at(now + self._timing.announce_s)

    def write_question_and_answer(self, frame: Frame) -> None:
        # An acknowledgement is of use only once our updates have gone.
        if self._must_ask and not self.outbox.owes_own_update():
            frame.acknowledge, self._must_ask = True, False
        if self._must_probe:
            frame.probe, self._must_probe = True, False
        if self._must_answer:
            frame.acknowledged = self._frames_received
            self._must_answer = self._is_probed = False

    def take_refusal(self) -> Frame | None:
        """The last frame of a closed link, once."""
        if not self._owes_refusal:
            return None
        self._owes_refusal = False
        return Frame(refusal=self.closure.words, reason=self.closure.reason)

    def sent(self) -> None:
        self.frames_sent += 1

    def _probe(self, now: float) -> None:
        if self._expires_at == math.inf:
            self._must_probe = True
            self._probed_after_s = now - self.heard_at
            self._expires_at = self._agenda.call_at(now + self._timing.answer_s)
            self._agenda.ready[self] = None

    def _probe_at(self) -> float:
        if self.dialled:
            return self.heard_at + self.heartbeat.interval_s
        return self.heard_at + _ACCEPTOR_PATIENCE * self._timing.heartbeat_s
