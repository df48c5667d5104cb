"""What the peer at the other end of a link holds, and what it has yet to be sent.

It queues keys, not updates, so it stays small however far the peer falls behind.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterable

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_MESSAGE_BYTES, MAX_ORIGINS
from kernelmesh.replication.ledger.ledger import GENERATION, NOTHING, Key, Ledger, Version
from kernelmesh.v1.link_pb2 import Frame, Note

# At least what protobuf adds to a name and a body.
ENVELOPE_BYTES = 24
# A longer catch-up is spread over several frames.
_FULL_FRAME_BYTES = MAX_MESSAGE_BYTES // 16
_MAX_NOTES = 256


def mute_of(origin: str, incarnation: int) -> int:
    return incarnation ^ zlib.crc32(origin.encode())


class Outbox:
    def __init__(self, owner: str, ledger: Ledger, has_no_source: Callable[[str], bool]) -> None:
        self._owner = owner
        self._ledger = ledger
        self._has_no_source = has_no_source
        self._held: dict[Key, Version] = {}  # the least that the peer has, or will have
        self._owed: dict[Key, None] = {}  # oldest first
        self._muted_by_peer: set[int] = set()
        self._mutes: dict[str, int] = {}  # ours, by origin
        self._mutes_as_sent: dict[str, int | None] = {}  # for those that have changed since
        self._lost: set[str] = set()
        self._to_hand_back: dict[Key, None] = {}
        self._handed_back: dict[Key, Version] = {}
        self._notes: deque[Note] = deque(maxlen=_MAX_NOTES)
        self._incarnations: dict[str, int] = {}  # as last stated for each origin
        self._own_updates: dict[
            int, tuple[int, Version]
        ] = {}  # by stream: in which frame, and what

    @property
    def is_empty(self) -> bool:
        return not (self._owed or self._notes)

    def owes_own_update(self) -> bool:
        return any(key.origin == self._owner for key in self._owed)

    def is_muted(self, mute: int) -> bool:
        return mute in self._muted_by_peer

    def updates_behind(self) -> int:
        behind = 0
        for key in self._owed:
            version, held = self._ledger.version(key), self._held.get(key, NOTHING)
            if self._wants(key, version):
                same = held.incarnation == version.incarnation
                behind += version.sequence - (held.sequence if same else 0)
        return behind

    def delivered(self, frames: int) -> list[tuple[int, Version]]:
        """The streams and versions of our own that the first so many frames have carried."""
        latest = self._own_updates.items()
        return [(stream, version) for stream, (frame, version) in latest if frame <= frames]

    def note_held(self, key: Key, version: Version) -> None:
        if version > self._held.get(key, NOTHING):
            self._held[key] = version

    def read_mutes(self, muted: Iterable[int], unmuted: Iterable[int]) -> None:
        self._muted_by_peer.difference_update(unmuted)
        self._muted_by_peer.update(muted)
        if len(self._muted_by_peer) > MAX_ORIGINS:
            raise PeerError(f"the peer mutes more than {MAX_ORIGINS} origins")

    def offer(self, key: Key, version: Version) -> bool:
        """Returns whether the peer wants it."""
        if is_wanted := self._wants(key, version):
            self._owed[key] = None
        return is_wanted

    def offer_displaced(self, key: Key) -> bool:
        """Returns whether the ledger has an earlier life's entry that has yet to be sent."""
        entry = self._ledger.displaced.get(key)
        if entry is None or self._handed_back.get(key) == entry.version:
            return False
        self._handed_back[key], self._to_hand_back[key] = entry.version, None
        return True

    def mute(self, origin: str, incarnation: int | None) -> bool:
        """Mute one incarnation of an origin, or none. Returns whether that is a change."""
        before = self._mutes.pop(origin, None)
        if incarnation is not None:
            self._mutes[origin] = mute_of(origin, incarnation)
        if has_changed := self._mutes.get(origin) != before:
            self._mutes_as_sent.setdefault(origin, before)
        return has_changed

    def mute_only(self, incarnations: dict[str, int]) -> None:
        for origin in [*self._mutes, *incarnations]:
            self.mute(origin, incarnations.get(origin))

    def add_lost(self, origin: str) -> None:
        self._lost.add(origin)

    def add_note(self, stream: int, body: bytes) -> None:
        self._notes.append(Note(stream=stream, body=body))

    def routing_bytes(self) -> int:
        """At least what `write_routing` will add to a frame."""
        return sum(len(origin) + 2 for origin in self._lost) + 16 * len(self._mutes_as_sent) + 6

    def write_routing(self, frame: Frame) -> None:
        if self._lost:
            frame.lost.extend(sorted(self._lost))
            self._lost.clear()
        for origin, before in self._mutes_as_sent.items():
            if (mute := self._mutes.get(origin)) != before:
                if before is not None:
                    frame.unmuted.append(before)
                if mute is not None:
                    frame.muted.append(mute)
        self._mutes_as_sent.clear()

    def write_updates(
        self, frame: Frame, number: int, room: float, could_ever_fit: Callable[[int], bool]
    ) -> bool:
        """Fill frame `number`. Returns False if an update must wait for more than `room` bytes."""
        size = 0
        if GENERATION in self._owed:
            # A peer drops the updates of a generation that it has not got.
            self._owed = {GENERATION: None} | self._owed
        for key in list(self._owed):
            version = self._ledger.version(key)
            if self._wants(key, version):
                bodies = self._ledger.since(key, self._held.get(key, NOTHING))
                # The name may be sent once more, as lost.
                cost = len(key.origin)
                for body in bodies:
                    cost += len(body) + len(key.origin) + ENVELOPE_BYTES
                if size + cost > room:
                    if could_ever_fit(cost):
                        return False
                    continue
                if size and size + cost > _FULL_FRAME_BYTES:
                    break
                size += cost
                self._write_update(frame, number, key, version, bodies)
            del self._owed[key]
        if self._to_hand_back:
            self._write_displaced(frame, room - size)
        return True

    def write_notes(self, frame: Frame, room: float) -> None:
        """Those that the budget has no room for are dropped."""
        size = frame.ByteSize() if self._notes else 0
        while self._notes and size < _FULL_FRAME_BYTES:
            note = self._notes.popleft()
            size += len(note.body) + ENVELOPE_BYTES
            if size <= room:
                frame.notes.append(note)

    def _wants(self, key: Key, version: Version) -> bool:
        is_news = version > self._held.get(key, NOTHING)
        return is_news and mute_of(key.origin, version.incarnation) not in self._muted_by_peer

    def _write_update(
        self, frame: Frame, number: int, key: Key, version: Version, bodies: tuple[bytes, ...]
    ) -> None:
        stream, origin = key
        self._held[key] = version
        for body in bodies:
            self._write_body(frame, key, version.incarnation, body)
        if origin == self._owner:
            self._own_updates[stream] = number, version
        elif self._has_no_source(origin):
            # Or the peer would now rely on us for an origin that we do not get.
            self._lost.add(origin)

    def _write_displaced(self, frame: Frame, room: float) -> None:
        """One that the budget has no room for waits for a later frame."""
        size = 0
        for key in list(self._to_hand_back):
            if key in self._ledger.displaced:
                incarnation, body = self._ledger.displaced_update(key)
                cost = len(body) + len(key.origin) + ENVELOPE_BYTES
                if size + cost > room:
                    continue
                size += cost
                self._write_body(frame, key, incarnation, body)
            del self._to_hand_back[key]

    def _write_body(self, frame: Frame, key: Key, incarnation: int, body: bytes) -> None:
        stream, origin = key
        update = frame.updates.add()
        update.body = body
        if stream:
            update.stream = stream
        if origin != self._owner:
            update.origin = origin
        if self._incarnations.get(origin) != incarnation:
            update.incarnation = self._incarnations[origin] = incarnation
