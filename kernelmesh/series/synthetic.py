"""Made-up series, from which a forecasting fleet's model file takes its features' scales.

The features have no units, so they are spread much alike on any series. A real sample would have to
be weeks long to show them.
"""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.draws import Draws
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.features import Horizons
from kernelmesh.series.steps import count_steps

_SERIES, _ORIGINS_EACH = 40, 25


def synthetic_examples(schema: Schema, rng: Draws) -> list[Batch]:
    """For each horizon: examples from series with daily and weekly cycles, slow drift and noise."""
    steps = count_steps(schema.horizons, schema.step_s)
    horizons, features, labels = Horizons(steps, schema.step_s), list[Floats](), list[Floats]()
    week = round(7 * horizons.day)
    length = horizons.target_reach + max(steps) + week
    for _ in range(_SERIES):
        starts = max(steps) + (week * rng.uniform(_ORIGINS_EACH, 1)).astype(int)
        columns = range(1 + len(schema.predictors))
        table = np.array([_series(length, horizons.day, rng) for _ in columns])
        window = table[0, starts + np.arange(horizons.target_reach)]
        window[:5, 3 * round(horizons.day) + 16 :] = np.nan  # as at a site that is new
        inputs = table[1:, starts + np.arange(horizons.input_reach)].swapaxes(0, 1)
        origins = horizons.origins(window, inputs)
        # Each is also taken upside down, so that a model that has learned nothing sees no trend.
        # In single precision the two cancel exactly, on any processor.
        for found, part in (
            (features, origins.features),
            (labels, origins.labels(table[0, starts - steps])),
        ):
            found += [rounded := part.astype(np.float32).astype(float), -rounded]
    order = rng.permutation(2 * _SERIES * _ORIGINS_EACH)
    by_horizon = (np.concatenate(each)[order].swapaxes(0, 1) for each in (features, labels))
    return list(map(Batch, *by_horizon))


def _series(length: int, day: float, rng: Draws) -> Floats:
    days = np.arange(length) / day
    daily = np.sin(2 * np.pi * (days + rng.between(0, 1))).clip(rng.between(-1, 0))
    is_workday = (days + 7 * rng.between(0, 1)) % 7 < 5
    cycle = daily * (1 - rng.between(0, 1) * ~is_workday)
    memory = np.exp(-np.arange(length) / (day * 10 ** rng.between(-1, 0.5)))
    drift = np.fft.irfft(np.fft.rfft(rng.student(4, length)) * np.fft.rfft(memory), length)
    noise = rng.student(4, length) * 10 ** rng.between(-1.5, -0.3)
    return rng.between(0, 8) * cycle + drift / drift.std() + noise
