"""The part of a replica that its links and endpoints call, with what other members have sent."""

import math
from abc import ABC, abstractmethod
from random import Random

from kernelmesh.errors import PeerError
from kernelmesh.replication.datagram.replays import ReplayFilter
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.ledger import (
    GENERATION,
    TOMBSTONE,
    Key,
    Ledger,
    UpdateCache,
    Version,
)
from kernelmesh.replication.ledger.names import CENTRE, GENERATIONS, MEMBERSHIP
from kernelmesh.replication.ledger.origin import Origin
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.subscriber import Subscriber


class Keeper(ABC):
    """Enters news in the ledger, defends the member's name, and tells the subscribers."""

    def __init__(
        self, name: str, model_digest: bytes, timing: Timing, rng: Random, cache: UpdateCache | None
    ) -> None:
        self.name = name
        self.model_digest = model_digest
        self.timing = timing
        self.ledger = Ledger(name, cache)
        self.origin = Origin(name, self.ledger, rng)
        self.replays = ReplayFilter()
        self.unacknowledged: dict[int, Version] = {}  # our own updates, by stream
        self._subscribers: dict[int, Subscriber] = {}
        self._appears_at = math.inf

    @abstractmethod
    def spread(self, key: Key, version: Version, now: float, source: object = None) -> None:
        """Offer news to other members. `source` is the endpoint that heard it, if one did."""

    @abstractmethod
    def _close_barred_links(self, now: float) -> None: ...

    def merge(
        self, key: Key, incarnation: int, body: bytes, now: float, source: object = None
    ) -> None:
        version, is_news = self._enter(key, incarnation, body)
        if is_news:
            self.spread(key, version, now, source)

    def note_held(self, stream: int, version: Version) -> None:
        """Another member has this update of ours."""
        if stream in self.unacknowledged and version >= self.unacknowledged[stream]:
            del self.unacknowledged[stream]

    def note_delivered(self, now: float) -> None:
        """Others have all that we have published."""
        if self.unacknowledged:
            self.unacknowledged.clear()
            self.act(now)

    def reincarnate(self, now: float) -> None:
        self.origin.reincarnate(now)
        self._spread_own(now)

    def meet(self, stream: int, version: Version, now: float, body: bytes = b"") -> None:
        """Another member holds this version of our own name, and may have sent its update."""
        if version.incarnation == RETIRED:
            self.merge(Key(MEMBERSHIP, self.name), RETIRED, TOMBSTONE, now)
            return
        self.note_held(stream, version)
        revision = self.ledger.revision
        self.origin.meet(stream, version, now)
        if body and self.name != CENTRE and self.origin.inherit(stream, version.incarnation, body):
            self._subscribers[stream].inherit()
        if self.ledger.revision != revision:
            self._spread_own(now)

    def greeted(self, neighbour: str, now: float) -> None:
        self._appear_at(now + self.timing.appear_s)
        for subscriber in self._subscribers.values():
            subscriber.greet(neighbour)

    def parted(self, neighbour: str) -> None:
        for subscriber in self._subscribers.values():
            subscriber.part(neighbour)

    def heard(self, neighbour: str, stream: int, note: bytes, now: float) -> None:
        if stream not in self._subscribers:
            raise PeerError(f"this fleet has no notes in stream {stream}")
        self._subscribers[stream].hear(neighbour, note, now)

    def act(self, now: float, has_retired: bool = False) -> None:
        """Call after any event."""
        if has_retired or self.origin.silenced:
            self._close_barred_links(now)
        subscribers = self._subscribers
        for subscriber in subscribers.values():
            subscriber.act(now)
            if self._subscribers is not subscribers:  # it has made a generation
                self.act(now)
                break

    def _enter(self, key: Key, incarnation: int, body: bytes) -> tuple[Version, bool]:
        if key == GENERATION and incarnation > self.ledger.version(key).incarnation:
            self.ledger.peek(key, body)  # which checks its size
            self._subscribers.get(GENERATIONS, Subscriber()).adopt(incarnation, body)
        return self.ledger.merge(key, incarnation, body)

    def _appear_at(self, time: float) -> None:
        if self.name != CENTRE and self.name not in self.ledger.names:
            self._appears_at = min(self._appears_at, time)

    def _spread_own(self, now: float) -> None:
        for key in self.ledger.keys_of(self.name):
            self.spread(key, self.ledger.version(key), now)
