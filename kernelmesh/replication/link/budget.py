"""A hard limit on the bytes that a member sends in any hour.

Heartbeats may use all of it. A new connection must leave an hour of heartbeats for every link.
Everything else must also leave the cost of one connection, so that a broken link can be remade.
"""

import math
from collections.abc import Callable, Collection

from kernelmesh.errors import InputError
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.timing import Timing

# Upper estimates of what gRPC, TLS and TCP/IP add, counting the acknowledgements that come back.
FRAME_OVERHEAD_BYTES = 160
SEGMENT_BYTES = 1200
CONNECTION_BYTES = 4000
# One connection, its heartbeats and a few small updates.
LEAST_BYTES_PER_HOUR = 10_000
SLOT_S = 60.0
_SLOTS = 61
_HEARTBEAT_BYTES = FRAME_OVERHEAD_BYTES + 8
_RECONNECTION_BYTES = CONNECTION_BYTES + 1000
# Own updates are paced to leave a little for answers and changes of route.
_PACED_SHARE = 0.9
# Or one address that always refuses would leave nothing for the links that work.
_FAILED_DIAL_SHARE = 0.25
# This share is saved as spent ahead of time. It is what a crash wastes, and raising it spares the
# disk.
_ADVANCE_SHARE = 0.04


def wire_cost(frame_bytes: int) -> int:
    return frame_bytes + FRAME_OVERHEAD_BYTES * (1 + frame_bytes // SEGMENT_BYTES)


def _frame_bytes_within(cost: float) -> float:
    return (cost - FRAME_OVERHEAD_BYTES) * SEGMENT_BYTES / (SEGMENT_BYTES + FRAME_OVERHEAD_BYTES)


def _upkeep_of(heartbeat_s: float) -> int:
    return _HEARTBEAT_BYTES * (2 + int(3600 / heartbeat_s))


def check_budget(bytes_per_hour: int) -> None:
    if 0 < bytes_per_hour < LEAST_BYTES_PER_HOUR:
        raise InputError(
            f"bytes_per_hour={bytes_per_hour} cannot keep one link up; set at least "
            f"{LEAST_BYTES_PER_HOUR}, or 0 for no limit"
        )


class Budget:
    def __init__(self, links: Collection[Link], timing: Timing) -> None:
        self.bytes_per_hour = 0  # no limit
        self._spent = [0] * _SLOTS  # by minute, the current one first
        self._advance = 0  # saved as spent, and not spent yet
        self._links = links
        self._timing = timing
        self._slot: int | None = None
        self._may_dial_at = -math.inf
        self._shortfall = ""
        self._short_for_slots = 0

    @property
    def problem(self) -> str:
        """What the budget was too small for, within the last hour."""
        if self._short_for_slots <= 0:
            return ""
        return (
            f"bytes_per_hour={self.bytes_per_hour} has no room for {self._shortfall}; raise it, "
            "or give this node fewer links"
        )

    def save(self) -> list[int]:
        """The bytes spent in each minute, and then the number of the latest minute, if known."""
        latest = [] if self._slot is None else [self._slot]
        return [self._spent[0] + max(0, self._advance), *self._spent[1:], *latest]

    def load(self, saved: list[int]) -> None:
        # The monotonic clock outlasts a process. A reboot sets it back, so that it understates
        # the time that has passed, which is safe.
        self._spent = (saved + self._spent)[:_SLOTS]
        self._slot = saved[_SLOTS] if len(saved) > _SLOTS else None

    def renew_advance(self) -> bool:
        """If this returns True, the replica must be saved before its latest frame is sent."""
        if is_overdrawn := self._advance < 0:
            self._advance = int(_ADVANCE_SHARE * self.bytes_per_hour)
        return is_overdrawn

    def room(self, now: float) -> float:
        """The most bytes that an ordinary frame may have now."""
        return _frame_bytes_within(self._left(now) - self._upkeep() - _RECONNECTION_BYTES)

    def has(self, frame_bytes: Callable[[], int], now: float, extra: int = 0) -> bool:
        """For a frame without which a link would close. It is measured only if need be."""
        return not self.bytes_per_hour or wire_cost(frame_bytes()) + extra <= self._left(now)

    def can_afford_link(
        self, after_refusal: bool, hello_bytes: Callable[[], int], now: float
    ) -> bool:
        if not self.bytes_per_hour:
            return True
        # Only addresses that refuse must wait, or they would take every turn from the others.
        if after_refusal and now < self._may_dial_at:
            return False
        cost = CONNECTION_BYTES + wire_cost(hello_bytes()) + _upkeep_of(self._timing.heartbeat_s)
        return self._require(cost <= self._left(now) - self._upkeep(), "another connection")

    def could_ever_afford(self, frame_bytes: int) -> bool:
        # The last hour's heartbeats have been spent, and the next hour's are set aside.
        most = _frame_bytes_within(self.bytes_per_hour - 2 * self._upkeep() - _RECONNECTION_BYTES)
        return self._require(frame_bytes <= most, f"an update of {frame_bytes} bytes")

    def spend(self, cost: int, now: float) -> None:
        if self.bytes_per_hour:
            self._age(now)
            self._spent[0] += cost
            self._advance -= cost

    def note_failed_dial(self, now: float) -> None:
        """Failures may take their share of an hour at once, and must then keep to that rate."""
        wait_s = min(self.seconds_to_earn(CONNECTION_BYTES) / _FAILED_DIAL_SHARE, 3600)
        self._may_dial_at = max(self._may_dial_at, now - 3600) + wait_s

    def seconds_to_earn(self, cost: int) -> float:
        """Spacing updates by this spreads them over the hour."""
        if not self.bytes_per_hour:
            return 0.0
        share = _PACED_SHARE * (self.bytes_per_hour - self._upkeep() - _RECONNECTION_BYTES)
        return 3600 * cost / max(share, cost, 1)

    def _require(self, is_affordable: bool, what: str) -> bool:
        if not is_affordable:
            self._shortfall, self._short_for_slots = what, _SLOTS
        return is_affordable

    def _upkeep(self) -> int:
        """An hour of heartbeats, and the connections that are not yet paid for."""
        return sum(
            _upkeep_of(link.heartbeat.ceiling_s) + (0 if link.frames_sent else CONNECTION_BYTES)
            for link in self._links
        )

    def _left(self, now: float) -> int:
        self._age(now)
        return self.bytes_per_hour - sum(self._spent)

    def _age(self, now: float) -> None:
        slot = int(now // SLOT_S)
        passed = min(slot - self._slot, _SLOTS) if self._slot is not None else 0
        if passed > 0:
            self._spent = ([0] * passed + self._spent)[:_SLOTS]
            self._short_for_slots -= passed
        self._slot = slot
