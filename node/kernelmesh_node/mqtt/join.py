"""Joins readings from several topics into samples, and finds the sample that a label is for."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_PENDING_LABELS


@dataclass(slots=True)
class Sample:
    made_at: float
    inputs: Floats  # (inputs,)
    served: Estimate | None = None  # of this one row


class Joiner:
    """Times are seconds on any one clock that does not go back."""

    def __init__(self, width: int, longest_delay_s: float) -> None:
        self._values = np.full(width, np.nan)
        self._stale_at = np.full(width, -np.inf)
        self._topics = np.full(width, "", object)  # where each value came from
        self._longest_delay_s = longest_delay_s
        self._recent: deque[Sample] = deque(maxlen=MAX_PENDING_LABELS)

    def update(self, topic: str, slots: Integers, row: Floats, stale_at: float) -> None:
        """Take the values of `row` at `slots`, in place of all that the topic said before."""
        self._values[self._topics == topic] = np.nan
        self._values[slots] = row[slots]
        self._stale_at[slots] = stale_at
        self._topics[slots] = topic

    def make_sample(self, now: float) -> Sample:
        sample = Sample(now, np.where(now <= self._stale_at, self._values, np.nan))
        recent = self._recent
        recent.append(sample)
        while len(recent) > 1 and recent[1].made_at <= now - self._longest_delay_s:
            recent.popleft()
        return sample

    def sample_at(self, moment: float, stale_after_s: float) -> Sample | None:
        """The last sample made by `moment`, unless it had gone stale by then."""
        for sample in reversed(self._recent):
            if sample.made_at <= moment:
                return sample if moment - sample.made_at <= stale_after_s else None
        return None
