"""A member's end of one carrier of datagrams: numbers its frames, drops replays, and keeps pace.

Frames come and go unsealed. The caller seals them, gives `receive` those whose seal is sound, and
asks for `next_frame` at `deadline`.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from typing import Any

from kernelmesh.errors import PeerError
from kernelmesh.replication.datagram.medium import SEAL_BYTES, Medium
from kernelmesh.replication.datagram.pieces import MAX_PIECES, Reassembly, cut
from kernelmesh.replication.datagram.records import (
    COUNTER_BYTES,
    HANDLE_BYTES,
    HEADER_BYTES,
    Beacon,
    Listing,
    Note,
    Piece,
    Record,
    Whole,
    decode,
    encode,
    sender_of,
)
from kernelmesh.replication.datagram.repair import Repair
from kernelmesh.replication.datagram.replays import MOST_SENDERS
from kernelmesh.replication.datagram.slot import Slot
from kernelmesh.replication.keeper import Keeper
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.ledger import GENERATION, Key, Version
from kernelmesh.replication.ledger.names import CENTRE, is_name
from kernelmesh.replication.link.budget import SLOT_S, Budget

REJECTIONS = ("forged", "replayed", "malformed")


@dataclass(eq=False)
class Sender:
    """One incarnation of a member that has been heard."""

    id: bytes
    name: str = ""  # until an update shows it
    address: Any = None  # of its latest frame, as the carrier gave it
    heard_at: float = -math.inf


class Endpoint(ABC):
    def __init__(
        self, keeper: Keeper, budget: Budget, medium: Medium, rng: Random, now: float
    ) -> None:
        self.keeper = keeper
        self.medium = medium
        self.rng = rng
        self.room = medium.frame_bytes - SEAL_BYTES - HEADER_BYTES  # for records
        self.reassembly = Reassembly(medium.longest_s)
        self.rejected: Counter[str] = Counter()  # frames, by one of REJECTIONS
        self.frames_sent = self.frames_received = self.wire_bytes = 0
        self.airtime_s = 0.0
        self._budget = budget
        self._too_long: set[Key] = set()
        self._senders: dict[bytes, Sender] = {}  # the one heard longest ago first
        # An earlier process may have sent a frame just now.
        self._free_at = now + medium.spacing_s(medium.frame_bytes - SEAL_BYTES)

    @property
    def deadline(self) -> float:
        return math.inf if self.keeper.origin.silenced else max(self._due_at(), self._free_at)

    @property
    def problem(self) -> str:
        """Lasts for as long as a contribution that could not be sent is too long."""
        ledger = self.keeper.ledger
        for key in sorted(self._too_long & ledger.entries.keys()):
            record = encode(Whole(key, ledger.version(key).incarnation, ledger.whole(key)))
            if (frames := len(cut(record, 0, self.room))) > MAX_PIECES:
                return (
                    f"an update of {key.origin} needs {frames:,} frames, and the most is "
                    f"{MAX_PIECES:,}; make a smaller model file, or use larger frames"
                )
            self._too_long.remove(key)
        return ""

    @property
    @abstractmethod
    def is_busy(self) -> bool:
        """Whether an update or a question is on its way."""

    @property
    def is_cut_off(self) -> bool:
        """Whether a fusion centre has failed to answer."""
        return False

    @abstractmethod
    def note_news(self, key: Key, was_heard_here: bool, now: float) -> None:
        """The ledger has changed."""

    def neighbours(self, now: float) -> dict[str, float]:
        """When each member was last heard, of those that would have been heard by now."""
        ledger, since = self.keeper.ledger, now - self._longest_silence_s()
        heard = [each for each in self._senders.values() if each.heard_at > since]
        names = {self._name(each): each.heard_at for each in heard}
        return {name: at for name, at in names.items() if name and name not in ledger.retired}

    def is_backlogged(self, now: float) -> bool:
        """Whether an update of ours is waiting for airtime or for the budget."""
        return self._free_at > now and self._has_queued_own()

    def note_forged(self) -> None:
        self.rejected["forged"] += 1

    def send_note(self, stream: int, to: str, body: bytes, now: float) -> None:  # noqa: B027
        """Only a node and its centre exchange notes. One that is lost is not sent again."""

    def receive(self, frame: bytes, now: float, address: Any = None) -> None:
        keeper, id = self.keeper, frame[:HANDLE_BYTES]
        # A multicast socket hears its own frames.
        if id == self._own_id() or keeper.origin.silenced:
            return
        retired = len(keeper.ledger.retired)
        try:
            if not HEADER_BYTES < len(frame) <= self.medium.frame_bytes - SEAL_BYTES:
                raise PeerError("a frame is empty or too long")
            records = decode(frame[HEADER_BYTES:])
            counter = frame[HANDLE_BYTES:HEADER_BYTES]
            if (sender := self._admit(id, int.from_bytes(counter), address, now)) is None:
                self.rejected["replayed"] += 1
                return
            repair = self._repair_with(sender, now)
            for record, data in records:
                repair.take_back(data)
                self._read(record, sender, repair, counter, now)
            self.frames_received += 1
            self._note_heard(sender, now)
        except PeerError:
            self.rejected["malformed"] += 1
        keeper.act(now, len(keeper.ledger.retired) > retired)

    def next_frame(self, now: float) -> tuple[bytes, Any] | None:
        """A frame and its address, or None if nothing is due."""
        budget, medium = self._budget, self.medium
        if self.deadline > now:
            return None
        if budget.bytes_per_hour and budget.room(now) < medium.frame_bytes:
            self._free_at = now + SLOT_S
            return None
        number = self.frames_sent % (1 << 8 * COUNTER_BYTES)
        counter = number.to_bytes(COUNTER_BYTES)
        records, address = self._fill(counter, now)
        if not records:
            return None
        frame = self._own_id() + counter + records
        # To a later incarnation, our own frames look like a neighbour's.
        self.keeper.replays.admit(frame[:HANDLE_BYTES], bool(medium.radio), number)
        self.frames_sent += 1
        self.wire_bytes += medium.wire_bytes(len(frame))
        self.airtime_s += medium.airtime_s(len(frame))
        budget.spend(medium.wire_bytes(len(frame)), now)
        if spacing_s := medium.spacing_s(len(frame)):
            # At random, or two nodes whose frames collided would do so again and again.
            self._free_at = now + spacing_s + medium.slot_s * self.rng.random() / 2
        if number + 1 == 1 << 8 * COUNTER_BYTES:
            self.keeper.reincarnate(now)
        return frame, address

    @abstractmethod
    def _due_at(self) -> float: ...

    @abstractmethod
    def _fill(self, counter: bytes, now: float) -> tuple[bytes, Any]:
        """The records of the next frame, and its address."""

    @abstractmethod
    def _repair_with(self, sender: Sender, now: float) -> Repair: ...

    @abstractmethod
    def _read_beacon(self, differences: list[int] | None, sender: Sender, now: float) -> None: ...

    @abstractmethod
    def _note_heard(self, sender: Sender, now: float) -> None:
        """After each frame that was read."""

    @abstractmethod
    def _longest_silence_s(self) -> float: ...

    def _new_repair(self, scope: Callable[[], Iterable[Key]], slot: Slot) -> Repair:
        return Repair(
            self.keeper.ledger, scope, self.reassembly, self.room, slot, self.rng, self._too_long
        )

    def _is_asked(self, asked: int) -> bool:
        """Whether a listing is for us. Between a node and a centre, each one is."""
        return True

    def _carries(self, origin: str) -> bool:
        return origin != CENTRE

    def _has_queued_own(self) -> bool:
        return False

    def _own_id(self) -> bytes:
        return sender_of(self.keeper.name, self.keeper.origin.incarnation)

    def _admit(self, id: bytes, counter: int, address: Any, now: float) -> Sender | None:
        if not self.keeper.replays.admit(id, bool(self.medium.radio), counter):
            return None
        sender = self._senders.pop(id, None) or Sender(id)
        self._senders[id] = sender
        if len(self._senders) > MOST_SENDERS:
            del self._senders[next(iter(self._senders))]
        sender.heard_at, sender.address = now, address
        return sender

    def _name(self, sender: Sender) -> str:
        if not sender.name:
            names = self.keeper.ledger.names.items()
            sender.name = next((each[0] for each in names if sender_of(*each) == sender.id), "")
        return sender.name

    def _read(
        self, record: Record, sender: Sender, repair: Repair, salt: bytes, now: float
    ) -> None:
        piece = None
        if isinstance(record, Piece):
            if (joined := self.reassembly.add(piece := record, now)) is None:
                return
            record = next((each for each, _ in decode(joined)), piece)
        if isinstance(record, Piece):
            raise PeerError("the pieces of a record hold no record")
        if isinstance(record, Beacon):
            self._read_beacon(repair.index.compare(record, salt), sender, now)
            return
        if isinstance(record, Listing):
            repair.read_listing(record, sender.id, self._is_asked(record.asked), now)
            return
        if isinstance(record, Note):
            if name := self._name(sender):
                self.keeper.heard(name, record.stream, record.body, now)
            return
        if isinstance(record, Whole) and not sender.name:
            origin = record.key.origin
            if is_name(origin) and sender_of(origin, record.incarnation) == sender.id:
                sender.name = origin
                repair.index.rescope()
        if update := repair.read_update(record, sender.id, now):
            self._take_update(*update, record.body, now)
            if piece:
                self.reassembly.ignore(piece, now)

    def _take_update(self, key: Key, version: Version, body: bytes, now: float) -> None:
        keeper = self.keeper
        keeper.ledger.check_version(key, version)
        if key.origin == keeper.name:
            keeper.meet(key.stream, version, now, body)
        elif version.incarnation == RETIRED or key == GENERATION or self._carries(key.origin):
            keeper.merge(key, version.incarnation, body, now, self)
        else:
            raise PeerError(f"an update of {key.origin} does not belong on this link")
