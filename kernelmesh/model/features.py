"""The features of a row: its inputs, and random Fourier features of several kernels.

Features are *raw*: cheap to make, and neither weighted nor independent. model/basis.py finds the
coordinates in which they are learned.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from kernelmesh.arrays import ArrayGroup, Arrays, Floats, Integers, Singles
from kernelmesh.draws import Draws, orthonormal
from kernelmesh.model.kernels import FEW_INPUTS, draw_waves
from kernelmesh.model.scaling import Mask, Scaler, Spread, count_levels, wander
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
_PHASE_AMPLITUDE = 0.2  # a time may mean nothing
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
    relevance: Floats  # (inputs,) from 0 to 1, or all 0 if it is not known
    levels: Integers  # (inputs,)
    is_ignored: Mask  # (inputs,)
    seed: int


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

    def relevance(self, inputs: Floats, weights: Floats) -> Floats:
        """How far each input moves the scores over these rows, where the most is 1.

        That is the root mean square of the gradient along it, times its spread.
        """
        columns = np.nan_to_num(self.columns(inputs)).clip(*self.tamed_limits)
        raw, squares = self.of_columns(columns), np.zeros(self.scaler.width)
        sines, cosines = raw[:, self.sines], raw[:, self.cosines]
        for each in weights.T:
            linear = np.tile(each[self.linear], (len(raw), 1))
            turns = cosines * each[self.sines] - sines * each[self.cosines]
            gradients = np.hstack([linear, turns]) @ self.projection.T
            if self.plain.stop > self.plain.start:
                gradients += each[self.plain] * self.plain_gains * np.hypot(1, columns)
            squares += np.square(gradients).mean(axis=0)
        effects = np.sqrt(
            np.bincount(self.scaler.inputs, squares * np.arcsinh(columns).var(axis=0))
        )
        return effects / (effects.max() + 1e-30)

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
    schema: Schema,
    inputs: Floats,
    rng: Draws,
    has_kernels: bool = True,
    hints: Hints | None = None,
    relevance: Floats | None = None,
) -> Arrays:
    """`relevance` is each input's, if there are no hints."""
    scaler = Scaler.fit(schema, inputs, hints.is_ignored if hints else None)
    rows = hints.rows if hints else len(inputs)
    expanded, width = scaler.expand(inputs), scaler.width
    spreads = np.array([Spread.of(column) for column in expanded.T]).T
    means, deviations, medians, absolute_deviations = spreads
    # Indicators and phases are bounded, so they need no taming, and the scaler's gains suit them.
    is_number = np.arange(width) < len(scaler.numbers)
    medians = np.where(is_number, medians, scaler.centres)
    knees = np.interp(deviations / absolute_deviations, _TAILS, _KNEES)
    knees = knees if len(scaler.numbers) <= FEW_INPUTS and rows >= _FEWEST_FOR_TAILS else _KNEES[1]
    gains = np.where(is_number, 1 / (knees * absolute_deviations), _BOUNDED_GAIN)
    with np.errstate(over="ignore"):
        tamed = np.arcsinh(np.nan_to_num((expanded - medians) * gains).clip(-1e6, 1e6))
    # Among light tails a far value is a fault, and is hardly tamed, so it must not set the scale.
    furthest = np.where(is_number & (knees > _KNEES[1]), np.arcsinh(5 * deviations * gains), np.inf)
    tamed = tamed.clip(-furthest, furthest)
    tamed_means, tamed_deviations = np.array([Spread.of(c)[:2] for c in tamed.T]).T
    wandering = hints.wander[scaler.inputs] if hints else wander(tamed)
    weights = (scaler.gains > 0) / (1 + _WANDER_REACH * wandering[scaler.is_measured].mean())
    levels = hints.levels if hints else np.array([count_levels(each) for each in inputs.T])
    levels = levels[scaler.inputs] * is_number * (scaler.gains > 0)
    weights[levels > 0] = 1.0
    tamed_gains = np.where(is_number, weights / tamed_deviations, scaler.gains / gains)
    reach = np.minimum(_TAMED_LIMIT / np.maximum(tamed_gains, 0.1), 6.0)
    bounds = medians + np.sinh(tamed_means + [[-1], [1]] * reach) / gains
    plain_gains = is_number * weights / (deviations * gains * _PLAIN_UNIT)

    standard = ((tamed - tamed_means) * tamed_gains).clip(-_TAMED_LIMIT, _TAMED_LIMIT)
    active = int(np.count_nonzero(scaler.is_measured))
    is_timing = scaler.is_phase & ~scaler.is_measured
    linear = _linear_directions(standard, rng) / active**0.5
    linear[is_timing] *= _PHASE_AMPLITUDE * active**0.5
    relevance = hints.relevance if hints else relevance
    relevance = (scaler.gains > 0) * (0.0 if relevance is None else relevance[scaler.inputs])
    waves = draw_waves(scaler, levels, relevance, rng)
    frequencies, amplitudes = (each[..., : None if has_kernels else 0] for each in waves)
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
