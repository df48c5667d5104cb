"""Statistics along the last axis of arrays in which NaN marks a gap.

numpy's own, such as `nanmean`, take several times as long. Where nothing is known these give NaN,
so call them under `np.errstate`.
"""

import numpy as np

from kernelmesh.arrays import Floats, Reals

_LOWEST = {np.dtype(kind).itemsize: np.finfo(kind).min for kind in (np.float32, np.float64)}


def mean(values: Reals) -> Reals:
    filled, is_known = _without_gaps(values)
    return np.vecdot(filled, is_known) / np.vecdot(is_known, is_known)


def weighted_means(weights: Reals, values: Reals) -> Reals:
    """`weights @ values`, over the weight of the values that are known."""
    filled, is_known = _without_gaps(values)
    return (weights @ (filled * is_known)) / (weights @ is_known)


def _without_gaps(values: Reals) -> tuple[Reals, Reals]:
    """The values with something finite for NaN, and 1 for each that is known."""
    return np.fmax(values, _LOWEST[values.itemsize]), (values == values).astype(values.dtype)


def quantiles(values: Reals, shares: Floats) -> Reals:
    """(rows, shares), of (rows, values)."""
    counts = np.add.reduce(values == values, axis=1, keepdims=True)
    places = np.rint(shares * (counts - 1)).astype(int)
    # NaN would sort last too, but several times as slowly.
    ordered = np.fmin(values, np.inf)
    ordered.sort()
    return ordered[np.arange(len(values))[:, None], places]


def first_known(values: Floats) -> Floats:
    """(rows, 1), of (rows, values)."""
    if not np.count_nonzero(np.isnan(values[:, 0])):
        return values[:, :1]
    return np.take_along_axis(values, np.isnan(values).argmin(axis=1, keepdims=True), axis=1)
