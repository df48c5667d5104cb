"""QSGD: unbiased rounding of a vector to a few levels of its own norm."""

from collections.abc import Callable

import numpy as np

from kernelmesh.arrays import Floats, Integers

_TINY = 1e-150


def quantize(
    vectors: Floats,
    levels: int,
    draws: Floats,
    round_step: Callable[[float], float] | None = None,
) -> tuple[Floats, Integers]:
    """Round each row of (blocks, size) so that `steps[:, None] * codes` is unbiased.

    A row's step is its norm over `levels`, so codes lie within ±levels. `round_step` raises a step
    to one that can be sent. It comes first, as scaling by any but the receiver's step is biased.
    `draws` are uniform from 0 to 1, one for each entry.
    """
    if levels < 1:
        raise ValueError(f"levels must be at least 1, got {levels}")
    steps = np.sqrt(np.vecdot(vectors, vectors)) / levels
    if round_step:
        steps = np.array([round_step(step) for step in steps.tolist()], float)
    # A row whose step is zero is all zeros.
    scaled = vectors / np.maximum(steps, _TINY)[:, None]
    scaled += draws.reshape(vectors.shape)
    return steps, np.floor(scaled, out=scaled).astype(np.int64)


def variance_factor(size: int, levels: int) -> float:
    """The q for which E|Q(g) - g|² ≤ q |g|²."""
    return min(size / levels**2, size**0.5 / levels)
