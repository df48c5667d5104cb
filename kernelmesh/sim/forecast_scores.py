"""How good a stream's forecasts were, judged by the readings that followed."""

from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Estimate
from kernelmesh.member.streams import split_targets
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.steps import DAY_S, count_steps, site_numbers


class ForecastScore(NamedTuple):
    """Of the forecasts made in the stream's second half. None where none could be checked."""

    absolute_error: float | None
    # Each site's error over that of repeating the latest day's value, averaged over the sites.
    relative_error: float | None
    coverage: float | None  # the share of outcomes inside their 90% interval


class Series:
    """A stream's readings by site and step. Each step's value is the mean of its readings."""

    def __init__(self, batch: Batch, step_s: float) -> None:
        assert batch.times is not None
        self.sites, self._step_s = site_numbers(batch), step_s
        firsts = batch.times[np.unique(self.sites, return_index=True)[1]]
        steps = np.rint((batch.times - firsts[self.sites]) / step_s)
        self._keys = self.sites + 1j * steps  # complex numbers sort as pairs do
        known = ~np.isnan(batch.labels)
        self._steps, places = np.unique(self._keys[known], return_inverse=True)
        self._values = np.bincount(places, batch.labels[known]) / np.bincount(places)

    def ahead(self, steps: int) -> Floats:
        """For each row, its site's value that many steps later, or NaN."""
        wanted = self._keys + 1j * steps
        places = np.searchsorted(self._steps, wanted).clip(max=len(self._steps) - 1)
        return np.where(self._steps[places] == wanted, self._values[places], np.nan)

    def score(self, steps: int, forecasts: Floats, interval: Floats | None = None) -> ForecastScore:
        day = max(1, round(DAY_S / self._step_s))
        outcomes, yesterday = self.ahead(steps), self.ahead(steps % -day)
        errors, naive_errors = np.abs(forecasts - outcomes), np.abs(yesterday - outcomes)
        scored = np.flatnonzero(~np.isnan(errors) & (np.arange(len(errors)) >= len(errors) // 2))
        if not len(scored):
            return ForecastScore(None, None, None)
        coverage = None
        if interval is not None:
            lower, upper = interval[scored].T
            coverage = float(np.mean((lower <= outcomes[scored]) & (outcomes[scored] <= upper)))
        compared = scored[~np.isnan(naive_errors[scored])]
        relative = _mean_ratio(self.sites[compared], errors[compared], naive_errors[compared])
        return ForecastScore(float(errors[scored].mean()), relative, coverage)


def score_forecasts(schema: Schema, batch: Batch, served: Estimate) -> dict[str, ForecastScore]:
    """By the name of each output."""
    steps, scores = count_steps(schema.horizons, schema.step_s), list[ForecastScore]()
    for part in split_targets(schema, batch):
        series = Series(part, schema.step_s)
        for each in steps:
            interval = None if served.interval is None else served.interval[:, len(scores)]
            scores.append(series.score(each, served.values[:, len(scores)], interval))
    return dict(zip(schema.outputs, scores, strict=True))


def _mean_ratio(sites: Integers, errors: Floats, naive_errors: Floats) -> float | None:
    ours, naive = np.bincount(sites, errors), np.bincount(sites, naive_errors)
    return float(np.mean(ours[naive > 0] / naive[naive > 0])) if naive.any() else None
