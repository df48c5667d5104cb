"""Tells when a stream of samples has paused, whatever its usual rate."""

import math

from kernelmesh.replication.link.timing import Timing


class Pauses:
    def __init__(self, timing: Timing) -> None:
        self.begins_at = math.inf  # unless a sample comes first
        self._timing = timing
        self._arrived_at = -math.inf
        self._gap_s = 0.0  # the usual time between samples

    def note_arrival(self, rows: int, now: float) -> None:
        if now > self._arrived_at:
            gap_s = (now - self._arrived_at) / rows if self._arrived_at > -math.inf else 0.0
            self._gap_s = (self._gap_s * gap_s) ** 0.5 if self._gap_s else gap_s
            self._arrived_at = now
        self.begins_at = now + max(self._timing.pause_s, self._timing.pause_gaps * self._gap_s)
