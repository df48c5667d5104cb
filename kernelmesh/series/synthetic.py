"""Made-up series, from which a forecasting fleet's model file takes its features' scales.

The features have no units, so they are spread much alike on any series. A real sample would have to
be weeks long to show them.
"""

from __future__ import annotations  # or every node would load numpy.random

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch
from kernelmesh.series.features import Horizon

_SERIES, _ORIGINS_EACH = 40, 25


def synthetic_examples(horizon: Horizon, inputs: int, rng: np.random.Generator) -> Batch:
    """Features and labels of series with daily and weekly cycles, slow drift and noise."""
    batches = []
    week = round(7 * horizon.day)
    length = horizon.target_reach + horizon.steps + week
    for _ in range(_SERIES):
        starts = rng.integers(horizon.steps, horizon.steps + week, (_ORIGINS_EACH, 1))
        target = _series(length, horizon.day, rng)
        others = np.reshape(
            [_series(length, horizon.day, rng) for _ in range(inputs)], (-1, length)
        )
        window = target[starts + np.arange(horizon.target_reach)]
        window[:5, 3 * round(horizon.day) + 16 :] = np.nan  # as at a site that is new
        origins = horizon.origins(
            window, others[:, starts + np.arange(horizon.input_reach)].swapaxes(0, 1)
        )
        outcomes = target[starts[:, 0] - horizon.steps]
        batches.append(Batch(origins.features, horizon.labels(origins, outcomes)))
    examples = Batch.join(batches)
    return examples[rng.permutation(len(examples))]


def _series(length: int, day: float, rng: np.random.Generator) -> Floats:
    days = np.arange(length) / day
    daily = np.sin(2 * np.pi * (days + rng.random())).clip(rng.uniform(-1, 0))
    is_workday = (days + 7 * rng.random()) % 7 < 5
    cycle = daily * (1 - rng.random() * ~is_workday)
    memory = np.exp(-np.arange(length) / (day * 10 ** rng.uniform(-1, 0.5)))
    drift = np.fft.irfft(np.fft.rfft(rng.standard_t(4, length)) * np.fft.rfft(memory), length)
    noise = rng.standard_t(4, length) * 10 ** rng.uniform(-1.5, -0.3)
    return rng.uniform(0, 8) * cycle + drift / drift.std() + noise
