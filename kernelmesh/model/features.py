"""The features of a row: its inputs, and random Fourier features of several kernels.

Features are *raw*: cheap to make, and neither weighted nor independent. model/basis.py finds the
coordinates in which they are learned.
"""

from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from kernelmesh.arrays import ArrayGroup, Arrays, Floats, Singles
from kernelmesh.draws import Draws, orthonormal
from kernelmesh.model.scaling import Mask, Scaler, Spread, wander
from kernelmesh.schema.schema import Schema

# A plain term is an input as it is, in units of this many deviations. It stays open far beyond the
# sample, under a weak prior, so that it carries the trend. Among many inputs some always spike, and
# each is held within one unit.
_PLAIN_UNIT, _PLAIN_LIMIT, _MOST_OPEN = 6.0, 50.0, 32
# The prior is that much weaker with one input, and less so with many, which could overfit.
_PLAIN_AMPLITUDE = 30.0
_CONSTANT_AMPLITUDE = 10.0
_LARGEST_COLUMN = 1e9
# The kernels see inputs through asinh, which tames spikes and heavy tails: it is linear up to about
# this many mean absolute deviations. A column with light tails, whose deviation is at most about a
# normal one's 1.25 of those, needs less taming, and keeps its shape further out.
_KNEES, _TAILS = (5.0, 1.8), (1.32, 1.45)
_FEWEST_FOR_TAILS = 100  # rows
_TAMED_LIMIT = 8.0
_STANDARD_DEVIATION = 0.7
# If columns wandered through the sample, they are taken to have up to this much more spread.
_WANDER_REACH = 4.0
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
_FEW_INPUTS = 6
_PAIR_WAVES, _PAIR_FREQUENCY, _PAIR_AMPLITUDE = 36, 0.7, 1.5
# A time may mean nothing, so beside other columns it gets weak kernels of its own: one on its
# phases alone, and one on them and the other columns together.
_PHASE_AMPLITUDE = 0.2
_TIME_WAVES, _TIME_AMPLITUDE = 16, 0.12
_MIXED_WAVES, _MIXED_AMPLITUDE = 32, 0.4
_MIXED_PHASE_FREQUENCY, _MIXED_FREQUENCY = 0.35, 0.8
_BOUNDED_GAIN = 0.1
_MOST_PLAIN = 100
_MOST_LINEAR = 256
# Each row is one way to fill a row's gaps. The columns are orthogonal, so that the effects of up
# to four gaps cannot cancel.
_SIGNS = np.array([[1, 1, 1, 1], [-1, 1, -1, 1], [1, -1, -1, 1], [-1, -1, 1, 1]])
_ROWS_AT_ONCE = 32  # that are filled in every way, which bounds the memory

R = TypeVar("R", Singles, Floats)


class Hints(NamedTuple):
    """What a recipe knows, and rows that are drawn from it do not show."""

    rows: int  # in the real sample
    wander: Floats  # (inputs,)
    target_wander: float
    relevance: Floats  # (inputs,) 1 is usual, and at 0 an input is ignored
    seed: int


class _Kernel(NamedTuple):
    frequencies: Floats  # (columns, waves)
    deviation: float = 1.0  # of the functions that it expects

    def amplitudes(self) -> Floats:
        waves = self.frequencies.shape[1]
        return np.full(waves, self.deviation * waves**-0.5)


@dataclass(frozen=True)
class FeatureArrays(ArrayGroup):
    PREFIX = "features."

    taming: Floats  # (4, columns): the tamed terms' lowest and highest value, medians, and gains
    shifts: Singles  # (3, columns): the plain terms' shifts and gains, and the tamed terms' shifts
    directions: Singles  # (columns, tamed terms)
    frequencies: Singles  # (columns, waves)
    amplitudes: Singles  # (features,) prior deviations, which make the features a sum of kernels


