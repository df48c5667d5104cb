"""Made-up series, from which a forecasting fleet's model file takes its features' scales.

The features have no units, so they are spread much alike on any series. A real sample would have to
be weeks long to show them.
"""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.draws import Draws
from kernelmesh.schema.batch import Batch
from kernelmesh.series.features import Horizon

_SERIES, _ORIGINS_EACH = 40, 25


def synthetic_examples(horizon: Horizon, inputs: int, rng: Draws) -> Batch:
    """Features and labels of series with daily and weekly cycles, slow drift and noise."""
    batches = []
    week = round(7 * horizon.day)
    length = horizon.target_reach + horizon.steps + week
    for _ in range(_SERIES):
        starts = horizon.steps + (week * rng.uniform(_ORIGINS_EACH, 1)).astype(int)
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


def _series(length: int, day: float, rng: Draws) -> Floats:
    days = np.arange(length) / day
    daily = np.sin(2 * np.pi * (days + rng.between(0, 1))).clip(rng.between(-1, 0))
    is_workday = (days + 7 * rng.between(0, 1)) % 7 < 5
    cycle = daily * (1 - rng.between(0, 1) * ~is_workday)
    memory = np.exp(-np.arange(length) / (day * 10 ** rng.between(-1, 0.5)))
    drift = np.fft.irfft(np.fft.rfft(rng.student(4, length)) * np.fft.rfft(memory), length)
    noise = rng.student(4, length) * 10 ** rng.between(-1.5, -0.3)
    return rng.between(0, 8) * cycle + drift / drift.std() + noise
