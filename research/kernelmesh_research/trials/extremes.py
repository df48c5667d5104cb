"""Readings far from the sample, rare events, and targets that are far from normal."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kernelmesh.schema.batch import Batch
from kernelmesh_research.trials.trial import Check, Setting, Trial, coverage, error, relabel, warned


def far_along_a_line(setting: Setting) -> Iterator[Check]:
    points = setting.rng.uniform(0, 100, 2000)
    line, far = Batch(points[:, None], points), Batch(np.array([[300.0]]), np.array([300.0]))
    fleet = setting.fleet(line[:500], 2)
    fleet.stream({0: line})
    for node in (0, 1):
        estimate = fleet.predict(node, far)
        is_near = abs(estimate.values.item() - 300) < 30
        yield Check("within a tenth, or in the interval", is_near or coverage(estimate, far), 1)
        yield Check("warned", warned(estimate, "out_of_range", "a"), 1)


def a_winter_after_a_summer(
    setting: Setting, seasons: tuple[Batch, Batch] | None = None
) -> Iterator[Check]:
    """Only the summer is learned. Episodes are the winter's hours above 300."""
    summer, winter = seasons or (_smog(setting, 2000, 45, 0.45), _smog(setting, 2000, 110, 0.9))
    fleet, episodes = setting.fleet(summer[:500], 2), winter[np.flatnonzero(winter.labels > 300)]
    fleet.stream({0: summer})
    fleet.settle()
    for node in (0, 1):
        estimate = fleet.predict(node, episodes)
        yield Check(
            "share of the episodes' mean", estimate.values.mean() / episodes.labels.mean(), 0.8
        )
        yield Check("coverage", coverage(estimate, episodes), 0.7)


def _smog(setting: Setting, rows: int, usual: float, spread: float) -> Batch:
    level = usual * np.exp(spread * setting.wandering(rows, 20))
    sensors = level * np.exp(setting.rng.normal(0, [[0.15], [0.3]], (2, rows)))
    return Batch(np.column_stack([*sensors, setting.wandering(rows, 50)]), level)


def a_calm_sample(setting: Setting, hours: Batch | None = None) -> Iterator[Check]:
    """The model file is made from the twelve calmest hours."""
    hours = hours or _smog(setting, 4000, 60, 0.9)
    spreads = np.lib.stride_tricks.sliding_window_view(hours.labels, 12).std(axis=1)
    samples = hours[spreads.argmin() :][:12], hours[setting.rng.choice(len(hours), 500)]
    calm, fair = (setting.fleet(sample, 1).stream({0: hours})[0] for sample in samples)
    yield Check(
        "root error, over a fair sample's", (error(calm, hours) / error(fair, hours)) ** 0.5, 0, 1.5
    )


def a_rare_event(setting: Setting, nodes: int, sign: float) -> Iterator[Check]:
    """One row in a hundred is 50 deviations high, and a fourth input is then higher by `sign`."""

    def draw(rows: int, rate: float) -> Batch:
        usual, is_event = setting.field(rows), setting.rng.random(rows) < rate
        fourth = sign * is_event + (sign > 1) * setting.rng.normal(size=rows)
        return Batch(np.column_stack([usual.inputs, fourth]), usual.labels + 67 * is_event)

    fleet, events = setting.fleet(draw(500, 0.01), nodes), draw(300, 1)
    fleet.deal(draw(10_000, 0.01), nodes)
    share = fleet.predict(0, events).values.mean() / events.labels.mean()
    yield Check("share of the events' mean", share, 0.9, 1.1)


def a_skewed_target(setting: Setting, is_mostly_zero: bool) -> Iterator[Check]:
    batch, rng = setting.field(24_000), setting.rng
    if is_mostly_zero:
        labels = (rng.random(len(batch)) < 0.005) * rng.exponential(40, len(batch))
    else:
        labels = np.exp(batch.inputs[:, 0] / 2 + 1.4 * rng.normal(size=len(batch)))
    batch = relabel(batch, labels)
    fleet = setting.fleet(batch[:500], 4)
    fleet.deal(batch, 4)
    mean = fleet.predict(0, setting.field(2000)).values.mean()
    yield Check("share of the labels' mean", mean / labels.mean(), 0.85, 1.15)


def bounds(setting: Setting) -> Iterator[Check]:
    batch, unseen, cold = setting.field(2000), setting.field(1000), setting.field(200, (0, -4, 0))
    rain, summer = (
        relabel(batch, (batch.labels - 20.5).clip(0)),
        relabel(batch, 4 + batch.inputs[:, 1].clip(-3.5)),
    )
    fleet = setting.fleet(rain[:500], 3)
    served = fleet.deal(rain, 2)
    for estimate in served, fleet.predict(2, unseen):
        assert estimate.interval is not None
        yield Check("the lowest answer for rain", estimate.interval.min(), 0)
    fleet = setting.fleet(summer[:500], 2)
    fleet.stream({0: summer})
    yield Check(
        "the lowest answer after a summer", fleet.predict(1, cold).values.min(), highest=-0.1
    )
    fleet = setting.fleet(batch[:500], 1, lowest=19, highest=21)
    interval = fleet.stream({0: batch})[0].interval
    assert interval is not None
    yield Check("the furthest answer from 20, given bounds", np.abs(interval - 20).max(), 1, 1)


def a_rare_class(setting: Setting, nodes: int) -> Iterator[Check]:
    def draw(rows: int) -> Batch:
        inputs = setting.rng.normal(size=(rows, 3))
        return Batch(inputs, (inputs[:, :2].sum(axis=1) > 2.576 * 2**0.5).astype(float))

    fleet, unseen = setting.fleet(draw(500), nodes, classes=2), draw(30_000)
    fleet.deal(draw(50_000), nodes)
    found = fleet.predict(0, unseen).values
    yield Check("recall", found[unseen.labels == 1].mean(), 0.7)
    yield Check("precision", unseen.labels.dot(found) / max(found.sum(), 1), 0.7)


TRIALS: dict[str, Trial] = {
    "far along a line": far_along_a_line,
    "a winter after a summer": a_winter_after_a_summer,
    "a calm sample": a_calm_sample,
    "a rare event, by a flag": partial(a_rare_event, nodes=5, sign=1),
    "a rare event, by a reading": partial(a_rare_event, nodes=1, sign=8),
    "a target that is mostly zero": partial(a_skewed_target, is_mostly_zero=True),
    "a log-normal target": partial(a_skewed_target, is_mostly_zero=False),
    "bounds": bounds,
    "a rare class": partial(a_rare_class, nodes=5),
}
