"""When to send a beacon: soon after a change, ever more rarely while all agree (RFC 6206)."""

import math
from random import Random

# A node is silent in an interval in which it has heard this many agree with it.
_REDUNDANCY = 1
# But not for more than so many of the longest intervals: it may be the only way to its far side.
LONGEST_SILENCE = 4


class Trickle:
    def __init__(self, shortest_s: float, longest_s: float, rng: Random, now: float) -> None:
        self._shortest_s, self._longest_s = shortest_s, longest_s
        self._rng = rng
        self._sent_at = self._send_at = self._ends_at = now
        self._begin(shortest_s, now)

    @property
    def due_at(self) -> float:
        return min(self._send_at, self._ends_at)

    def note_agreement(self) -> None:
        self._agreements += 1

    def reset(self, now: float) -> None:
        if self._interval_s > self._shortest_s:
            self._begin(self._shortest_s, now)
        self._agreements = 0

    def should_send(self, now: float) -> bool:
        """Call at `due_at` or later, when a beacon could be sent."""
        should = False
        if now >= self._send_at:
            self._send_at = math.inf
            is_overdue = now - self._sent_at > (LONGEST_SILENCE - 1.5) * self._longest_s
            if should := is_overdue or self._agreements < _REDUNDANCY:
                self._sent_at = now
        if now >= self._ends_at:
            self._begin(min(2 * self._interval_s, self._longest_s), now)
        return should

    def _begin(self, interval_s: float, now: float) -> None:
        self._interval_s, self._agreements = interval_s, 0
        self._send_at = now + interval_s * self._rng.uniform(0.5, 1)
        self._ends_at = now + interval_s
