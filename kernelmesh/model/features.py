"""The features of a row: its inputs, and random Fourier features of several kernels.

Features are *raw*: cheap to make, and neither weighted nor independent. model/basis.py finds the
coordinates in which they are learned.
"""

import numpy as np

from kernelmesh.arrays import Arrays, Floats, Singles
from kernelmesh.model.scaling import Scaler, Spread, wander
from kernelmesh.model.schema import Schema

# Inputs count as they are up to _PLAIN_LIMIT deviations. The kernels see them through asinh, which
# tames spikes and heavy tails: it is linear up to about _KNEE mean absolute deviations.
_PLAIN_LIMIT = 6.0
_KNEE = 1.8
_TAMED_LIMIT = 8.0
# If columns wandered through the sample, they are taken to have up to this much more spread.
_WANDER_REACH = 4.0
_BANDWIDTHS = np.array([0.7, 1.0, 1.4])
_MOST_WAVES = 192
# Kernels on one input at a time, by how many of them each input can have.
_AXIS_FREQUENCIES = ((), (1.7,), (1.5, 3.5), (1.2, 2.6, 4.5), (1.0, 2.0, 3.5, 5.5))
_MOST_AXIS_WAVES = 50
_MOST_PLAIN = 100
_MOST_LINEAR = 256


class Features:
    """A row's features are 1, its plain inputs, its tamed inputs, and then sines and cosines."""

    def __init__(self, schema: Schema, arrays: Arrays) -> None:
        self._scaler = Scaler.from_arrays(schema, arrays)
        self._lowest, self._highest, self._medians, self._gains = arrays["features.taming"]
        self._plain_shifts, self._plain_gains, self._tamed_shifts = arrays["features.shifts"]
        self._projection = arrays["features.projection"]
        width = self._scaler.width
        self._plain_end = 1 + (width if width <= _MOST_PLAIN else 0)
        self._linear = min(width, _MOST_LINEAR)
        self._waves_start = self._plain_end + self._linear
        self._cosines_start = self._plain_end + self._projection.shape[1]
        self.size = 2 * self._cosines_start - self._waves_start

    def raw(self, inputs: Floats) -> Singles:
        """Return (rows, size) finite values, for any inputs."""
        return self.of_columns(self.columns(inputs))

    def columns(self, inputs: Floats) -> Singles:
        """Each column's distance from its median, bounded, and 0 where it is missing."""
        columns = np.maximum(self._scaler.expand(inputs), self._lowest)
        np.minimum(columns, self._highest, out=columns)
        columns -= self._medians
        columns *= self._gains
        np.putmask(columns, np.isnan(columns), 0.0)
        return columns.astype(np.float32)

    def of_columns(self, columns: Singles) -> Singles:
        raw = np.empty((len(columns), self.size), np.float32)
        raw[:, 0] = 1.0
        if self._plain_end > 1:
            plain = (columns - self._plain_shifts) * self._plain_gains
            np.minimum(np.maximum(plain, -1.0), 1.0, out=raw[:, 1 : self._plain_end])
        projected = np.dot(np.arcsinh(columns) - self._tamed_shifts, self._projection)
        angles = projected[:, self._linear :]
        raw[:, self._plain_end : self._waves_start] = projected[:, : self._linear]
        np.sin(angles, out=raw[:, self._waves_start : self._cosines_start])
        np.cos(angles, out=raw[:, self._cosines_start :])
        return raw


def fit_features(schema: Schema, inputs: Floats, rng: np.random.Generator) -> Arrays:
    """Also returns `features.amplitudes`, which weigh the features into a sum of kernels."""
    scaler = Scaler.fit(schema, inputs)
    expanded, width = scaler.expand(inputs), scaler.width
    spreads = np.array([Spread.of(column) for column in expanded.T]).T
    means, deviations, medians, absolute_deviations = spreads
    # Indicators and phases are bounded, so they need no taming, and the scaler's gains suit them.
    is_number = np.arange(width) < len(scaler.numbers)
    medians = np.where(is_number, medians, scaler.centres)
    gains = np.where(is_number, 1 / (_KNEE * absolute_deviations), 0.1)
    with np.errstate(over="ignore"):
        tamed = np.arcsinh(np.nan_to_num((expanded - medians) * gains).clip(-1e6, 1e6))
    tamed_means, tamed_deviations = np.array([Spread.of(c)[:2] for c in tamed.T]).T
    weights = (scaler.gains > 0) / (1 + _WANDER_REACH * wander(tamed)[scaler.gains > 0].mean())
    tamed_gains = np.where(is_number, weights / tamed_deviations, scaler.gains / gains)
    reach = np.minimum(_TAMED_LIMIT / np.maximum(tamed_gains, 0.1), 6.0)
    bounds = medians + np.sinh(tamed_means + [[-1], [1]] * reach) / gains
    plain_gains = is_number * weights / (deviations * gains * _PLAIN_LIMIT)

    standard = ((tamed - tamed_means) * tamed_gains).clip(-_TAMED_LIMIT, _TAMED_LIMIT)
    # An ignored column must not widen the kernels.
    active = max(1, int(np.count_nonzero(tamed_gains)))
    linear = _linear_directions(standard, rng) / active**0.5
    frequencies, amplitudes = _draw_waves(width, active, rng)
    plain = np.full(width if width <= _MOST_PLAIN else 0, _PLAIN_LIMIT / active**0.5)
    projection = tamed_gains[:, None] * np.hstack([linear, frequencies])
    shifts = [(means - medians) * gains, plain_gains, tamed_means]
    return scaler.arrays() | {
        "features.taming": np.array([*bounds, medians, gains]),
        "features.shifts": np.array(shifts, np.float32),
        "features.projection": projection.astype(np.float32),
        "features.amplitudes": np.hstack([1.0, plain, np.ones(linear.shape[1]), *[amplitudes] * 2]),
    }


def _linear_directions(standard: Floats, rng: np.random.Generator) -> Floats:
    """Every column, or if they are too many, the directions in which the sample varies most."""
    width = standard.shape[1]
    if width <= _MOST_LINEAR:
        return np.eye(width)
    directions = rng.normal(size=(width, _MOST_LINEAR))
    for _ in range(3):
        stretched = standard.T @ (standard @ directions) / max(1, len(standard))
        directions = np.linalg.qr(stretched + 0.05 * directions)[0]
    return directions


def _draw_waves(width: int, active: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return (width, waves) frequencies, and amplitudes that give each kernel unit variance."""
    count = min(_MOST_WAVES, 30 + 12 * active) // len(_BANDWIDTHS)
    # Distances grow as √d. With few inputs, samples lie closer than that and resolve more detail.
    bandwidths = _BANDWIDTHS * active**0.5 * 0.27 * min(active, 60) ** 0.25
    groups = [_orthogonal_gaussian(width, count, rng) / bandwidth for bandwidth in bandwidths]
    if axes := _AXIS_FREQUENCIES[min(_MOST_AXIS_WAVES // width, len(_AXIS_FREQUENCIES) - 1)]:
        groups.append(np.kron(axes, np.eye(width)))
    sizes = np.array([group.shape[1] for group in groups])
    return np.hstack(groups), np.repeat(sizes**-0.5, sizes)


def _orthogonal_gaussian(width: int, count: int, rng: np.random.Generator) -> Floats:
    """Each column is a Gaussian draw. Making them orthogonal lowers the kernel's error."""
    shape = (width, min(width, count))
    blocks = [np.linalg.qr(rng.normal(size=shape))[0] for _ in range(-(-count // width))]
    return np.hstack(blocks)[:, :count] * np.sqrt(rng.chisquare(width, count))
