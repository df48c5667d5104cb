"""Each site leans on simple forecasts, as far as they have lately beaten the model there.

The model suits the fleet's usual series. It may not suit a site unlike the rest, or one whose past
has just stopped being a guide, as after a step in its level.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.series.sites import SiteTable

# The candidates are the model's forecast, and then those of `Origins.simple`.
_PRIORS = np.array([1.0, 0.2, 0.2, 0.2])
# Added to their sums of errors, so that the model stands until there is evidence.
_HANDICAPS = np.array([1.0, 2.0, 2.0, 2.0])
_SHARPNESS = 8  # a candidate with a tenth more error has half of the weight
_NEGLIGIBLE = 0.005  # of the largest weight, and taken off each
_MEMORY_STEPS = 72  # and two horizons, since errors within one horizon are much alike
_LARGEST_ERROR = 20.0  # in the site's scale, so that a spike is soon forgotten


@dataclass(slots=True)
class Record:
    # For each output, a ring of its horizon and one more. A row is a step and its candidates.
    made: Floats
    earlier: Floats  # (outputs, candidates) discounted sums of errors, before the newest step
    total: Floats  # the same with the newest, whose mean may still change
    step: int = 0


class Fallbacks:
    def __init__(self, horizons: Sequence[int]) -> None:
        """From each output's horizon in steps."""
        self._horizons = np.array(horizons)
        self._sizes = self._horizons + 1
        self._starts = self._sizes.cumsum() - self._sizes
        self._kept = 1 - 1 / (_MEMORY_STEPS + 2 * self._horizons[:, None])
        ring, sums = (self._sizes.sum(), 1 + len(_PRIORS)), np.zeros((len(horizons), len(_PRIORS)))
        self.sites = SiteTable(lambda: Record(np.full(ring, np.nan), sums, sums))

    def mix(
        self,
        sites: Sequence[str],
        steps: Sequence[int],
        values: Floats,
        scales: Floats,
        candidates: Floats,
        keeps: bool,
    ) -> Floats:
        """(rows, outputs) forecasts, from candidates on a last axis. It `keeps` them, or not.

        A row's step has these `values` so far. A step of 0, for a late row, is not judged.
        """
        records = list(map(self.sites.touch if keeps else self.sites.peek, sites))
        numbers = np.array(steps, int)[:, None] + 0 * self._horizons
        due = numbers - self._horizons
        reads, writes = self._starts + np.array([due, numbers]) % self._sizes
        entries = np.concatenate([numbers[..., None], candidates], axis=-1)
        made = np.empty_like(entries)
        for row, record in enumerate(records):
            made[row] = record.made.take(reads[row], axis=0)
            if keeps and steps[row]:
                record.made[writes[row]] = entries[row]
        with np.errstate(all="ignore"):
            errors = np.abs(made[..., 1:] - values[..., None]) / scales[..., None]
        is_known = (made[..., :1] == due[..., None]) & (errors == errors)
        totals = np.where(is_known, np.minimum(errors, _LARGEST_ERROR), 0.0)
        for record, step, total in zip(records, steps, totals, strict=True):
            earlier = record.earlier if step == record.step else self._kept * record.total
            total += earlier
            if keeps and step:
                record.earlier, record.total, record.step = earlier, total.copy(), step
        weights = _PRIORS / (totals + _HANDICAPS) ** _SHARPNESS
        weights = np.maximum(weights - _NEGLIGIBLE * weights.max(axis=-1, keepdims=True), 0.0)
        weights /= np.add.reduce(weights, axis=-1, keepdims=True)
        # Differences leave a forecast exact where the candidates agree.
        return candidates[..., 0] + np.vecdot(weights, candidates - candidates[..., :1])
