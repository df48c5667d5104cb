"""Whether intervals and probabilities mean what they say."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.sim.result import Result

_BINS = 10


def reliability(result: Result) -> float:
    """The intervals' coverage, or for classes the calibration error. NaN if there is neither."""
    scored = slice(result.stream.model_rows, None)
    labels = result.stream.batch.labels[scored]
    if result.probabilities is not None:
        return calibration_error(result.probabilities[scored], labels)
    return np.nan if result.interval is None else coverage(result.interval[scored], labels)


def coverage(intervals: Floats, labels: Floats) -> float:
    return float(np.mean((intervals[:, 0] <= labels) & (labels <= intervals[:, 1])))


def calibration_error(probabilities: Floats, labels: Floats) -> float:
    """The mean gap between the likeliest class's probability and how often it is right."""
    claimed = probabilities.max(axis=1)
    gaps = claimed - (probabilities.argmax(axis=1) == labels)
    return float(np.abs(np.bincount((claimed * _BINS).astype(int), gaps)).sum() / len(labels))