class Features:
    """A row's features are 1, its plain inputs, its tamed inputs, and then sines and cosines.

    Products are taken in double precision and then rounded, so that a row's features do not depend
    on how many rows came with it.
    """

    def __init__(self, schema: Schema, arrays: Arrays) -> None:
        self.scaler = Scaler.from_arrays(schema, arrays)
        fitted = FeatureArrays.from_arrays(arrays)
        self.amplitudes = fitted.amplitudes
        lowest, highest, self.medians, self.gains = fitted.taming
        self._limits = self.medians + [[-_LARGEST_COLUMN], [_LARGEST_COLUMN]] / self.gains
        self.tamed_limits = (np.array([lowest, highest]) - self.medians) * self.gains
        self.plain_shifts, self.plain_gains, self.tamed_shifts = fitted.shifts.astype(float)
        self.projection = np.hstack([fitted.directions, fitted.frequencies], dtype=float)
        width = self.scaler.width
        self.plain_limit = _PLAIN_LIMIT if len(self.scaler.numbers) <= _MOST_OPEN else 1.0
        shares = self.scaler.centres.clip(0, 1)
        variances = np.where(self.scaler.is_phase, 0.5, shares * (1 - shares))
        self._deviations = _BOUNDED_GAIN * np.sqrt(variances)
        is_number = (np.arange(width) < len(self.scaler.numbers)) & (self.scaler.gains > 0)
        np.divide(self.gains, self.scaler.gains, out=self._deviations, where=is_number)
        # These bring every number to one deviation, however it is tamed.
        self.standard_gains = np.ones(width)
        np.divide(_STANDARD_DEVIATION, self._deviations, out=self.standard_gains, where=is_number)
        linear, waves = fitted.directions.shape[1], fitted.frequencies.shape[1]
        ends = list(accumulate([1, width * (width <= _MOST_PLAIN), linear, waves, waves]))
        self.plain, self.linear, self.sines, self.cosines = (
            slice(*each) for each in pairwise(ends)
        )
        self.size = ends[-1]

    def raw(self, inputs: Floats) -> Singles:
        """Return (rows, size) finite values, for any inputs."""
        return self.of_columns(np.nan_to_num(self.columns(inputs)))

    def columns(self, inputs: Floats) -> Floats:
        """Each column's distance from its median, or NaN where it is missing."""
        columns = np.maximum(self.scaler.expand(inputs), self._limits[0])
        np.minimum(columns, self._limits[1], out=columns)
        columns -= self.medians
        columns *= self.gains
        return columns

    def of_columns(self, columns: Floats) -> Singles:
        """Takes 0, the median, in place of a missing value."""
        return self.fill(np.empty((len(columns), self.size), np.float32), columns)

    def fill(self, raw: R, columns: Floats) -> R:
        """The same, in the precision of `raw`."""
        raw[:, 0] = 1.0
        if self.plain.stop > self.plain.start:
            plain = (columns - self.plain_shifts) * self.plain_gains
            raw[:, self.plain] = np.minimum(np.maximum(plain, -self.plain_limit), self.plain_limit)
        bounded = np.minimum(np.maximum(columns, self.tamed_limits[0]), self.tamed_limits[1])
        projected = (np.arcsinh(bounded) - self.tamed_shifts).dot(self.projection)
        terms = self.linear.stop - self.linear.start
        raw[:, self.linear] = projected[:, :terms]
        angles = projected[:, terms:].astype(raw.dtype)
        np.sin(angles, out=raw[:, self.sines])
        np.cos(angles, out=raw[:, self.cosines])
        return raw

    def variances(self, columns: Floats, unknown: Mask, weights: Floats) -> Floats:
        """The mean squared change in each row's scores, were what is unknown a deviation off."""
        variances, doubted = np.zeros(len(columns)), np.flatnonzero(unknown.any(axis=1))
        for start in range(0, len(doubted), _ROWS_AT_ONCE):
            rows = doubted[start : start + _ROWS_AT_ONCE]
            given, gaps = columns[rows], unknown[rows]
            signs = _SIGNS[:, (gaps.cumsum(axis=1) - 1) % len(_SIGNS)]
            moved = np.where(gaps, self._deviations * signs, given)
            scores = self.of_columns(np.concatenate([given, *moved])).dot(weights)
            scores = scores.reshape(1 + len(_SIGNS), len(rows), -1)
            variances[rows] = np.square(scores[1:] - scores[0]).mean(axis=(0, 2))
        return variances


