"""QSGD: unbiased rounding of a vector to a few levels of its own norm."""

from collections.abc import Callable

import numpy as np

from kernelmesh.arrays import Floats, Integers


def quantize(
    vectors: Floats,
    levels: int,
    rng: np.random.Generator,
    round_step: Callable[[float], float] | None = None,
) -> tuple[Floats, Integers]:
    """Round each row of (blocks, size) so that `steps[:, None] * codes` is unbiased.

    A row's step is its norm over `levels`, so codes lie within ±levels. `round_step` raises a step
    to one that can be sent. It comes first, as scaling by any but the receiver's step is biased.
    """
    if levels < 1:
        raise ValueError(f"levels must be at least 1, got {levels}")
    steps = np.sqrt(np.einsum("bs,bs->b", vectors, vectors)) / levels
    if round_step:
        steps = np.array([round_step(step) for step in steps.tolist()], float)
    scaled = vectors / np.where(steps > 0, steps, 1)[:, None]
    return steps, np.floor(scaled + rng.random(vectors.shape)).astype(np.int64)


def variance_factor(size: int, levels: int) -> float:
    """The q for which E|Q(g) - g|² ≤ q |g|²."""
    return min(size / levels**2, size**0.5 / levels)
