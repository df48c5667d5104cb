"""Error and bits on synthetic streams. The bounds lie a few percent above what seed 0 gives."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelmesh.learners.consensus import METHOD
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import deal
from kernelmesh_research.trials.trial import Check, Setting, Trial, relabel, schema_of

_NODES = 20
# The names of the checks, and their keys in a run's summary.
_FIGURES = {
    "error": "error",
    "the shared model's second-half error": "network_error_second_half",
    "bits a sample": "payload_bits_per_sample",
}


def _steady(setting: Setting) -> Batch:
    return setting.field(5000)


def _wide(setting: Setting) -> Batch:
    """Forty inputs that ten factors drive, with heavy-tailed noise on the target."""
    rng = setting.rng
    factors = rng.normal(size=(4000, 10))
    inputs = factors @ rng.normal(size=(10, 40)) + rng.normal(size=(4000, 40))
    target = np.tanh(factors[:, :5]).sum(axis=1) + factors[:, 5] * factors[:, 6] / 2
    return Batch(inputs, target + 0.3 * rng.standard_t(4, 4000))


def _two_classes(setting: Setting) -> Batch:
    batch = setting.field(5000)
    return relabel(batch, np.heaviside(batch.labels - 20, 0))


def _ten_classes(setting: Setting) -> Batch:
    labels, centres = setting.rng.integers(10, size=3000), setting.rng.normal(size=(10, 8))
    return Batch(centres[labels] + setting.rng.normal(size=(3000, 8)), labels.astype(float))


def _drifting(setting: Setting) -> Batch:
    return setting.hourly_air(5000)


def _figures(
    draw: Callable[[Setting], Batch], classes: int, bounds: tuple[float, ...], setting: Setting
) -> Iterator[Check]:
    batch = draw(setting)
    stream = deal(schema_of(batch, classes), batch, _NODES)
    summary = simulate(stream, METHOD, {"seed": setting.seed, **setting.options}).summary()
    for (name, key), bound in zip(_FIGURES.items(), bounds, strict=True):
        yield Check(name, summary[key], 0, bound)


GATE: dict[str, Trial] = {
    "a steady stream": partial(_figures, _steady, 0, (0.118, 0.107, 11.6)),
    "a wide stream": partial(_figures, _wide, 0, (0.532, 0.538, 15.4)),
    "two classes": partial(_figures, _two_classes, 2, (0.089, 0.0825, 12.6)),
    "ten classes": partial(_figures, _ten_classes, 10, (0.372, 0.372, 55.6)),
    "a drifting stream": partial(_figures, _drifting, 0, (0.0399, 0.0306, 7.35)),
}
