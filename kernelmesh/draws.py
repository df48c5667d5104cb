"""Random arrays that are the same on any processor and under any numpy, but for their last bits.

numpy does not promise that of its own distributions, and they take 3 MB to load.
"""

from math import prod
from random import Random

import numpy as np

from kernelmesh.arrays import Floats, Integers, uniforms


class Draws:
    def __init__(self, seed: int) -> None:
        self._source = Random(seed)

    def uniform(self, *shape: int) -> Floats:
        """From 0 up to 1."""
        return uniforms(self._source, prod(shape)).reshape(shape)

    def between(self, lowest: float, highest: float) -> float:
        return self._source.uniform(lowest, highest)

    def normal(self, *shape: int) -> Floats:
        """By the Box-Muller transform."""
        radii = np.sqrt(-2 * np.log1p(-self.uniform(*shape)))
        return radii * np.cos(2 * np.pi * self.uniform(*shape))

    def chi(self, freedom: int, count: int) -> Floats:
        """The lengths of normal vectors."""
        return np.linalg.norm(self.normal(freedom, count), axis=0)

    def student(self, freedom: int, count: int) -> Floats:
        return self.normal(count) * freedom**0.5 / self.chi(freedom, count)

    def permutation(self, count: int) -> Integers:
        return np.argsort(self.uniform(count), kind="stable")


class NumpyDraws(Draws):
    """For a model file, whose features travel as arrays. A seed keeps the features that it had."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._generator = np.random.default_rng(seed)

    def uniform(self, *shape: int) -> Floats:
        return self._generator.random(shape)

    def normal(self, *shape: int) -> Floats:
        return self._generator.normal(size=shape)

    def chi(self, freedom: int, count: int) -> Floats:
        return np.sqrt(self._generator.chisquare(freedom, count))

    def permutation(self, count: int) -> Integers:
        return self._generator.permutation(count)


def orthonormal(columns: Floats) -> Floats:
    """Gram-Schmidt's result, which unlike the signs that QR picks is continuous in its input."""
    directions, triangle = np.linalg.qr(columns)
    directions *= np.copysign(1.0, triangle.diagonal())
    return directions
