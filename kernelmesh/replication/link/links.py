"""A member's open links: which have something to send, and which have been silent too long."""

import math
from collections.abc import Iterable, Iterator

from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.mutes import digest_of, stream_id
from kernelmesh.replication.link.timing import Timing
from kernelmesh.v1.link_pb2 import Frame

# The end that accepted a link probes later, so that normally only one end does.
_ACCEPTOR_PATIENCE = 1.1


class Links:
    def __init__(self, timing: Timing) -> None:
        self.now = 0.0
        self.deadline = math.inf  # no timer is due before this
        self.ready: dict[Link, None] = {}  # those that the caller should ask for a frame
        self.by_name: dict[str, list[Link]] = {}  # two members may each have dialled the other
        # Those with more to send than the budget allows now. The first has the next turn.
        self.held_back: dict[Link, None] = {}
        self._timing = timing
        self._named: dict[Link, None] = {}
        self._open: dict[Link, None] = {}
        self._audiences: dict[str, tuple[int, list[Link]]] = {}  # by neighbour and incarnation

    def __iter__(self) -> Iterator[Link]:
        """The links whose Hello has been accepted."""
        return iter(list(self._named))

    def all(self) -> list[Link]:
        """Those too that still await a Hello."""
        return list(self._open)

    def audience(self, origin: str, incarnation: int) -> Iterable[Link]:
        """The links that may want a stream. On a full mesh, nearly all have muted a neighbour's."""
        if origin not in self.by_name:
            return self._named
        known, links = self._audiences.get(origin, (0, []))
        if known != incarnation:
            stream = stream_id(origin, incarnation)
            links = [link for link in self._named if not link.has_muted(stream)]
            self._audiences[origin] = incarnation, links
        return links

    def read_mutes(self, link: Link, frame: Frame) -> None:
        self._audiences.clear()
        link.read_mutes(frame.muted, frame.unmuted)
        if frame.muted_digest:
            others = [other for other in self._named if other.name != link.name]
            guess = {stream_id(other.name, other.incarnation) for other in others}
            if digest_of(guess) == frame.muted_digest:
                link.read_mutes(guess, ())

    def add(self, link: Link) -> None:
        self._open[link] = None
        link.expires_at = self.call_at(self.now + self._timing.answer_s)
        if link.dialled:
            self.ready[link] = None

    def name(self, link: Link, name: str) -> None:
        link.name = name
        self._named[link] = None
        self._audiences.clear()
        self.by_name.setdefault(name, []).append(link)
        self.call_at(self._probe_at(link))

    def remove(self, link: Link) -> None:
        link.closed = True
        del self._open[link]
        self.release(link)
        # The caller learns of the closure by asking for a frame.
        self.ready[link] = None
        if link.name:
            del self._named[link]
            self._audiences.clear()
            self.by_name[link.name].remove(link)
            if not self.by_name[link.name]:
                del self.by_name[link.name]

    def heard(self, link: Link) -> None:
        link.frames_received += 1
        link.heard_at = self.now
        if link.expires_at < math.inf:
            link.expires_at = math.inf
            self.call_at(self._probe_at(link))

    def wake(self, link: Link) -> None:
        self.ready[link] = None
        # Writes to a dead link succeed, so only an answer shows that the peer is there.
        if self.now - link.heard_at >= self._timing.silence_s:
            self.ask(link)

    def wake_later(self, link: Link, delay_s: float) -> None:
        link.flush_at = self.call_at(min(link.flush_at, self.now + delay_s))

    def wake_after_lull(self, link: Link, lull_s: float) -> None:
        """As `wake_later`, but each further call starts the wait again."""
        link.flush_at = self.call_at(self.now + lull_s)

    def has_turn(self, link: Link) -> bool:
        """Taking turns keeps a run of small frames from starving a large one."""
        return next(iter(self.held_back), link) is link

    def hold_back(self, link: Link, retry_s: float) -> None:
        self.held_back[link] = None
        if self.has_turn(link):
            self.wake_later(link, retry_s)

    def release(self, link: Link) -> None:
        if link in self.held_back:
            del self.held_back[link]
            if self.held_back:
                self.wake_later(next(iter(self.held_back)), 0.0)

    def ask(self, link: Link) -> None:
        if link.expires_at == math.inf:
            link.must_ask = True
            link.expires_at = self.call_at(self.now + self._timing.answer_s)
            self.ready[link] = None

    def call_at(self, time: float) -> float:
        self.deadline = min(self.deadline, time)
        return time

    def tick(self) -> list[Link]:
        """Run the timers that are due, and return the links whose answer is overdue."""
        self.deadline = math.inf
        overdue = []
        for link in self._open:
            if link.expires_at <= self.now:
                overdue.append(link)
                continue
            if link.flush_at <= self.now:
                link.flush_at = math.inf
                self.wake(link)
            if self._probe_at(link) <= self.now:
                self.ask(link)
            waiting = link.expires_at < math.inf
            self.call_at(min(link.flush_at, link.expires_at if waiting else self._probe_at(link)))
        return overdue

    def _probe_at(self, link: Link) -> float:
        return link.heard_at + self._timing.heartbeat_s * (
            1 if link.dialled else _ACCEPTOR_PATIENCE
        )
