"""How each input was spread in the model file's sample, so that typical rows can be drawn."""

from statistics import NormalDist

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.limits import MAX_EXPLAINED_INPUTS
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Scaler

_ARRAY = "input_quantiles"
_SHARES = (np.arange(32) + 0.5) / 32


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
    normal = np.array([NormalDist().inv_cdf(share) for share in _SHARES])
    for at, centre, gain in zip(scaler.numbers, scaler.centres, scaler.gains, strict=False):
        quantiles[:, at] = centre + (normal / gain if gain else 0.0)
    return quantiles
