"""The kernels whose sum is the model's prior, each as waves on columns of unit deviation."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.draws import Draws, orthonormal
from kernelmesh.model.scaling import Mask, Scaler

_BANDWIDTHS = np.array([0.7, 1.0, 1.4])
_FEWEST_WAVES, _MOST_WAVES = 30, 192
# Kernels on one input at a time, by how many of them each input can have.
_AXIS_FREQUENCIES = (
    (),
    (1.7,),
    (1.5, 3.5),
    (1.2, 2.6, 4.5),
    (1.0, 2.0, 3.5, 5.5),
)
_MOST_AXIS_WAVES = 50
# With this few inputs, there are features to spare for what lies far from the sample.
FEW_INPUTS = 6
_PAIR_WAVES, _PAIR_FREQUENCY, _PAIR_AMPLITUDE = 36, 0.7, 1.5
# A time may mean nothing, so beside other columns it gets weak kernels of its own: one on its
# phases alone, and one on them and the other columns together.
_TIME_WAVES, _TIME_AMPLITUDE = 16, 0.12
_MIXED_WAVES, _MIXED_AMPLITUDE = 32, 0.4
_MIXED_PHASE_FREQUENCY, _MIXED_FREQUENCY = 0.35, 0.8
# Inputs with few levels may change the target from one level to the next, alone or in pairs.
_LEVEL_WAVES_ALONE, _LEVEL_WAVES = 12, 48
_MANY_WITH_LEVELS = 0.5  # of the columns, from which their kernel has its full strength
_FINEST_LEVELS = 12  # to tell apart, over an input's range
# Once the fleet knows which inputs matter, it adds kernels on those: on all at once, and on pairs.
_RELEVANT_FREQUENCIES, _RELEVANT_AMPLITUDE = np.geomspace(0.4, 4.0, 60), 1.4
_RELEVANT_PAIR_FREQUENCIES, _RELEVANT_PAIR_AMPLITUDE = np.geomspace(0.7, 4.2, 36), 0.7
_BESIDE_RELEVANT = 0.6  # the others weaken, so that the prior's variance stays about the same
_RELEVANCE_POWER, _RELEVANT_PAIR_POWER = 1.6, 3.0


class _Kernel(NamedTuple):
    frequencies: Floats  # (columns, waves)
    deviation: float = 1.0  # of the functions that it expects
    weights: Floats | None = None  # (waves,) if they are not all as strong

    def amplitudes(self) -> Floats:
        weights = np.ones(self.frequencies.shape[1]) if self.weights is None else self.weights
        return self.deviation * weights / np.linalg.norm(weights)


def draw_waves(
    scaler: Scaler, levels: Integers, relevance: Floats, rng: Draws
) -> tuple[Floats, Floats]:
    """(columns, waves) frequencies and their amplitudes. Levels and relevance are by column."""
    kernels = _draw_kernels(scaler.is_measured, _BESIDE_RELEVANT if relevance.any() else 1.0, rng)
    if (is_timing := scaler.is_phase & ~scaler.is_measured).any():
        kernels += _draw_time_kernels(scaler.is_measured, is_timing, rng)
    if levels.any():
        kernels.append(_draw_level_kernel(levels, int(scaler.is_measured.sum()), rng))
    if relevance.any():
        kernels += _draw_relevant_kernels(relevance, rng)
    frequencies = np.hstack([kernel.frequencies for kernel in kernels])
    return frequencies, np.hstack([kernel.amplitudes() for kernel in kernels])


def _draw_kernels(among: Mask, deviation: float, rng: Draws) -> list[_Kernel]:
    """`deviation` is that of the kernels on all columns at once."""
    active = int(np.count_nonzero(among))
    count = min(_MOST_WAVES, _FEWEST_WAVES + 12 * active) // len(_BANDWIDTHS)
    # Distances grow as √d. With few inputs, samples lie closer than that and resolve more detail.
    bandwidths = _BANDWIDTHS * active**0.5 * 0.27 * min(active, 60) ** 0.25
    kernels = [
        _Kernel(_orthogonal_gaussian(among, count, rng) / each, deviation) for each in bandwidths
    ]
    if axes := _AXIS_FREQUENCIES[min(_MOST_AXIS_WAVES // active, len(_AXIS_FREQUENCIES) - 1)]:
        kernels.append(_Kernel(np.kron(axes, np.arange(len(among))[:, None] == among.nonzero()[0])))
    if 2 < active <= FEW_INPUTS:
        kernels.append(_draw_pair_kernel(among, rng))
    return kernels


def _draw_pair_kernel(among: Mask, rng: Draws) -> _Kernel:
    """Waves on two inputs each, so that what two do together holds wherever the others go."""
    pairs = np.array(list(combinations(np.flatnonzero(among), 2)))
    pairs = np.resize(pairs[rng.permutation(len(pairs))], (_PAIR_WAVES, 2))
    frequencies = np.zeros((len(among), _PAIR_WAVES))
    frequencies[pairs.T, np.arange(_PAIR_WAVES)] = _PAIR_FREQUENCY * rng.normal(2, _PAIR_WAVES)
    return _Kernel(frequencies, _PAIR_AMPLITUDE)


def _draw_time_kernels(others: Mask, phases: Mask, rng: Draws) -> list[_Kernel]:
    alone = _orthogonal_gaussian(phases, _TIME_WAVES, rng)
    mixed = _MIXED_PHASE_FREQUENCY * _orthogonal_gaussian(phases, _MIXED_WAVES, rng)
    mixed += (
        _MIXED_FREQUENCY / others.sum() ** 0.5 * _orthogonal_gaussian(others, _MIXED_WAVES, rng)
    )
    return [_Kernel(alone, _TIME_AMPLITUDE), _Kernel(mixed, _MIXED_AMPLITUDE)]


def _draw_level_kernel(levels: Integers, columns: int, rng: Draws) -> _Kernel:
    count = _LEVEL_WAVES if np.count_nonzero(levels) > 1 else _LEVEL_WAVES_ALONE
    # Even levels lie √12 / levels deviations apart, and this wave turns by half between them.
    highest = np.pi * np.minimum(levels, _FINEST_LEVELS)[:, None] / 12**0.5
    is_chosen = _choose_pairs((levels > 0).astype(float), count, rng)
    frequencies = is_chosen * highest * (2 * rng.uniform(len(levels), count) - 1)
    # Among many columns, a few with levels are unlikely to explain much.
    deviation = min(np.count_nonzero(levels) / (_MANY_WITH_LEVELS * columns), 1.0)
    return _Kernel(frequencies, deviation, (1 + np.square(frequencies).sum(axis=0)) ** -0.5)


def _draw_relevant_kernels(relevance: Floats, rng: Draws) -> list[_Kernel]:
    spread, paired = _RELEVANT_FREQUENCIES, _RELEVANT_PAIR_FREQUENCIES
    gains = relevance**_RELEVANCE_POWER
    together = (gains / np.linalg.norm(gains))[:, None] * rng.normal(len(gains), len(spread))
    is_chosen = _choose_pairs(relevance**_RELEVANT_PAIR_POWER, len(paired), rng)
    pairs = is_chosen * rng.normal(len(gains), len(paired))
    return [
        _Kernel(together * spread, _RELEVANT_AMPLITUDE, spread**-0.5),
        _Kernel(pairs * paired, _RELEVANT_PAIR_AMPLITUDE, paired**-0.5),
    ]


def _choose_pairs(odds: Floats, count: int, rng: Draws) -> Mask:
    """(columns, count): two columns each time, drawn by their odds, or one if no other has any."""
    keys = odds[:, None] / -np.log1p(-rng.uniform(len(odds), count)).clip(max=-1e-12)
    return (keys > 0) & (keys >= np.sort(keys, axis=0)[-2:][0])


def _orthogonal_gaussian(among: Mask, count: int, rng: Draws) -> Floats:
    """Gaussian draws on some of the columns. Making them orthogonal lowers the kernel's error."""
    active = int(np.count_nonzero(among))
    shape = (active, min(active, count))
    blocks = [orthonormal(rng.normal(*shape)) for _ in range(-(-count // active))]
    draws = np.zeros((len(among), count))
    draws[among] = np.hstack(blocks)[:, :count] * rng.chi(active, count)
    return draws