def fit_features(
    schema: Schema, inputs: Floats, rng: Draws, has_kernels: bool = True, hints: Hints | None = None
) -> Arrays:
    scaler = Scaler.fit(schema, inputs, hints.relevance == 0 if hints else None)
    rows = hints.rows if hints else len(inputs)
    expanded, width = scaler.expand(inputs), scaler.width
    spreads = np.array([Spread.of(column) for column in expanded.T]).T
    means, deviations, medians, absolute_deviations = spreads
    # Indicators and phases are bounded, so they need no taming, and the scaler's gains suit them.
    is_number = np.arange(width) < len(scaler.numbers)
    medians = np.where(is_number, medians, scaler.centres)
    knees = np.interp(deviations / absolute_deviations, _TAILS, _KNEES)
    knees = knees if len(scaler.numbers) <= _FEW_INPUTS and rows >= _FEWEST_FOR_TAILS else _KNEES[1]
    gains = np.where(is_number, 1 / (knees * absolute_deviations), _BOUNDED_GAIN)
    with np.errstate(over="ignore"):
        tamed = np.arcsinh(np.nan_to_num((expanded - medians) * gains).clip(-1e6, 1e6))
    # Among light tails a far value is a fault, and is hardly tamed, so it must not set the scale.
    furthest = np.where(is_number & (knees > _KNEES[1]), np.arcsinh(5 * deviations * gains), np.inf)
    tamed = tamed.clip(-furthest, furthest)
    tamed_means, tamed_deviations = np.array([Spread.of(c)[:2] for c in tamed.T]).T
    wandering = hints.wander[scaler.inputs] if hints else wander(tamed)
    weights = (scaler.gains > 0) / (1 + _WANDER_REACH * wandering[scaler.is_measured].mean())
    tamed_gains = np.where(is_number, weights / tamed_deviations, scaler.gains / gains)
    reach = np.minimum(_TAMED_LIMIT / np.maximum(tamed_gains, 0.1), 6.0)
    bounds = medians + np.sinh(tamed_means + [[-1], [1]] * reach) / gains
    plain_gains = is_number * weights / (deviations * gains * _PLAIN_UNIT)

    standard = ((tamed - tamed_means) * tamed_gains).clip(-_TAMED_LIMIT, _TAMED_LIMIT)
    active = int(np.count_nonzero(scaler.is_measured))
    is_timing = scaler.is_phase & ~scaler.is_measured
    linear = _linear_directions(standard, rng) / active**0.5
    linear[is_timing] *= _PHASE_AMPLITUDE * active**0.5
    kernels = _draw_kernels(scaler.is_measured, rng)
    if is_timing.any():
        kernels += _draw_time_kernels(scaler.is_measured, is_timing, rng)
    waves = slice(None if has_kernels else 0)
    frequencies = np.hstack([kernel.frequencies for kernel in kernels])[:, waves]
    amplitudes = np.hstack([kernel.amplitudes() for kernel in kernels])[waves]
    plain_amplitude = max(_PLAIN_AMPLITUDE / active, 1.0) * _PLAIN_UNIT / active**0.5
    plain = np.full(width * (width <= _MOST_PLAIN), plain_amplitude)
    linear_amplitudes = np.ones(linear.shape[1])
    fitted = FeatureArrays(
        taming=np.array([*bounds, medians, gains]),
        shifts=np.array([(means - medians) * gains, plain_gains, tamed_means], np.float32),
        directions=(tamed_gains[:, None] * linear).astype(np.float32),
        frequencies=(tamed_gains[:, None] * frequencies).astype(np.float32),
        amplitudes=np.hstack(
            [_CONSTANT_AMPLITUDE, plain, linear_amplitudes, amplitudes, amplitudes],
            dtype=np.float32,
        ),
    )
    return scaler.arrays() | fitted.to_arrays()


def _linear_directions(standard: Floats, rng: Draws) -> Floats:
    """Every column, or if they are too many, the directions in which the sample varies most."""
    width = standard.shape[1]
    if width <= _MOST_LINEAR:
        return np.eye(width)
    directions = rng.normal(width, _MOST_LINEAR)
    for _ in range(3):
        stretched = standard.T @ (standard @ directions) / max(1, len(standard))
        directions = orthonormal(stretched + 0.05 * directions)
    return directions


def _draw_kernels(among: Mask, rng: Draws) -> list[_Kernel]:
    active = int(np.count_nonzero(among))
    count = min(_MOST_WAVES, _FEWEST_WAVES + 12 * active) // len(_BANDWIDTHS)
    # Distances grow as √d. With few inputs, samples lie closer than that and resolve more detail.
    bandwidths = _BANDWIDTHS * active**0.5 * 0.27 * min(active, 60) ** 0.25
    kernels = [_Kernel(_orthogonal_gaussian(among, count, rng) / each) for each in bandwidths]
    if axes := _AXIS_FREQUENCIES[min(_MOST_AXIS_WAVES // active, len(_AXIS_FREQUENCIES) - 1)]:
        kernels.append(_Kernel(np.kron(axes, np.arange(len(among))[:, None] == among.nonzero()[0])))
    if 2 < active <= _FEW_INPUTS:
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


def _orthogonal_gaussian(among: Mask, count: int, rng: Draws) -> Floats:
    """Gaussian draws on some of the columns. Making them orthogonal lowers the kernel's error."""
    active = int(np.count_nonzero(among))
    shape = (active, min(active, count))
    blocks = [orthonormal(rng.normal(*shape)) for _ in range(-(-count // active))]
    draws = np.zeros((len(among), count))
    draws[among] = np.hstack(blocks)[:, :count] * rng.chi(active, count)
    return draws
