"""What one end of a link knows about the other, and what it still has to tell it."""

import math
import zlib
from collections import deque

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_MESSAGE_BYTES, MAX_ORIGINS
from kernelmesh.mesh.budget import wire_cost
from kernelmesh.mesh.ledger import NOTHING, Ledger, Version
from kernelmesh.v1.link_pb2 import Frame

# A longer catch-up is spread over several frames.
_FULL_FRAME_BYTES = MAX_MESSAGE_BYTES // 16
_ENVELOPE_BYTES = 24
_MAX_NOTES = 256


def stream_id(origin: str, incarnation: int) -> int:
    return incarnation ^ zlib.crc32(origin.encode())


class Link:
    """It queues origins, not updates, so it stays small however far the peer falls behind."""

    def __init__(self, dialled: bool, certified_name: str | None, now: float) -> None:
        self.dialled = dialled
        self.certified_name = certified_name
        self.name = ""  # the peer's, once its Hello has been accepted
        self.incarnation = 0
        self.introduced = False  # our Hello has gone
        self.closed = False
        self.reason = ""  # why we closed it
        self.refusal = ""  # the same, until the peer has been told

        self.held: dict[str, Version] = {}  # the least that the peer has, or will have
        self.owed: dict[str, None] = {}  # origins with news for the peer, oldest first
        self.lost: set[str] = set()  # origins whose source we must say we have lost
        self.notes: deque[bytes] = deque(maxlen=_MAX_NOTES)

        self.frames_sent = 0
        self.frames_received = 0
        self.must_ask = False
        self.must_answer = False
        self.own_update = (0, NOTHING)  # the frame that carried our latest update, and its version
        self.heard_at = now
        self.expires_at = math.inf  # unless something is heard first
        self.flush_at = math.inf  # for what is not urgent

        self._muted_by_peer: set[int] = set()
        self._muted_by_us: dict[str, int] = {}
        self._mutes_to_tell: dict[str, int | None] = {}  # origin: the stream that the peer knows of
        self._incarnations_in: dict[str, int] = {}
        self._incarnations_out: dict[str, int] = {}

    def wants(self, origin: str, version: Version) -> bool:
        if origin == self.name and version.incarnation == self.incarnation:
            return False
        muted = stream_id(origin, version.incarnation) in self._muted_by_peer
        return not muted and self.held.get(origin, NOTHING) < version

    def note_held(self, origin: str, version: Version) -> None:
        if version > self.held.get(origin, NOTHING):
            self.held[origin] = version

    def set_muted(self, origin: str, incarnation: int | None) -> bool:
        """Mute one incarnation of an origin, or none. Returns whether that is a change."""
        stream = None if incarnation is None else stream_id(origin, incarnation)
        before = self._muted_by_us.get(origin)
        if stream == before:
            return False
        self._mutes_to_tell.setdefault(origin, before)
        if stream is None:
            del self._muted_by_us[origin]
        else:
            self._muted_by_us[origin] = stream
        return True

    def read_mutes(self, frame: Frame) -> None:
        self._muted_by_peer.difference_update(frame.unmuted)
        self._muted_by_peer.update(frame.muted)

    def read_incarnation(self, origin: str, stated: int) -> int:
        if stated:
            self._incarnations_in[origin] = stated
        elif origin not in self._incarnations_in:
            raise PeerError(f"the first update of {origin[:80]!r} states no incarnation")
        return self._incarnations_in[origin]

    def check_size(self) -> None:
        if max(len(self.held), len(self._muted_by_peer)) > MAX_ORIGINS:
            raise PeerError(f"the peer names more than {MAX_ORIGINS} origins")

    def control_bytes(self) -> int:
        """At least the size of the next frame without its updates and notes."""
        versions = sum(len(origin) + _ENVELOPE_BYTES for origin in self.lost)
        return versions + 16 * len(self._mutes_to_tell) + _ENVELOPE_BYTES

    def write_mutes(self, frame: Frame) -> None:
        for origin, before in self._mutes_to_tell.items():
            stream = self._muted_by_us.get(origin)
            if stream != before:
                frame.unmuted.extend([] if before is None else [before])
                frame.muted.extend([] if stream is None else [stream])
        self._mutes_to_tell.clear()

    def write_updates(self, frame: Frame, ledger: Ledger, sender: str, room: float) -> list[str]:
        """Add what is owed, as far as `room` bytes on the wire allow. Returns the origins added."""
        written: list[str] = []
        size = 0
        for origin in list(self.owed):
            version = ledger.version(origin)
            if self.wants(origin, version):
                bodies = ledger.since(origin, self.held.get(origin, NOTHING))
                size += sum(map(len, bodies)) + len(bodies) * (len(origin) + _ENVELOPE_BYTES)
                if wire_cost(size) > room or (written and size > _FULL_FRAME_BYTES):
                    break
                for body in bodies:
                    known = self._incarnations_out.get(origin) == version.incarnation
                    self._incarnations_out[origin] = version.incarnation
                    frame.updates.add(
                        origin="" if origin == sender else origin,
                        incarnation=0 if known else version.incarnation,
                        body=body,
                    )
                self.held[origin] = version
                written.append(origin)
            del self.owed[origin]
        return written

    def write_notes(self, frame: Frame, room: float) -> None:
        size = 0
        while self.notes and size < _FULL_FRAME_BYTES:
            note = self.notes.popleft()
            size += len(note) + _ENVELOPE_BYTES
            if wire_cost(size) <= room:
                frame.notes.append(note)

    def updates_behind(self, ledger: Ledger) -> int:
        behind = 0
        for origin in self.owed:
            version, held = ledger.version(origin), self.held.get(origin, NOTHING)
            if self.wants(origin, version):
                same = held.incarnation == version.incarnation
                behind += version.sequence - (held.sequence if same else 0)
        return behind
