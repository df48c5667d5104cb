"""The yardstick that a fleet competes with: LightGBM on a server that is sent every raw row."""

from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Kind, Schema
from kernelmesh.series.steps import DAY_S
from kernelmesh.sim.stream import Stream

Predictor = Callable[[Floats], Floats]
_YEAR_S = 365.25 * DAY_S


def has_lightgbm() -> bool:
    return find_spec("lightgbm") is not None


def fit_lightgbm(schema: Schema, batch: Batch) -> Predictor:
    """At its defaults. A time is given as the time of day and of the year."""
    lightgbm, classes = import_module("lightgbm"), len(schema.classes)
    is_time = np.array([each.kind == Kind.TIME for each in schema.inputs])

    def columns(inputs: Floats) -> Floats:
        times = inputs[:, is_time]
        return np.column_stack([inputs[:, ~is_time], times % DAY_S, times % _YEAR_S])

    task: dict[str, object] = {"objective": "binary" if classes else "regression"}
    if classes > 2:
        task = {"objective": "multiclass", "num_class": classes}
    rows = lightgbm.Dataset(columns(batch.inputs), batch.labels)
    trees = lightgbm.train({**task, "verbose": -1, "num_threads": 1}, rows)

    def predict(inputs: Floats) -> Floats:
        values = trees.predict(columns(inputs), num_threads=1)
        return values.argmax(axis=1) if classes > 2 else values.round() if classes else values

    return predict


def refit_as_it_goes(
    stream: Stream, blocks: Iterable[Integers], fit: Callable[[Schema, Batch], Predictor]
) -> Floats:
    """Predict each block of rows from the labels before its first row. Other rows get NaN."""
    values, fitted = np.full(len(stream.batch), np.nan), 0
    labelled = np.flatnonzero(~np.isnan(stream.visible.labels))
    for rows in filter(len, blocks):
        known = labelled[labelled < rows[0]]
        if len(known) > fitted:
            predict, fitted = fit(stream.schema, stream.batch[known]), len(known)
        if fitted:
            values[rows] = predict(stream.batch.inputs[rows])
    return values
