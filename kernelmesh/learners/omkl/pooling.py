"""OMKL's shared model: the sum of every origin's steps.

A contribution's vector is the running sum of its quantized gradients, and its figures are its
samples, its steps and the running sum of each kernel's loss. Each term is weighted by 1 / t^decay.
The constant factor -eta / J is applied on reading, so integer precision does not depend on it.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Pooling, Standing
from kernelmesh.learners.omkl.problem import Problem
from kernelmesh.learners.omkl.settings import OmklSettings
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.file import Model
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Increment, Layout

UNITS_PER_GRADIENT = 2.0**24
UNITS_PER_LOSS = 2.0**16
# Half of what the ledger can hold, which leaves room for rounding.
LARGEST_SUM = MAX_MAGNITUDE // 2
# A quantizer step is sent to within 1.6%.
_STEP_BITS = 6
# The centre's step, as a share of the root mean square change. At the nodes' few levels the
# rounding error would be larger than the change, and feeding it back would diverge.
_TOTAL_STEP_SHARE = 0.25


class SharedModel(NamedTuple):
    thetas: Floats  # (kernels, features, outputs)
    weights: Floats  # (kernels,) summing to 1
    steps: int  # taken by all origins together
    origins: int


def parameter_shape(problem: Problem, settings: OmklSettings) -> tuple[int, int, int]:
    return problem.kernels, 2 * settings.frequencies, problem.outputs


def make_layout(shape: tuple[int, int, int], counts: int = 2) -> Layout:
    kernels, features, outputs = shape
    return Layout(counts + kernels, (features * outputs,) * kernels, _STEP_BITS)


class OmklPooling(Pooling[SharedModel]):
    """A total's figures are the number of origins, and then the sums of theirs."""

    def __init__(self, model: Model) -> None:
        settings = settings_of(model, OmklSettings)
        problem = Problem(model, settings)
        self._shape = parameter_shape(problem, settings)
        self._rate = problem.step / settings.nodes
        self._is_exact = settings.levels == 0
        self.layout = make_layout(self._shape)
        self.total_layout = make_layout(self._shape, counts=3)

    def pool(self, contributions: tuple[Contribution, ...]) -> SharedModel:
        return self._read(self._add_up(contributions))

    def read_total(self, total: Contribution) -> SharedModel:
        return self._read(total)

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        counts = [(max(0, each.figures[0]), max(0, each.figures[1])) for each in contributions]
        all_steps = max(1, sum(steps for _, steps in counts))
        return [Standing(samples, steps / all_steps) for samples, steps in counts]

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        total = self._add_up(contributions)
        figures = tuple(max(-LARGEST_SUM, min(each, LARGEST_SUM)) for each in total.figures)
        # Measured from what was published, so the last rounding error is part of it.
        change = np.clip(total.vector, -LARGEST_SUM, LARGEST_SUM) - published.vector
        if figures == published.figures and not change.any():
            return None
        blocks = change.reshape(self._shape[0], -1).astype(float)
        sizes = (np.sqrt(np.vecdot(blocks, blocks) / blocks.shape[1]) * _TOTAL_STEP_SHARE).tolist()
        steps = tuple(1 if self._is_exact else self.layout.round_step(size) for size in sizes)
        codes = np.rint(blocks / np.array(steps)[:, None]).astype(np.int64)
        return Increment(figures, steps, codes.ravel())

    def _add_up(self, contributions: tuple[Contribution, ...]) -> Contribution:
        parts = contributions or (self.layout.empty,)
        figures = map(sum, zip(*[part.figures for part in parts], strict=True))
        vector = reduce(np.add, [part.vector for part in parts])
        return Contribution((len(contributions), *figures), vector)

    def _read(self, total: Contribution) -> SharedModel:
        origins, _, steps, *losses = total.figures
        thetas = total.vector.astype(float)
        thetas *= -self._rate / UNITS_PER_GRADIENT
        least, rate = min(losses), self._rate / UNITS_PER_LOSS
        weights = [math.exp((least - loss) * rate) for loss in losses]
        shares = np.array(weights) / sum(weights)
        return SharedModel(thetas.reshape(self._shape), shares, max(0, steps), origins)
