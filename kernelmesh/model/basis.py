"""Coordinates in which the features are about independent, and of unit size.

In them a node's curvature is close to a multiple of the identity. One number can then stand for it
on the wire, and one quantizer step suits every coordinate.
"""

import numpy as np

from kernelmesh.arrays import Floats, Singles
from kernelmesh.draws import Draws, orthonormal
from kernelmesh.model.features import Features, Hints
from kernelmesh.model.kernels import FEW_INPUTS
from kernelmesh.model.scaling import WEEK_S, wander

_ROWS, _ROWS_AT_ONCE = 2000, 250
_ITERATIONS = 6
# Directions with less energy than this are not worth their time. It is so far above rounding
# errors that members who derive a basis count the same ones.
_LEAST_ENERGY = 1e-5
# With few inputs there is time for all that may matter once the stream has left the sample's range.
_ROUNDING_ENERGY = 1e-10
# Added to every energy, so that directions which the sample hardly shows are not overstated.
_FLOOR = 0.0005
_JITTER = 0.2


def fit_basis(
    features: Features, inputs: Floats, rng: Draws, hints: Hints | None = None
) -> tuple[Singles, Floats]:
    """Return the (features, coordinates) basis, and each coordinate's prior precision.

    The coordinates come strongest first. The prior is that of unit weights on the kernels.
    """
    scaler, amplitudes = features.scaler, features.amplitudes
    columns = np.nan_to_num(features.columns(inputs)).clip(*features.tamed_limits)
    rows = hints.rows if hints else len(columns)
    wanders = hints.wander[scaler.inputs] if hints else wander(np.arcsinh(columns))
    wandering = float(wanders[scaler.is_measured].mean())
    # A short sample, or one from a short spell, lacks directions that the stream will have.
    jitter = min(1.0, _JITTER + 2 / max(rows, 1) ** 0.75 + 0.8 * wandering)
    floor = _FLOOR * (1 + 100 / (rows + 10) + 3 * wandering)
    blurred = _blur(columns, np.maximum(features.standard_gains, 1), jitter, rng)
    if scaler.is_phase.any():
        # Whatever spell the sample shows, the stream will come to every time of the week.
        timed = features.columns(WEEK_S * rng.uniform(_ROWS, inputs.shape[1]))
        blurred[:, scaler.is_phase] = timed[:, scaler.is_phase]
    moments, raw = (
        np.zeros((features.size, features.size)),
        np.empty((_ROWS_AT_ONCE, features.size)),
    )
    for part in np.split(blurred, _ROWS // _ROWS_AT_ONCE):
        weighted = features.fill(raw, part) * amplitudes
        moments += weighted.T @ weighted / _ROWS
    least = _ROUNDING_ENERGY if inputs.shape[1] <= FEW_INPUTS else _LEAST_ENERGY
    energies, directions = _smooth_axes(moments, rng) if hints else _principal_axes(moments, least)
    basis = amplitudes[:, None] * directions / np.sqrt(energies + floor)
    return np.ascontiguousarray(basis, np.float32), 1 / (energies + floor)


def column_correlations(features: Features, basis: Singles, prior: Floats) -> Floats:
    """Those of the sample that a basis was fitted to, a little blurred. Unknown ones are 0."""
    width = features.scaler.width
    if features.linear.stop - features.linear.start != width:
        return np.eye(width)
    terms = np.r_[0, features.linear]
    directions = basis[terms] / features.amplitudes[terms, None] / np.sqrt(prior)
    moments = directions * (1 / prior - 1 / prior.max()) @ directions.T
    covariances = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / moments[0, 0]
    deviations = np.sqrt(covariances.diagonal().clip(1e-9))
    correlations = covariances / np.outer(deviations, deviations)
    np.fill_diagonal(correlations, 1.0)
    return correlations


def _principal_axes(moments: Floats, least_energy: float) -> tuple[Floats, Floats]:
    energies, directions = np.linalg.eigh(moments)
    kept = np.flatnonzero(energies > least_energy)[::-1]
    return energies[kept], directions[:, kept]


def _smooth_axes(moments: Floats, rng: Draws) -> tuple[Floats, Floats]:
    """Orthonormal directions near the eigenvectors, about strongest first, and their energies.

    Eigenvectors jump where two eigenvalues meet, so members could disagree on them. A few steps
    of orthogonal iteration are smooth in the moments, and whiten as well.
    """
    count = np.count_nonzero(np.linalg.eigvalsh(moments) > _LEAST_ENERGY)
    directions = rng.normal(len(moments), int(count))
    for _ in range(_ITERATIONS):
        directions = orthonormal(moments @ directions)
    return (directions * (moments @ directions)).sum(axis=0), directions


def _blur(columns: Floats, gains: Floats, jitter: float, rng: Draws) -> Floats:
    """Draw rows near the sample's, moved along its own directions and at random."""
    noise = rng.normal(_ROWS, columns.shape[1]) / gains
    if len(columns) < 2:
        return noise
    near, first, second = columns[rng.permutation(3 * _ROWS).reshape(3, -1) % len(columns)]
    # What seldom moves in the sample seldom moves here, unless the sample is too poor to tell.
    mobility = np.sqrt(np.maximum((columns != 0).mean(axis=0), jitter**4))
    moves = (first - second).clip(-12, 12) / 2 + 0.45 * mobility * noise
    return near + jitter * moves
