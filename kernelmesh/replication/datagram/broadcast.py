"""An endpoint among peers, where one frame reaches all who are in range."""

import math
from random import Random

from kernelmesh.replication.datagram.endpoint import Endpoint, Sender
from kernelmesh.replication.datagram.medium import Medium
from kernelmesh.replication.datagram.records import encode
from kernelmesh.replication.datagram.repair import Repair
from kernelmesh.replication.datagram.slot import Slot
from kernelmesh.replication.datagram.trickle import LONGEST_SILENCE, Trickle
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.replica import Replica

_LONGEST_SLOT = 50  # times the shortest


class Broadcast(Endpoint):
    """News is sent once, by whoever made it or had it from another link. Repair does the rest."""

    def __init__(self, replica: Replica, medium: Medium, rng: Random, now: float) -> None:
        super().__init__(replica, replica.budget, medium, rng, now)
        slot = Slot(medium.slot_s, medium.slot_s if medium.radio else _LONGEST_SLOT * medium.slot_s)
        self._repair = self._new_repair(lambda: replica.ledger.entries, slot)
        self._trickle = Trickle(medium.shortest_s, medium.longest_s, rng, now)
        self._heard_at = -math.inf

    @property
    def is_busy(self) -> bool:
        return self._has_queued_own()

    def note_news(self, key: Key, was_heard_here: bool, now: float) -> None:
        self._trickle.reset(now)
        self._repair.index.note_change(key)
        if not was_heard_here:
            # Radios that sample together would collide, and two bridges would both send.
            must_wait = self.medium.radio or key.origin != self.keeper.name
            self._repair.push(
                key, now + (self.medium.slot_s * self.rng.random() if must_wait else 0)
            )
        if key in self.keeper.ledger.displaced:
            self._repair.hand_back(key, now)

    def _is_asked(self, asked: int) -> bool:
        # Radios miss too many of each other's answers to take turns by listening.
        return self.medium.radio is None or asked == self._own_id()[-1]

    def _due_at(self) -> float:
        # A beacon would only make others ask for what is about to be sent.
        beacon_at = math.inf if self._repair.has_queued() else self._trickle.due_at
        return min(self._repair.due_at, beacon_at)

    def _fill(self, counter: bytes, now: float) -> tuple[bytes, None]:
        records = self._repair.take(now)
        if not records and self._trickle.should_send(now):
            records = encode(self._repair.index.beacon(counter))
        self._note_if_delivered(now)
        return records, None

    def _repair_with(self, sender: Sender, now: float) -> Repair:
        return self._repair

    def _read_beacon(self, differences: list[int] | None, sender: Sender, now: float) -> None:
        if differences is None:
            self._trickle.note_agreement()
        else:
            self._trickle.reset(now)
            if self.medium.radio and differences:
                # One at a time, since a listing is stale before a second could be sent.
                differences = [self.rng.choice(differences)]
            self._repair.list_buckets(differences, sender.id, now)

    def _longest_silence_s(self) -> float:
        return 2 * LONGEST_SILENCE * self.medium.longest_s

    def _has_queued_own(self) -> bool:
        return self._repair.has_queued(self.keeper.name)

    def _note_heard(self, sender: Sender, now: float) -> None:
        self._repair.answer_listings(now)
        self._heard_at = now
        self._note_if_delivered(now)

    def _note_if_delivered(self, now: float) -> None:
        # Nobody acknowledges a broadcast. It is enough that it went while others were about.
        if now - self._heard_at < self._longest_silence_s() and not self._has_queued_own():
            self.keeper.note_delivered(now)
