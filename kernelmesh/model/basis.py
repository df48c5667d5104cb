"""Coordinates in which the features are about independent, and of unit size.

In them a node's curvature is close to a multiple of the identity. One number can then stand for it
on the wire, and one quantizer step suits every coordinate.
"""

from __future__ import annotations  # or every node would load numpy.random

import numpy as np

from kernelmesh.arrays import Floats, Singles
from kernelmesh.model.features import Features
from kernelmesh.model.scaling import WEEK_S, wander

_ROWS = 2000
# Directions with less energy than this are rounding errors. Those above may matter once the
# stream has left the sample's range.
_LEAST_ENERGY = 1e-10
# Added to every energy, so that directions which the sample hardly shows are not overstated.
_FLOOR = 0.0005
_JITTER = 0.2


def fit_basis(
    features: Features, inputs: Floats, rng: np.random.Generator
) -> tuple[Singles, Floats]:
    """Return the (features, coordinates) basis, and each coordinate's prior precision.

    The coordinates come strongest first. The prior is that of unit weights on the kernels.
    """
    scaler, amplitudes = features.scaler, features.amplitudes
    columns = np.nan_to_num(features.columns(inputs)).clip(*features.tamed_limits)
    rows = len(columns)
    wandering = float(wander(np.arcsinh(columns))[scaler.is_measured].mean())
    # A short sample, or one from a short spell, lacks directions that the stream will have.
    jitter = min(1.0, _JITTER + 2 / max(rows, 1) ** 0.75 + 0.8 * wandering)
    floor = _FLOOR * (1 + 100 / (rows + 10) + 3 * wandering)
    blurred = _blur(columns, np.maximum(features.standard_gains, 1), jitter, rng)
    if scaler.is_phase.any():
        # Whatever spell the sample shows, the stream will come to every time of the week.
        timed = features.columns(rng.uniform(0, WEEK_S, (_ROWS, inputs.shape[1])))
        blurred[:, scaler.is_phase] = timed[:, scaler.is_phase]
    raw = features.of_columns(blurred).astype(float) * amplitudes
    energies, directions = np.linalg.eigh(raw.T @ raw / _ROWS)
    kept = np.flatnonzero(energies > _LEAST_ENERGY)[::-1]
    energies = energies[kept] + floor
    basis = amplitudes[:, None] * directions[:, kept] / np.sqrt(energies)
    return np.ascontiguousarray(basis, np.float32), 1 / energies


def _blur(columns: Floats, gains: Floats, jitter: float, rng: np.random.Generator) -> Floats:
    """Draw rows near the sample's, moved along its own directions and at random."""
    noise = rng.normal(size=(_ROWS, columns.shape[1])) / gains
    if len(columns) < 2:
        return noise
    near, first, second = columns[rng.permutation(3 * _ROWS).reshape(3, -1) % len(columns)]
    # What seldom moves in the sample seldom moves here, unless the sample is too poor to tell.
    mobility = np.sqrt(np.maximum((columns != 0).mean(axis=0), jitter**4))
    moves = (first - second).clip(-12, 12) / 2 + 0.45 * mobility * noise
    return near + jitter * moves
