"""What a site keeps of a block of readings, while it fills and until it is learned."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.watch.checks import MEASURES, Findings
from kernelmesh.learners.watch.gaussian import Gaussian

KEPT = 128  # of a block's readings, at most


@dataclass(slots=True)
class Tally:
    length: int
    stride: int  # one reading in so many is kept
    rows: Floats  # (kept, inputs), with the last known value in each gap
    peaks: Floats  # (MEASURES, inputs)
    alarms: Floats  # (inputs,)
    gaps: Floats  # (inputs,)
    outliers: int = 0
    readings: int = 0

    @classmethod
    def empty(cls, length: int, inputs: int) -> "Tally":
        stride = math.ceil(length / KEPT)
        rows, peaks = np.zeros((math.ceil(length / stride), inputs)), np.zeros((MEASURES, inputs))
        return cls(length, stride, rows, peaks, np.zeros(inputs), np.zeros(inputs))

    @property
    def room(self) -> int:
        return self.length - self.readings

    def add(self, rows: Floats, known: Floats, findings: Findings | None) -> None:
        """`known` is `rows` itself if they have no gap."""
        kept = known[-self.readings % self.stride :: self.stride]
        start = math.ceil(self.readings / self.stride)
        self.rows[start : start + len(kept)] = kept
        self.readings += len(rows)
        if known is not rows:
            self.gaps += np.isnan(rows).sum(axis=0)
        if findings:
            np.maximum(self.peaks, findings.measures.max(axis=2), out=self.peaks)
            if findings.alarms is not None:
                self.alarms += findings.alarms.sum(axis=1)
                self.outliers += findings.outliers


class Block(NamedTuple):
    readings: int
    levels: Gaussian
    changes: Gaussian  # from one kept reading to the next
    extremes: Floats  # (2, inputs)
    resting: Floats  # (inputs,): the share of readings at an extreme
    residuals: Floats  # (inputs,): their means
    peaks: Floats  # (MEASURES, inputs)
