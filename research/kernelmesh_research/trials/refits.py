"""Model files that suit the stream badly, so that the fleet must find better features itself."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch
from kernelmesh_research.trials.fleet import SimulatedFleet
from kernelmesh_research.trials.trial import Check, Setting, Trial, error, relabel

_NODES = 4


def _late_error_and_refits(setting: Setting, sample: Batch, batch: Batch) -> tuple[float, int]:
    fleet, late = setting.fleet(sample, _NODES), slice(len(batch) // 2, None)
    assert isinstance(fleet, SimulatedFleet)
    served = fleet.deal(batch, _NODES)
    return error(served[late], batch[late]), fleet.network.nodes[0].generation


def a_poor_sample(setting: Setting, rows: int, factor: float) -> Iterator[Check]:
    sample, batch = setting.field(500), setting.field(8000)
    poor = Batch(factor * sample.inputs[:rows], factor * sample.labels[:rows])
    good_error, needless = _late_error_and_refits(setting, sample, batch)
    poor_error, refits = _late_error_and_refits(setting, poor, batch)
    yield Check("error, over that from a good sample", poor_error / good_error, 0, 1.1)
    yield Check("refits", refits, 1, 2)
    yield Check("refits from a good sample", needless, 0, 0)


def a_sample_in_other_units(setting: Setting) -> Iterator[Check]:
    """Every reading is thousands of deviations away, so the nodes' first fits all disagree."""

    def rows(count: int) -> Batch:
        scores = setting.rng.normal(size=(count, 14)) + 2 * setting.rng.normal(size=(count, 1))
        labels = scores[:, 0] - scores[:, 1] + setting.rng.normal(size=count) > 0
        return Batch(4000 + 30 * scores, labels.astype(float))

    unseen, batch = rows(500), rows(3000)
    fleet = setting.fleet(Batch(0.01 * unseen.inputs, unseen.labels), 10, classes=2)
    for turn, start in enumerate(range(0, len(batch), 4)):
        fleet.learn(turn % 10, batch[start : start + 4])
    yield Check("share of wrong answers", error(fleet.predict(0, unseen), unseen), 0, 0.3)


def slow_inputs(setting: Setting) -> Iterator[Check]:
    """A node's first rows show a sliver of each input's range, and yet the sample was right."""
    turns = np.arange(12_000)[:, None] / [1440, 2300, 5100] + setting.rng.uniform(size=3)
    a, b, c = inputs = 1.4 * np.sin(2 * np.pi * turns.T)
    stream = Batch(inputs.T.copy(), np.sin(2 * a) + b * c + setting.rng.normal(0, 0.1, len(a)))
    sample, batch = stream[np.arange(0, 10_000, 20)], stream[10_000:]
    yield Check("refits", _late_error_and_refits(setting, sample, batch)[1], 0, 0)
    too_wide = Batch(100 * sample.inputs, 100 * sample.labels)
    refits = _late_error_and_refits(setting, too_wide, batch)[1]
    yield Check("refits from ranges 100 times too wide", refits, 1, 3)


def fast_readings(setting: Setting) -> Iterator[Check]:
    """Read every second, a node's first rows differ by little but the sensors' noise."""

    def rows_at(seconds: Floats) -> Batch:
        a, b, c = inputs = 1.4 * np.sin(2 * np.pi * seconds / [[86_400], [138_000], [306_000]])
        noise = setting.rng.normal(0, [0.05, 0.05, 0.05, 0.1], (len(seconds), 4))
        return Batch(inputs.T + noise[:, :3], np.sin(2 * a) + b * c + noise[:, 3])

    sample, batch = rows_at(np.linspace(0, 600_000, 500)), rows_at(600_000 + np.arange(2000.0))
    yield Check("refits", _late_error_and_refits(setting, sample, batch)[1], 0, 0)


def few_inputs_matter(setting: Setting) -> Iterator[Check]:
    """Three of twenty do, and the sample has too few labels to show which."""
    field = setting.field(4500)
    inputs = np.hstack([field.inputs, setting.rng.normal(size=(len(field), 17))])
    sample, batch = Batch(inputs, field.labels)[:500], Batch(inputs, field.labels)[500:]
    sample = relabel(sample, np.where(np.arange(500) < 100, sample.labels, np.nan))
    late_error, refits = _late_error_and_refits(setting, sample, batch)
    yield Check("error", late_error, 0, 0.29)
    yield Check("refits", refits, 1, 2)


def one_site_changes_its_units(setting: Setting) -> Iterator[Check]:
    """Its inputs read a hundred times too high, and it has more rows than any other."""
    fleet, odd = setting.fleet(setting.field(500), 3), setting.field(2000)
    assert isinstance(fleet, SimulatedFleet)
    batches = Batch(100 * odd.inputs, odd.labels), setting.field(1000), setting.field(1000)
    fleet.stream(dict(enumerate(batches)))
    yield Check("refits", fleet.network.nodes[0].generation, 0, 0)


TRIALS: dict[str, Trial] = {
    "ranges 100 times too wide": partial(a_poor_sample, rows=500, factor=100),
    "ranges 100 times too narrow": partial(a_poor_sample, rows=500, factor=0.01),
    "a sample of eight rows": partial(a_poor_sample, rows=8, factor=1),
    "a sample in other units": a_sample_in_other_units,
    "inputs that vary slowly": slow_inputs,
    "readings every second": fast_readings,
    "few inputs matter": few_inputs_matter,
    "one site changes its units": one_site_changes_its_units,
}
