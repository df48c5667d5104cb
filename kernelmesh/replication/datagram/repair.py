"""Finds where two ledgers differ, and queues what the other lacks.

A beacon shows which buckets differ. Whoever hears that sends the beacon's sender a listing of each
such bucket. That member answers with what is newer, and asks in turn for what it lacks.
Everyone waits a little first, and takes back whatever it hears another send.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from random import Random

from kernelmesh.replication.datagram.index import Index
from kernelmesh.replication.datagram.pieces import MAX_PIECES, Reassembly, cut
from kernelmesh.replication.datagram.records import (
    Increment,
    Listing,
    Note,
    Record,
    Whole,
    bucket_in,
    bucket_of,
    encode,
    handle_of,
    split,
)
from kernelmesh.replication.datagram.slot import Slot
from kernelmesh.replication.ledger.ledger import NOTHING, Key, Ledger, Version

# Beyond this, what is asked for must be asked for again later.
_MOST_QUEUED = 2 * MAX_PIECES
_HAND_BACKS = 3
_MOST_UNWANTED = 64


class Repair:
    def __init__(
        self,
        ledger: Ledger,
        scope: Callable[[], Iterable[Key]],
        reassembly: Reassembly,
        room: int,
        slot: Slot,
        rng: Random,
        too_long: set[Key],
    ) -> None:
        """`room` is a frame's, in bytes. Updates that cannot be sent are added to `too_long`."""
        self.index = Index(ledger, scope)
        self._ledger = ledger
        self._reassembly = reassembly
        self._room = room
        self._slot = slot
        self._rng = rng
        self._too_long = too_long
        self._queue: dict[bytes, str] = {}  # records, oldest first, and whose updates they are
        self._to_list: dict[int | bytes, int] = {}  # buckets and handles, and whom to ask
        self._unanswered: list[tuple[Listing, bytes]] = []  # with their senders
        self._send_at = self._list_at = math.inf
        self._handed_back: Counter[tuple[Key, int]] = Counter()
        # Asking for these again would only draw the same updates, and leave no room for a beacon.
        self._unwanted: deque[bytes] = deque(maxlen=_MOST_UNWANTED)  # handles

    @property
    def due_at(self) -> float:
        send_at = self._send_at if self._queue else math.inf
        return min(send_at, self._list_at if self._to_list else math.inf)

    def has_queued(self, origin: str | None = None) -> bool:
        return origin in self._queue.values() if origin else bool(self._queue)

    def list_buckets(self, buckets: Iterable[int], asked: bytes, now: float) -> None:
        for bucket in buckets:
            self._ask(bucket, asked, now)

    def push(self, key: Key, at: float) -> None:
        """Queue the update that has just made a key's entry."""
        (incarnation, _), _, recent = self._ledger.entries[key]
        self._queue_update(key, incarnation, recent[-1], {}, at)

    def push_note(self, note: Note, origin: str, now: float) -> None:
        self._enqueue(note, origin, {}, now)

    def hand_back(self, key: Key, now: float) -> None:
        """Queue what an earlier life of the origin had published, a few times at most."""
        incarnation, body = self._ledger.displaced_update(key)
        self._handed_back[key, incarnation] += 1
        if self._handed_back[key, incarnation] <= _HAND_BACKS:
            self._queue_update(key, incarnation, body, {}, self._answer_time(now))

    def answer_listings(self, now: float) -> None:
        while self._unanswered:
            self._answer(*self._unanswered.pop(0), now)

    def take_back(self, record: bytes) -> None:
        self._slot.note_heard(record)
        if self._queue.pop(record, None) is not None:
            self._slot.note_beaten(record)

    def read_listing(self, theirs: Listing, sender: bytes, is_asked: bool, now: float) -> None:
        ours = self._listing(theirs.bucket, theirs.asked, now)
        if all(not held & ~ours.pieces.get(id, 0) for id, held in theirs.pieces.items()):
            # What they will be sent, we will hear.
            same = [h for h, last in theirs.sequences.items() if last == ours.sequences.get(h, 0)]
            for handle in same:
                self._to_list.pop(handle, None)
            covered = {h: last for h, last in ours.sequences.items() if theirs.covers(h)}
            if theirs.is_first and theirs.sequences == covered:
                self._to_list.pop(theirs.bucket, None)
        if is_asked:
            self._unanswered.append((theirs, sender))

    def read_update(
        self, record: Increment | Whole, sender: bytes, now: float
    ) -> tuple[Key, Version] | None:
        """Its key and version, if the ledger can take it. If not, what is lacking is asked for."""
        if isinstance(record, Whole):
            key, incarnation, body = record
            # If it is of a later one, beacons will bring that generation, and then this again.
            is_foreign = self._ledger.is_of_other_generation(key.stream)
            if is_foreign or incarnation < self._ledger.version(key).incarnation:
                self._unwanted.append(handle_of(key, incarnation))
            if is_foreign:
                return None
        else:
            if record.handle not in self.index.keys:
                if record.handle not in self._unwanted:
                    self._ask(record.handle, sender, now)
                return None
            (key, incarnation), body = self.index.keys[record.handle], record.body
        stands_alone, sequence = self._ledger.peek(key, body)
        if not stands_alone and self._ledger.version(key) < (incarnation, sequence - 1):
            self._ask(handle_of(key, incarnation), sender, now)
            return None
        return key, Version(incarnation, sequence)

    def take(self, now: float) -> bytes:
        """As many records as fit in a frame, if any is due."""
        if self.due_at > now:
            return b""
        if self._to_list and self._list_at <= now:
            self._queue_listings(now)
        taken = b""
        for record in list(self._queue):
            if len(taken) + len(record) > self._room:
                break
            taken += record
            del self._queue[record]
            self._slot.note_sent(record)
        return taken

    def _ask(self, subject: int | bytes, asked: bytes, now: float) -> None:
        if not self._to_list:
            self._list_at = now + self._slot.wait_s(self._rng.random())
        self._to_list[subject] = asked[-1]

    def _listing(self, subject: int | bytes, asked: int, now: float) -> Listing:
        """Of a whole bucket, or of one handle."""
        bucket = subject if isinstance(subject, int) else bucket_in(subject)
        sequences, pieces = self.index.buckets[bucket], self._reassembly.held(bucket, now)
        if isinstance(subject, int):
            return Listing(asked, bucket, sequences, pieces)
        return Listing(asked, bucket, {subject: sequences.get(subject, 0)}, pieces, False, False)

    def _answer(self, theirs: Listing, sender: bytes, now: float) -> None:
        ours = self.index.buckets[theirs.bucket]
        for handle, last in theirs.sequences.items():
            if last > ours.get(handle, 0):
                self._ask(handle, sender, now)
        for handle, last in ours.items():
            if (their_last := theirs.sequences.get(handle, 0)) < last and theirs.covers(handle):
                key, incarnation = self.index.keys[handle]
                held = Version(incarnation, their_last) if their_last else NOTHING
                at = self._answer_time(now)
                for body in self._ledger.since(key, held):
                    self._queue_update(key, incarnation, body, theirs.pieces, at)

    def _answer_time(self, now: float) -> float:
        """After the listings that one beacon draws, so that one frame can answer them all."""
        return now + self._slot.wait_s(self._rng.uniform(1, 1.5))

    def _queue_update(
        self, key: Key, incarnation: int, body: bytes, held: dict[bytes, int], at: float
    ) -> None:
        ledger = self._ledger
        if not ledger.peek(key, body)[0]:
            if self._enqueue(Increment(handle_of(key, incarnation), body), key.origin, held, at):
                return
            body = ledger.whole(key)
        if not self._enqueue(Whole(key, incarnation, body), key.origin, held, at):
            self._too_long.add(key)

    def _enqueue(self, record: Record, origin: str, held: dict[bytes, int], at: float) -> bool:
        """Returns False if it needs too many pieces."""
        data, room = encode(record), self._room
        records = [data]
        if len(data) > room:
            pieces = cut(data, bucket_of(origin), room)
            if len(pieces) > MAX_PIECES:
                return False
            records = [encode(p) for p in pieces if not held.get(p.id, 0) >> p.place & 1]
        if len(self._queue) + len(records) <= _MOST_QUEUED:
            self._send_at = min(self._send_at, at) if self._queue else at
            self._queue |= dict.fromkeys(records, origin)
        return True

    def _queue_listings(self, now: float) -> None:
        """They go first, and replace any earlier ones, since they are soon out of date."""
        listings = [self._listing(subject, asked, now) for subject, asked in self._to_list.items()]
        records = [encode(part) for each in listings for part in split(each, self._room)]
        updates = {record: origin for record, origin in self._queue.items() if origin}
        self._queue = dict.fromkeys(records, "") | updates
        self._to_list.clear()
        self._send_at = now
