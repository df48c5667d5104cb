"""How long the link to one address may stay idle before it is probed.

A NAT forgets a flow that is idle for too long, and tells neither end. So the interval starts short
and grows while probes are answered. If one is not, and yet the peer can be dialled again at once,
the flow was forgotten, and the interval falls back and stays there for a day.
"""

import math

_FIRST_S = 120.0
_LEAST_S = 30.0
_GROWTH = 1.5
_REDIAL_S = 30.0
# A peer that rebooted looks the same as a NAT, so the lesson must not last for good.
_MEMORY_S = 86400.0


class Heartbeat:
    def __init__(self, longest_s: float) -> None:
        self.interval_s = min(_FIRST_S, longest_s)
        self.ceiling_s = self._longest_s = longest_s
        self._lowered_at = self._failed_at = -math.inf
        self._fatal_idle_s = 0.0

    def answered(self, idle_s: float, now: float) -> None:
        if now - self._lowered_at > _MEMORY_S:
            self.ceiling_s = self._longest_s
        if idle_s >= self.interval_s:
            self.interval_s = min(_GROWTH * self.interval_s, self.ceiling_s)

    def unanswered(self, idle_s: float, now: float) -> None:
        if idle_s >= min(self.interval_s, _FIRST_S):
            self._fatal_idle_s, self._failed_at = min(idle_s, self.interval_s), now

    def linked(self, now: float) -> None:
        if now - self._failed_at < _REDIAL_S:
            lowered_s = max(self._fatal_idle_s / _GROWTH, _LEAST_S)
            self.interval_s = self.ceiling_s = min(lowered_s, self.interval_s)
            self._lowered_at = now
