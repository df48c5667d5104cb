"""Ridge regression refitted after every row of a block, at the cost of one factorisation."""

import numpy as np

from kernelmesh.arrays import Floats, Reals

# The cost per row grows with the square of this.
MOST_ROWS = 256


def foresee(rows: Reals, targets: Reals) -> Floats:
    """Score each of (rows, features) by the fit, with a ridge of 1, to the rows before it."""
    count, outputs = targets.shape
    # With the targets as extra rows, the factor also holds the surprise in each of them.
    system = np.zeros((count + outputs,) * 2)
    system[:count, :count] = rows.dot(rows.T)
    system[count:, :count] = targets.T
    # Their diagonal is never read, and need only be large enough for the factor to exist.
    system.flat[:: len(system) + 1] += np.repeat([1.0, 1e30], [count, outputs])
    factor = np.linalg.cholesky(system)
    # What is left says how the surprises of earlier rows move each row's score.
    np.fill_diagonal(factor, 0.0)
    scores: Floats = factor[:count, :count].dot(factor[count:, :count].T)
    return scores
