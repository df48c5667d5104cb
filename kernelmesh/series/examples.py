"""Turns a node's readings into what its learners need: origins to forecast from, and examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.features import Horizons, Origins
from kernelmesh.series.history import History, Placement, Window
from kernelmesh.series.sites import SiteTable
from kernelmesh.series.steps import count_steps

# Leaves room to subtract and to average.
_LARGEST_READING = 1e300
# This share of the examples see only their last few days, as a new site would. The model would
# otherwise rely on weekly profiles, and on choosing among many days, which a new site cannot do.
_SHORTENED_SHARE = 0.1
_SHORTENED_DAYS = 2, 9
_SHORTEST_DAY_STEPS = 24
# The fractions of their multiples spread evenly, and keep time with no number of sites or steps.
_IRRATIONALS = np.array([[(1 + 5**0.5) / 2], [2**0.5]])


class Examples(NamedTuple):
    """For one target and horizon: earlier origins, and what followed."""

    features: Floats
    labels: Floats  # NaN where there is nothing to learn
    spreads: Floats
    floors: Floats  # in the labels' units
    # Half are learned upside down, so that the model has no constant. Over a few days a constant
    # would only carry on a chance rise or fall.
    signs: Floats
    is_whole: NDArray[np.bool_]  # whether the origin saw all of its site's history


class Moments(NamedTuple):
    """Where some readings left their sites."""

    origins: list[Origins]  # for each target
    steps: list[int]  # as `Placement` numbers them
    values: Floats  # (rows, targets): the means of those steps so far


class Histories:
    """Results come by target, and within a target by horizon."""

    def __init__(self, schema: Schema) -> None:
        self._step_s = schema.step_s
        steps = count_steps(schema.horizons, schema.step_s)
        self.horizons = steps * len(schema.targets)
        self._together = Horizons(steps, schema.step_s)
        self._apart = {each: Horizons([each], schema.step_s) for each in steps}
        # Places among the label and then the inputs, with the targets first.
        names = [schema.target, *schema.names]
        self._columns = [names.index(name) for name in (*schema.targets, *schema.predictors)]
        deep = max(ahead + each.target_reach for ahead, each in self._apart.items()) + 1
        shallow = max(steps) + self._together.input_reach + 1
        self._shapes = (len(schema.targets), deep), (len(schema.predictors), shallow)
        self.sites = SiteTable(lambda: History.empty(*self._shapes))

    def add(self, batch: Batch) -> tuple[Moments, dict[int, Window]]:
        """Also returns, by row, the window that ends at a step that it completed."""
        placed = [
            self.sites.touch(site).add(time_s, reading, self._step_s)
            for site, time_s, reading in self._readings(batch)
        ]
        completed = {row: each.completed for row, each in enumerate(placed) if each.completed}
        return self._moments(placed), completed

    def peek(self, batch: Batch) -> Moments:
        """As if each row were its site's next reading. It changes nothing."""
        readings = self._readings(batch)
        return self._moments(
            [
                self.sites.peek(site).copy().add(time_s, reading, self._step_s)
                for site, time_s, reading in readings
            ]
        )

    def examples(self, completed: Sequence[Window], earlier: int) -> list[Examples]:
        """Each window's newest step labels the origin a horizon before. `earlier` came first."""
        targets, inputs = self._stack(completed)
        draws, coins = (earlier + np.arange(len(completed))) * _IRRATIONALS % 1
        days = np.interp(draws, (0, _SHORTENED_SHARE), _SHORTENED_DAYS, right=np.inf)[:, None]
        signs = np.where(coins < 0.5, 1.0, -1.0)
        day, found = max(self._together.day, _SHORTEST_DAY_STEPS), []
        for target in targets.swapaxes(0, 1):
            for ahead, horizon in self._apart.items():
                window, seen = target[:, ahead:], (days + ahead // day) * day
                origins = horizon.origins(window, inputs[..., ahead:], seen)
                # A forecast from a gap is a forecast over a longer horizon.
                outcomes = np.where(np.isnan(window[:, :1]), np.nan, target[:, :1])
                labels, floors = origins.labels(outcomes), origins.labels(origins.floor)
                columns = (
                    each[:, 0] for each in (origins.features, labels, origins.spread, floors)
                )
                found.append(Examples._make([*columns, signs, np.isinf(days[:, 0])]))
        return found

    def _readings(self, batch: Batch) -> list[tuple[str, float, list[float]]]:
        table = np.concatenate([batch.labels[:, None], batch.inputs], axis=1)
        times = [np.nan] * len(batch) if batch.times is None else batch.times.tolist()
        readings = table.take(self._columns, axis=1).clip(-_LARGEST_READING, _LARGEST_READING)
        return list(zip(batch.row_sites(), times, readings.tolist(), strict=True))

    def _moments(self, placed: Sequence[Placement]) -> Moments:
        targets, inputs = self._stack([each.origin for each in placed])
        origins = [self._together.origins(target, inputs) for target in targets.swapaxes(0, 1)]
        return Moments(origins, [each.step for each in placed], targets[..., 0])

    def _stack(self, windows: Sequence[Window]) -> tuple[Floats, Floats]:
        """The targets' windows and the other columns', each as (rows, columns, steps)."""
        targets, inputs = (
            np.array([each[part] for each in windows]).reshape(len(windows), *shape)
            for part, shape in enumerate(self._shapes)
        )
        return targets, inputs
