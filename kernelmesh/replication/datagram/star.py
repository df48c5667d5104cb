"""The endpoints of a node that calls a fusion centre, and of the centre that answers it.

A NAT lets the centre reach a node only just after the node has sent. So each frame of a node lists
the totals that it holds, and the centre answers with newer ones and a beacon.
"""

import math
from random import Random
from typing import Any

from kernelmesh.replication.datagram.endpoint import Endpoint, Sender
from kernelmesh.replication.datagram.medium import Medium
from kernelmesh.replication.datagram.records import CENTRE_BUCKET, Note, encode
from kernelmesh.replication.datagram.repair import Repair
from kernelmesh.replication.datagram.slot import Slot
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.ledger.names import CENTRE, FLEET
from kernelmesh.replication.replica import Replica

# Few NATs forget a UDP flow sooner.
_MAPPING_S = 25.0
# Totals that rest for this long are offered to the nodes that can still be reached.
_REST_S = 8.0
_ANYONE = bytes(1)


class Spoke(Endpoint):
    def __init__(self, replica: Replica, medium: Medium, rng: Random, now: float) -> None:
        super().__init__(replica, replica.budget, medium, rng, now)
        self._repair = self._new_repair(
            lambda: replica.ledger.keys_between(replica.name), Slot(0, 0)
        )
        self._call_at = now
        self._retry_s = medium.shortest_s
        self._differences: list[int] = []
        self._is_unanswered = self._is_in_burst = False

    @property
    def is_busy(self) -> bool:
        is_first_try = self._retry_s <= 2 * self.medium.shortest_s
        return self._repair.due_at < math.inf or (self._is_unanswered and is_first_try)

    @property
    def is_cut_off(self) -> bool:
        return self._is_unanswered and self._retry_s > 4 * self.medium.shortest_s

    def note_news(self, key: Key, was_heard_here: bool, now: float) -> None:
        if not self._is_unanswered or was_heard_here:
            self._retry_s = self.medium.shortest_s
        if not was_heard_here:
            self._repair.push(key, now)

    def send_note(self, stream: int, to: str, body: bytes, now: float) -> None:
        self._repair.push_note(Note(stream, body), self.keeper.name, now)

    def _due_at(self) -> float:
        return min(self._repair.due_at, self._call_at)

    def _fill(self, counter: bytes, now: float) -> tuple[bytes, None]:
        repair = self._repair
        if not self._is_in_burst:
            repair.list_buckets([CENTRE_BUCKET, *self._differences], _ANYONE, now)
            self._differences = []
        records = repair.take(now)
        self._is_unanswered = True
        self._call_at = now + self._retry_s * self.rng.uniform(0.75, 1)
        self._is_in_burst = repair.has_queued()
        if not self._is_in_burst:
            self._retry_s = min(2 * self._retry_s, self.medium.idle_s)
        return records, None

    def _repair_with(self, sender: Sender, now: float) -> Repair:
        sender.name = CENTRE
        return self._repair

    def _read_beacon(self, differences: list[int] | None, sender: Sender, now: float) -> None:
        self._is_unanswered, self._differences = False, differences or []
        if differences is None:
            self._retry_s = self.medium.shortest_s
            self._call_at = now + self.medium.idle_s * self.rng.uniform(1, 1.25)
            self.keeper.note_delivered(now)
        elif self._retry_s <= 2 * self.medium.shortest_s:
            # A difference that persists is asked about ever more rarely.
            self._call_at = now

    def _longest_silence_s(self) -> float:
        return 0.0 if self.is_cut_off else math.inf

    def _note_heard(self, sender: Sender, now: float) -> None:
        self._repair.answer_listings(now)

    def _carries(self, origin: str) -> bool:
        return origin == CENTRE

    def _has_queued_own(self) -> bool:
        return self._repair.has_queued(self.keeper.name)


class Hub(Endpoint):
    def __init__(self, replica: Replica, medium: Medium, rng: Random, now: float) -> None:
        super().__init__(replica, replica.budget, medium, rng, now)
        self._repairs: dict[Sender, Repair] = {}  # of those that can be reached, oldest first
        self._answer_at: dict[Sender, float] = {}

    @property
    def is_busy(self) -> bool:
        return False  # its nodes are, until they have their answers

    def note_news(self, key: Key, was_heard_here: bool, now: float) -> None:
        ledger = self.keeper.ledger
        if key.origin in (CENTRE, FLEET) or key.origin in ledger.retired:
            for sender in self._repairs:
                answer_at = self._answer_at.get(sender, math.inf)
                is_waiting = answer_at <= sender.heard_at + self._gather_s()
                if not is_waiting:
                    self._answer_at[sender] = now + _REST_S
        elif key in ledger.displaced:
            for sender, repair in self._repairs.items():
                if sender.name == key.origin:
                    repair.hand_back(key, now)

    def send_note(self, stream: int, to: str, body: bytes, now: float) -> None:
        """It goes with the answer to the frame that asked for it."""
        for sender, repair in self._repairs.items():
            if sender.name == to:
                repair.push_note(Note(stream, body), self.keeper.name, now)

    def _due_at(self) -> float:
        return min(self._answer_at.values(), default=math.inf)

    def _fill(self, counter: bytes, now: float) -> tuple[bytes, Any]:
        sender = min(self._answer_at, key=self._answer_at.__getitem__)
        repair = self._repairs.get(sender)
        if repair is None or now - sender.heard_at > _MAPPING_S:
            del self._answer_at[sender]
            return b"", None
        repair.answer_listings(now)
        beacon = encode(repair.index.beacon(None))
        records = repair.take(now)
        if not repair.has_queued() and len(records + beacon) <= self.room:
            records += beacon
            del self._answer_at[sender]
        return records, sender.address

    def _repair_with(self, sender: Sender, now: float) -> Repair:
        ledger, repairs = self.keeper.ledger, self._repairs
        repair = repairs.pop(sender, None)
        while repairs and now - next(iter(repairs)).heard_at > _MAPPING_S:
            del repairs[next(iter(repairs))]
        repairs[sender] = repair or self._new_repair(
            lambda: ledger.keys_between(self._name(sender)), Slot(0, 0)
        )
        return repairs[sender]

    def _read_beacon(self, differences: list[int] | None, sender: Sender, now: float) -> None:
        pass

    def _note_heard(self, sender: Sender, now: float) -> None:
        self._answer_at[sender] = min(self._answer_at.get(sender, math.inf), now + self._gather_s())

    def _longest_silence_s(self) -> float:
        return 2 * self.medium.idle_s

    def _gather_s(self) -> float:
        """The answer waits for the total that the node's update leads to."""
        return 2 * self.keeper.timing.gather_s
