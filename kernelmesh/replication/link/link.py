"""What one end of a link knows about the other, and what it still has to tell it."""

import math
from collections import deque
from collections.abc import Iterable

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.ledger.ledger import NOTHING, Ledger, Version
from kernelmesh.replication.link.mutes import Mutes, stream_id
from kernelmesh.v1.link_pb2 import Frame

# At least what protobuf adds to a name and a body.
ENVELOPE_BYTES = 24
_MAX_NOTES = 256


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
        self.is_retired = False  # the peer's name is, and the refusal will say so

        self.held: dict[str, Version] = {}  # the least that the peer has, or will have
        self.owed: dict[str, None] = {}  # origins with news for the peer, oldest first
        self.lost: set[str] = set()  # origins whose source we must say we have lost
        self.mutes = Mutes()
        self.notes: deque[bytes] = deque(maxlen=_MAX_NOTES)

        self.frames_sent = 0
        self.frames_received = 0
        self.must_ask = False
        self.must_answer = False
        self.is_probed = False  # the peer will close the link if the answer is late
        self.own_update = (0, NOTHING)  # the frame that carried our latest update, and its version
        self.heard_at = now
        self.expires_at = math.inf  # unless something is heard first
        self.flush_at = math.inf  # for what is not urgent

        self._muted_by_peer: set[int] = set()
        self._incarnations_in: dict[str, int] = {}
        self._incarnations_out: dict[str, int] = {}

    def has_muted(self, stream: int) -> bool:
        return stream in self._muted_by_peer

    def wants(self, origin: str, version: Version) -> bool:
        if self.held.get(origin, NOTHING) >= version:
            return False
        if origin == self.name and version.incarnation == self.incarnation:
            return False
        return stream_id(origin, version.incarnation) not in self._muted_by_peer

    def note_held(self, origin: str, version: Version) -> None:
        if version > self.held.get(origin, NOTHING):
            self.held[origin] = version

    def read_mutes(self, muted: Iterable[int], unmuted: Iterable[int]) -> None:
        self._muted_by_peer.difference_update(unmuted)
        self._muted_by_peer.update(muted)
        if len(self._muted_by_peer) > MAX_ORIGINS:
            raise PeerError(f"the peer mutes more than {MAX_ORIGINS} origins")

    def read_incarnation(self, origin: str, stated: int) -> int:
        if stated:
            self._incarnations_in[origin] = stated
        elif origin not in self._incarnations_in:
            raise PeerError(f"the first update of {origin[:80]!r} states no incarnation")
        return self._incarnations_in[origin]

    def routing_bytes(self) -> int:
        """At least what `mutes` and `lost` will add to a frame."""
        return sum(len(origin) + 2 for origin in self.lost) + self.mutes.size()

    def write_update(self, frame: Frame, origin: str, incarnation: int, body: bytes) -> None:
        """`origin` is empty for our own."""
        update = frame.updates.add()
        update.body = body
        if origin:
            update.origin = origin
        if self._incarnations_out.get(origin) != incarnation:
            update.incarnation = self._incarnations_out[origin] = incarnation

    def updates_behind(self, ledger: Ledger) -> int:
        behind = 0
        for origin in self.owed:
            version, held = ledger.version(origin), self.held.get(origin, NOTHING)
            if self.wants(origin, version):
                same = held.incarnation == version.incarnation
                behind += version.sequence - (held.sequence if same else 0)
        return behind
