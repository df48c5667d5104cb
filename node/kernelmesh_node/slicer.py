"""Learns a long batch in slices, so that other calls are answered in between."""

import math
import time

from kernelmesh.learners.base import Estimate
from kernelmesh.member.node import Node, Outcome
from kernelmesh.schema.batch import Batch
from kernelmesh.service.transports.door import Door

# Short slices cost more per row, so they are used only while somebody is asking for predictions.
_ASKED_RECENTLY_S = 5.0
_LONG_ROWS, _SHORT_ROWS, _FEWEST_ROWS = 1000, 250, 32
# Where rows are costly, a short slice has fewer, so as to take no longer than a call does.
_SHORT_SLICE_S = 0.0006


class Slicer:
    def __init__(self, node: Node, door: Door) -> None:
        self._node = node
        self._door = door
        self._asked_at = -math.inf
        self._short_rows: float = _FEWEST_ROWS

    def note_prediction(self) -> None:
        self._asked_at = time.monotonic()

    async def learn(self, batch: Batch) -> Outcome:
        if len(batch) <= _FEWEST_ROWS:
            return self._node.learn(batch, time.monotonic())
        estimates, learned, unmatched, start = [], 0, list[int](), 0
        while start < len(batch):
            if start:
                await self._door.give_way()
            outcome = self._learn_slice(batch, start)
            estimates.append(outcome.estimate)
            learned += outcome.learned
            unmatched += [start + row for row in outcome.unmatched]
            start += len(outcome.estimate.values)
        return Outcome(Estimate.join(estimates), learned, tuple(unmatched))

    def _learn_slice(self, batch: Batch, start: int) -> Outcome:
        now = time.monotonic()
        if now - self._asked_at > _ASKED_RECENTLY_S:
            return self._node.learn(batch[start : start + _LONG_ROWS], now)
        rows = batch[start : start + int(self._short_rows)]
        outcome = self._node.learn(rows, now)
        # By small steps, since a slice now and then includes a solve.
        if time.monotonic() - now > _SHORT_SLICE_S:
            self._short_rows = max(_FEWEST_ROWS, self._short_rows / 1.1)
        elif len(rows) == int(self._short_rows):
            self._short_rows = min(_SHORT_ROWS, self._short_rows * 1.1)
        return outcome
