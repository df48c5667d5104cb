"""Running means that are updated a block of rows at a time."""

import math


def blend(rows: int, seen: float, window: float) -> float:
    """How far a running mean moves toward a block's. It is quicker while it has seen little."""
    return 1 - min(math.exp(-rows / window), (seen / (seen + rows)) ** 3)
