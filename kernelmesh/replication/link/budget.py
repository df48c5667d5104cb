"""A hard limit on the bytes that a member sends in any hour.

Heartbeats may use all of it. A new connection must leave an hour of heartbeats for every link.
Everything else must also leave the cost of one connection, so that a broken link can be remade.
"""

import math
from collections.abc import Callable

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.replication.link.links import Links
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


def wire_cost(frame_bytes: int) -> int:
    return frame_bytes + FRAME_OVERHEAD_BYTES * (1 + frame_bytes // SEGMENT_BYTES)


def _frame_bytes_within(cost: float) -> float:
    return (cost - FRAME_OVERHEAD_BYTES) * SEGMENT_BYTES / (SEGMENT_BYTES + FRAME_OVERHEAD_BYTES)


class Budget:
    def __init__(self, bytes_per_hour: int, links: Links, timing: Timing) -> None:
        if 0 < bytes_per_hour < LEAST_BYTES_PER_HOUR:
            raise InputError(
                f"bytes_per_hour={bytes_per_hour} cannot keep one link up; set at least "
                f"{LEAST_BYTES_PER_HOUR}, or 0 for no limit"
            )
        self.bytes_per_hour = bytes_per_hour
        self.spent = np.zeros(_SLOTS, np.int64)  # by minute, the current one first
        self._links = links
        self._upkeep_per_link = _HEARTBEAT_BYTES * (2 + int(3600 / timing.heartbeat_s))
        self._slot: int | None = None
        self._may_dial_at = -math.inf
        self._shortfall = ""
        self._short_at = -math.inf

    @property
    def problem(self) -> str:
        """What the budget was too small for, within the last hour."""
        if self._links.now - self._short_at > 3600:
            return ""
        return (
            f"bytes_per_hour={self.bytes_per_hour} has no room for {self._shortfall}; raise it, "
            "or give this node fewer links"
        )

    def room(self) -> float:
        """The most bytes that an ordinary frame may have now."""
        if not self.bytes_per_hour:
            return math.inf
        return _frame_bytes_within(self._left() - self._upkeep() - _RECONNECTION_BYTES)

    def can_afford_vital(self, frame_bytes: Callable[[], int], extra: int = 0) -> bool:
        """For a frame without which a link would close. It is measured only if need be."""
        return not self.bytes_per_hour or wire_cost(frame_bytes()) + extra <= self._left()

    def can_afford_link(self, after_refusal: bool, hello_bytes: Callable[[], int]) -> bool:
        if not self.bytes_per_hour:
            return True
        # Only addresses that refuse must wait, or they would take every turn from the others.
        if after_refusal and self._links.now < self._may_dial_at:
            return False
        cost = CONNECTION_BYTES + wire_cost(hello_bytes()) + self._upkeep_per_link
        return self._require(cost <= self._left() - self._upkeep(), "another connection")

    def could_ever_afford(self, frame_bytes: int) -> bool:
        # The last hour's heartbeats have been spent, and the next hour's are set aside.
        most = _frame_bytes_within(self.bytes_per_hour - 2 * self._upkeep() - _RECONNECTION_BYTES)
        return self._require(frame_bytes <= most, f"an update of {frame_bytes} bytes")

    def spend(self, cost: int) -> None:
        if self.bytes_per_hour:
            self._advance()
            self.spent[0] += cost

    def note_failed_dial(self) -> None:
        """Failures may take their share of an hour at once, and must then keep to that rate."""
        wait_s = min(self.seconds_to_earn(CONNECTION_BYTES) / _FAILED_DIAL_SHARE, 3600)
        self._may_dial_at = max(self._may_dial_at, self._links.now - 3600) + wait_s

    def seconds_to_earn(self, cost: int) -> float:
        """Spacing updates by this spreads them over the hour."""
        if not self.bytes_per_hour:
            return 0.0
        share = _PACED_SHARE * (self.bytes_per_hour - self._upkeep() - _RECONNECTION_BYTES)
        return 3600 * cost / max(share, cost, 1)

    def _require(self, is_affordable: bool, what: str) -> bool:
        if not is_affordable:
            self._shortfall, self._short_at = what, self._links.now
        return is_affordable

    def _upkeep(self) -> int:
        """An hour of heartbeats, and the connections that are not yet paid for."""
        links = self._links.all()
        unpaid = sum(not link.introduced for link in links)
        return self._upkeep_per_link * len(links) + CONNECTION_BYTES * unpaid

    def _left(self) -> int:
        self._advance()
        return self.bytes_per_hour - int(self.spent.sum())

    def _advance(self) -> None:
        # Time spent switched off is unknown, so none is assumed to have passed.
        slot = int(self._links.now // SLOT_S)
        passed = min(slot - self._slot, _SLOTS) if self._slot is not None else 0
        if passed > 0:
            self.spent = np.concatenate([np.zeros(passed, np.int64), self.spent])[:_SLOTS]
        self._slot = slot
