"""How each input was spread in the model file's sample, so that typical rows can be drawn."""

from statistics import NormalDist

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.limits import MAX_EXPLAINED_INPUTS
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Scaler

_ARRAY = "input_quantiles"
TARGET_RANGE = "target_range"
_SHARES = (np.arange(32) + 0.5) / 32
_NORMAL = np.array([NormalDist().inv_cdf(share) for share in _SHARES])


def fit_quantiles(inputs: Floats) -> Arrays:
    if inputs.shape[1] > MAX_EXPLAINED_INPUTS:
        return {}
    quantiles = np.zeros((len(_SHARES), inputs.shape[1]))
    for at, column in enumerate(inputs.T):
        if len(known := column[~np.isnan(column)]):
            quantiles[:, at] = np.quantile(known, _SHARES, method="nearest")
    return {_ARRAY: quantiles}


def quantiles_of(model: Model) -> Floats:
    """(quantiles, inputs), evenly spaced."""
    shape = len(_SHARES), len(model.schema.inputs)
    if (stored := model.arrays.get(_ARRAY)) is not None and stored.shape == shape:
        return stored.astype(float)
    # A model file from 0.1.0 has only scales: take numbers for normal, and categories for even.
    scaler = Scaler.from_arrays(model.schema, model.arrays)
    quantiles = np.floor(np.outer(_SHARES, [len(each.categories) for each in model.schema.inputs]))
    for at, centre, gain in zip(scaler.numbers, scaler.centres, scaler.gains, strict=False):
        quantiles[:, at] = centre + (_NORMAL / gain if gain else 0.0)
    return quantiles


def label_quantiles_of(model: Model) -> Floats:
    """A guess: classes are even, and a number is normal within the sample's range."""
    if model.schema.classes:
        return np.arange(len(model.schema.classes), dtype=float)
    return np.interp(_NORMAL, _NORMAL[[0, -1]], model.arrays[TARGET_RANGE])
