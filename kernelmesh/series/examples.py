"""Turns a node's readings into what its learners need: origins to forecast from, and examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.features import Horizon, Origins
from kernelmesh.series.history import History
from kernelmesh.series.sites import SiteTable
from kernelmesh.series.steps import count_steps

# Leaves room to subtract and to average.
_LARGEST_READING = 1e300


class Lesson(NamedTuple):
    """What some readings bring for one target and horizon."""

    origins: Origins  # one for each reading
    features: Floats  # of the earlier origins whose horizon has now passed
    labels: Floats
    rows: Integers  # the reading that completed each of those, in order


class Histories:
    """Gives one Lesson for each target and horizon, with all of a target's horizons together."""

    def __init__(self, schema: Schema) -> None:
        self._step_s = schema.step_s
        steps = count_steps(schema.horizons, schema.step_s)
        self._horizons = [Horizon(each, schema.step_s) for each in steps]
        self._targets = len(schema.targets)
        # Places among the label and then the inputs, with the targets first.
        names = [schema.target, *schema.names]
        self._columns = [names.index(name) for name in (*schema.targets, *schema.predictors)]
        self._deep = max(each.steps + each.target_reach for each in self._horizons) + 1
        self._shallow = max(each.steps + each.input_reach for each in self._horizons) + 1
        depths = [self._deep] * self._targets + [self._shallow] * len(schema.predictors)
        self.sites = SiteTable(lambda: History.empty(depths))

    def add(self, batch: Batch) -> list[Lesson]:
        served, completed, rows = [], [], []
        for row, (site, time_s, reading) in enumerate(self._readings(batch)):
            history = self.sites.touch(site)
            age, completed_age = history.add(time_s, reading, self._step_s)
            served.append(history.windows(age, reading))
            if completed_age is not None:
                completed.append(history.windows(completed_age))
                rows.append(row)
        return self._lessons(served, completed, np.array(rows, np.int64))

    def peek(self, batch: Batch) -> list[Lesson]:
        """As if each row were its site's next reading. It changes nothing, and has no examples."""
        served = []
        for site, time_s, reading in self._readings(batch):
            history = self.sites.peek(site).copy()
            served.append(history.windows(history.add(time_s, reading, self._step_s).age, reading))
        return self._lessons(served, [], np.empty(0, np.int64))

    def _readings(self, batch: Batch) -> list[tuple[str, float, list[float]]]:
        table = np.column_stack([batch.labels, batch.inputs])[:, self._columns]
        times = [np.nan] * len(batch) if batch.times is None else batch.times.tolist()
        readings = table.clip(-_LARGEST_READING, _LARGEST_READING).tolist()
        return list(zip(batch.row_sites(), times, readings, strict=True))

    def _lessons(
        self, served: Sequence[list[Floats]], completed: Sequence[list[Floats]], rows: Integers
    ) -> list[Lesson]:
        (targets, inputs), (later_targets, later_inputs) = map(self._stack, (served, completed))
        lessons, count = [], len(served)
        for target in range(self._targets):
            now, later = targets[:, target], later_targets[:, target]
            for horizon in self._horizons:
                # Both kinds of origin share one call, which is most of the cost of one reading.
                window = _origins(now, later, horizon.steps, horizon.target_reach)
                others = _origins(inputs, later_inputs, horizon.steps, horizon.input_reach)
                origins = horizon.origins(window, others)
                earlier = origins[count:]
                labels = horizon.labels(earlier, later[:, 0])
                kept = ~np.isnan(labels + window[count:, 0])
                lessons.append(
                    Lesson(origins[:count], earlier.features[kept], labels[kept], rows[kept])
                )
        return lessons

    def _stack(self, windows: Sequence[list[Floats]]) -> tuple[Floats, Floats]:
        """The targets' windows and the other columns', each as (rows, columns, steps)."""
        rows, first = len(windows), self._targets
        targets, inputs = (
            np.array([each[part] for each in windows]) for part in np.s_[:first, first:]
        )
        return (
            targets.reshape(rows, first, self._deep),
            inputs.reshape(rows, len(self._columns) - first, self._shallow),
        )


def _origins(now: Floats, later: Floats, steps: int, reach: int) -> Floats:
    """The windows that end now, and then those that ended a horizon before the later ones."""
    return np.concatenate([now[..., :reach], later[..., steps : steps + reach]])
