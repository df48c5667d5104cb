"""A hard limit on the bytes that a member sends in any hour."""

import math

import numpy as np

from kernelmesh.stateful import Stateful

# Upper estimates of what gRPC, TLS and TCP/IP add, counting the acknowledgements that come back.
FRAME_OVERHEAD_BYTES = 160
SEGMENT_BYTES = 1200
CONNECTION_BYTES = 4000
# Updates leave the rest for the probes and answers that keep links up.
_UPDATE_SHARE = 0.8
SLOT_S = 60.0
_SLOTS = 61


def wire_cost(frame_bytes: int) -> int:
    return frame_bytes + FRAME_OVERHEAD_BYTES * (1 + frame_bytes // SEGMENT_BYTES)


class Budget(Stateful):
    STATE = ("spent",)

    def __init__(self, bytes_per_hour: int) -> None:
        self.bytes_per_hour = bytes_per_hour
        self.spent = np.zeros(_SLOTS, np.int64)  # by minute, the current one first
        self._slot: int | None = None

    def room(self, now: float, for_updates: bool) -> float:
        if not self.bytes_per_hour:
            return math.inf
        self._advance(now)
        return self.bytes_per_hour * (_UPDATE_SHARE if for_updates else 1) - int(self.spent.sum())

    def spend(self, now: float, cost: int) -> None:
        if self.bytes_per_hour:
            self._advance(now)
            self.spent[0] += cost

    def seconds_to_earn(self, cost: int) -> float:
        """Spacing updates by this spreads them over the hour."""
        return 3600 * cost / (_UPDATE_SHARE * self.bytes_per_hour) if self.bytes_per_hour else 0.0

    def _advance(self, now: float) -> None:
        # Time spent switched off is unknown, so none is assumed to have passed.
        slot = int(now // SLOT_S)
        passed = min(slot - self._slot, _SLOTS) if self._slot is not None else 0
        if passed > 0:
            self.spent = np.concatenate([np.zeros(passed, np.int64), self.spent])[:_SLOTS]
        self._slot = slot
