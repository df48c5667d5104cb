"""Random Fourier features of several kernels, in a basis that whitens them."""

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.model.scaling import Scaler
from kernelmesh.model.schema import Schema


class Features:
    def __init__(self, schema: Schema, arrays: Arrays) -> None:
        self._scaler = Scaler.from_arrays(schema, arrays)
        self._frequencies = arrays["frequencies"]

    def raw(self, inputs: Floats) -> Floats:
        columns = self._scaler.standardise(inputs)
        tamed = 1.7 * np.arcsinh(columns / 1.6)
        angles = (tamed @ self._frequencies).astype(np.float32)
        linear = np.hstack([tamed, columns]) / columns.shape[1] ** 0.5
        waves = np.hstack([np.sin(angles), np.cos(angles)]) / 50**0.5
        return np.hstack([np.full((len(inputs), 1), 2.0), linear, waves])


def fit_features(schema: Schema, inputs: Floats, rng: np.random.Generator) -> Arrays:
    scaler = Scaler.fit(schema, inputs)
    widths = np.repeat([0.35, 0.7, 1.4], 50) * scaler.width**0.5
    arrays = scaler.arrays() | {"frequencies": rng.normal(size=(scaler.width, 150)) / widths}
    raw = Features(schema, arrays).raw(inputs)
    energies, directions = np.linalg.eigh(raw.T @ raw / len(raw))
    energies, directions = energies[-384:] + 0.005, directions[:, -384:]
    return arrays | {"basis": directions / np.sqrt(energies), "prior": 0.5 / energies}
