"""What one site's readings usually are.

Readings are in units of the model file's spreads. They are learned a block at a time.
"""

import math
from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.watch.checks import DEPARTURE, MEASURES, RESIDUAL, Checks
from kernelmesh.learners.watch.gaussian import LEAST_VARIANCE, Gaussian, Regression
from kernelmesh.learners.watch.tally import Block, Tally
from kernelmesh.model.scaling import Mask

# In the input's own deviations: the most that is a season, that is learned, and that is not wild.
_LARGEST_SEASON, _LEARNED_REACH, LARGEST_DEPARTURE = 3.0, 5.0, 8.0
_PEAK_DECAY = 0.99  # with each block
# The outliers' limit moves at this rate, and within these factors, until this share are outliers.
_STEERING_RATE, _TOLERANCES, _OUTLIER_SHARE = 0.06, (0.65, 2.0), 0.005
_MOST_OUTLIERS_COUNTED = 3  # in a block, since they come in bursts
# The recent level is a mean over this share of the input's life, up to a month.
_RECENT_SHARE = 0.3
# In readings. At this age variances are taken to be twice what they seem.
YOUTH = 300


@dataclass(slots=True)
class Normal:
    levels: Gaussian  # of all the readings learned
    changes: Gaussian  # from each to the next
    extremes: Floats  # (2, inputs)
    resting: Floats  # (inputs,): the share of readings at an extreme
    recent: Floats  # (inputs,): the mean of the last month or so, which follows the seasons
    # (2, inputs): a fading sum of the squares of blocks' mean residuals, and the sum's weight
    wander: Floats
    peaks: Floats  # (MEASURES, inputs): the most that each has been, fading
    ages: Floats  # (inputs,): in readings learned
    readings: int
    tolerance: float = 1.0  # scales the outliers' limit

    @classmethod
    def first(cls, rows: Floats, is_absent: Mask) -> "Normal":
        """From a multiple of four readings, with no gaps. It has no peaks yet."""
        levels, inputs, extremes = Gaussian.of(rows), rows.shape[1], _extremes(rows)
        quarters = Regression.of(levels).residuals(rows).reshape(4, -1, inputs).mean(axis=1)
        return cls(
            levels=levels,
            changes=Gaussian.of(rows[1:] - rows[:-1]),
            extremes=extremes,
            resting=_resting(rows, extremes),
            recent=levels.mean,
            wander=len(rows) * np.array([np.mean(quarters**2, axis=0), np.ones(inputs)]),
            peaks=np.zeros((MEASURES, inputs)),
            ages=np.where(is_absent, 1.0, len(rows)),
            readings=len(rows),
        )

    def summarise(self, tally: Tally, checks: Checks, is_cycle: bool) -> Block:
        """A wild value counts for little and sets no peak, unless it is part of a cycle."""
        tamed = rows = np.where(np.isnan(tally.rows), self.recent, tally.rows)
        peaks = tally.peaks
        if not is_cycle:
            deviations = self.deviations()
            reach = _LEARNED_REACH * deviations
            tamed = np.minimum(np.maximum(rows, self.recent - reach), self.recent + reach)
            peaks = np.minimum(peaks, checks.limits[..., 0])
            peaks[RESIDUAL:] *= tally.peaks[DEPARTURE] < LARGEST_DEPARTURE * deviations
        return Block(
            readings=tally.length,
            levels=Gaussian.of(tamed),
            changes=Gaussian.of(tamed[1:] - tamed[:-1]),
            extremes=_extremes(rows),
            resting=_resting(rows, self.extremes),
            residuals=checks.levels.residuals(tamed.mean(axis=0, keepdims=True))[0],
            peaks=peaks,
        )

    def learn(self, block: Block, is_sound: Mask, month: float) -> None:
        """The other inputs are taken to have followed the sound ones as usual."""
        if not is_sound.any():
            return
        size, unsound = block.readings, ~is_sound
        self.readings += size
        self.ages = self.ages + size * is_sound
        share = size / self.readings
        now = block.levels.imputed(unsound, Gaussian(self.recent, self.levels.covariance))
        self.levels = self.levels.mixed(now, share)
        self.changes = self.changes.mixed(block.changes.imputed(unsound, self.changes), share)
        memory = np.minimum(_RECENT_SHARE * self.ages, month)
        self.recent = now.mean + np.exp(-size / memory) * (self.recent - now.mean)

        wander = np.exp(-size / np.minimum(self.ages, month)) * self.wander
        wander[0] += size * block.residuals**2
        wander[1] += size
        np.copyto(self.wander, wander, where=is_sound)
        np.maximum(_PEAK_DECAY * self.peaks, block.peaks, out=self.peaks, where=is_sound)
        np.minimum(self.extremes[0], block.extremes[0], out=self.extremes[0], where=is_sound)
        np.maximum(self.extremes[1], block.extremes[1], out=self.extremes[1], where=is_sound)
        self.resting = self.resting + share * is_sound * (block.resting - self.resting)

    def steer_outliers(self, tally: Tally) -> None:
        counted = min(tally.outliers / tally.stride, _MOST_OUTLIERS_COUNTED)
        factor = math.exp(_STEERING_RATE * (counted - _OUTLIER_SHARE * len(tally.rows)))
        self.tolerance = min(max(self.tolerance * factor, _TOLERANCES[0]), _TOLERANCES[1])

    def take_as_season(self, block: Block, inputs: Mask) -> Mask:
        """Move these inputs' levels to the block's, if that is near. Returns those that moved."""
        is_moved = inputs & (np.abs(block.residuals) < _LARGEST_SEASON * self.deviations())
        self.recent = self.recent + is_moved * block.residuals
        return is_moved

    def deviations(self) -> Floats:
        """An input that mostly rests has its spread while active.

        One that has never moved has the model file's, which fades as it goes on not moving.
        """
        variances = self.levels.covariance.diagonal()
        active = np.minimum(2.001 - 2 * self.resting, 1)
        presumed = np.minimum(YOUTH / self.ages, 1)
        return np.where(variances > LEAST_VARIANCE, np.sqrt(variances / active), presumed)


def without_spikes(rows: Floats) -> Floats:
    """Also puts each input's median in its gaps."""
    ordered, counts = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
    ranks = np.rint([[0.05], [0.5], [0.95]] * (counts - 1)).astype(int)
    low, middle, high = np.take_along_axis(ordered, ranks, axis=0)
    reach = 3 * (high - low)
    return np.where(np.isnan(rows), middle, rows).clip(low - reach, high + reach)


def _extremes(rows: Floats) -> Floats:
    """The third lowest and highest, so that a glitch does not hide where an input rests."""
    return np.sort(rows, axis=0)[[2, -3]]


def _resting(rows: Floats, extremes: Floats) -> Floats:
    return ((rows == extremes[0]) | (rows == extremes[1])).sum(axis=0) / len(rows)
