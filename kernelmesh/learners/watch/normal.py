"""What one site's readings usually are, and the limits that follow from it.

Readings are in units of the model file's spreads. They are learned a block at a time.
"""

import math
from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.watch.checks import (
    DEPARTURE,
    JUMP,
    LOWEST_START,
    MEASURES,
    OFFSET,
    RESIDUAL,
    SHIFT,
    STUCK,
    Checks,
    Trail,
)
from kernelmesh.learners.watch.clock import Place
from kernelmesh.learners.watch.gaussian import LEAST_VARIANCE, Gaussian, Regression
from kernelmesh.learners.watch.tally import Block, Tally
from kernelmesh.model.scaling import Mask

# In the input's own deviations. Real inputs often move by about one, and stay there for days.
_SHIFT_BANDS, _OFFSET_BANDS = np.array([[0.9], [1.3]]), np.array([[0.6], [1.4]])  # least and most
_LEAST_JUMP, _LARGEST_SEASON, _LARGEST_DEPARTURE = 1.5, 3.0, 8.0
_LEARNED_REACH = np.array([[-5.0], [5.0]])
# In deviations of the residual, and then of its *wander*, which is its mean over a block.
_NOISE_BAND, _LEAST_OUTLIER, _WANDER_BAND = 2.0, 3.6, 4.0
# A measure's limit is this many times its peak in normal readings, which fades with each block.
_SHIFT_MARGIN, _JUMP_MARGIN, _STUCK_MARGIN, _PEAK_DECAY = 3.0, 1.6, 4.0, 0.99
# The least limits of the counters.
_SHORTEST_SHIFT, _SHORTEST_OFFSET, _SHORTEST_STUCK = 16, 48, 16
# The outliers' limit moves at this rate, and within these factors, until this share are outliers.
_STEERING_RATE, _TOLERANCES, _OUTLIER_SHARE = 0.06, (0.65, 2.0), 0.005
_MOST_OUTLIERS_COUNTED = 3  # in a block, since they come in bursts
# The recent level is a mean over this share of the input's life, up to a month.
_RECENT_SHARE = 0.3
# In readings. At this age variances are taken to be twice what they seem.
YOUTH = 300
# An input that moves smoothly has shown a young site only part of its range. So it is given this
# many variances more, of which this share counts as wander.
_UNSEEN_VARIANCES, _UNSEEN_WANDER = 20.0, 0.09
# They fade after this many readings and a day. For shifts, which weather mimics, as many hours.
_UNSEEN_UNTIL, _HOURS_A_DAY = 400, 24


@dataclass(slots=True)
class Normal:
    levels: Gaussian  # of all the readings learned
    changes: Gaussian  # from each to the next
    extremes: Floats  # (2, inputs)
    resting: Floats  # (inputs,): the share of readings at an extreme
    recent: Floats  # (inputs,): the mean of the last month or so, which follows the seasons
    wander: Floats  # (2, inputs): a fading sum of the blocks' squared residuals, and its weight
    peaks: Floats  # (MEASURES, inputs)
    ages: Floats  # (inputs,): in readings learned
    readings: int
    tolerance: float = 1.0  # scales the outliers' limit

    @classmethod
    def first(cls, rows: Floats, is_absent: Mask) -> "Normal":
        """From a site's first readings, less any spikes. There is a multiple of four of them."""
        rows = np.where(is_absent, 0.0, rows)
        ordered, counts = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
        ranks = np.rint([[0.05], [0.5], [0.95]] * (counts - 1)).astype(int)
        low, middle, high = np.take_along_axis(ordered, ranks, axis=0)
        reach = 3 * (high - low)
        rows = np.where(np.isnan(rows), middle, rows).clip(low - reach, high + reach)
        levels, inputs, extremes = Gaussian.of(rows), rows.shape[1], _extremes(rows)
        quarters = Regression.of(levels).residuals(rows).reshape(4, -1, inputs).mean(axis=1)
        normal = cls(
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
        checks = normal.checks(np.zeros(inputs, bool), np.zeros(inputs, bool), 1, 1.0)
        normal.peaks = checks.run(rows, Trail.empty(inputs), Place.AFTER_GAP).measures.max(axis=2)
        return normal

    def summarise(self, tally: Tally, checks: Checks, is_cycle: bool) -> Block:
        """A wild value counts for little and sets no peak, unless it is part of a cycle."""
        tamed = rows = np.where(np.isnan(tally.rows), self.recent, tally.rows)
        peaks = tally.peaks
        if not is_cycle:
            deviations = self._deviations()
            tamed = _within(rows, self.recent + _LEARNED_REACH * deviations)
            peaks = np.minimum(peaks, checks.limits[..., 0])
            peaks[RESIDUAL:] *= tally.peaks[DEPARTURE] < _LARGEST_DEPARTURE * deviations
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
        is_moved = inputs & (np.abs(block.residuals) < _LARGEST_SEASON * self._deviations())
        self.recent = self.recent + is_moved * block.residuals
        return is_moved

    def checks(self, is_culprit: Mask, is_held: Mask, stride: int, hour: float) -> Checks:
        """`is_held` by an offset that alarms. `stride` is the block's; `hour` is in readings."""
        deviations, peaks = self._deviations(), self.peaks
        variances, youth = deviations**2, 1 + (YOUTH / self.ages) ** 2
        smoothness = np.maximum(1 - self.changes.covariance.diagonal() / (2 * variances), 0) ** 2
        until = np.array([[max(_UNSEEN_UNTIL, _HOURS_A_DAY * hour)], [_UNSEEN_UNTIL * hour]])
        unseen = _UNSEEN_VARIANCES * smoothness * np.minimum(until / self.ages, 1) ** 4 * variances
        wander, slow_wander = np.sqrt(self.wander[0] / self.wander[1] + _UNSEEN_WANDER * unseen)
        inactive = variances - self.levels.covariance.diagonal()
        present = Gaussian(self.recent, self.levels.covariance)
        levels = Regression.of(present, inactive + unseen[0], is_culprit)
        changes = Regression.of(Gaussian(0 * self.recent, self.changes.covariance), inactive)

        margin, bands = np.sqrt(youth), np.empty((STUCK, len(youth)))
        noise = _within(_NOISE_BAND * levels.deviations, _SHIFT_BANDS * deviations)
        bands[SHIFT] = np.maximum(noise, _WANDER_BAND * slow_wander * margin)
        # The less that an input jumps by itself, the less else an offset needs to show.
        offset_bands = _OFFSET_BANDS * deviations
        bands[OFFSET] = np.where(
            is_held, offset_bands[0], margin * _within(peaks[JUMP], offset_bands)
        )

        limits, shift = np.empty(peaks.shape), _SHIFT_MARGIN * peaks[SHIFT].max(axis=0)
        limits[SHIFT] = np.ceil(np.maximum(shift, _SHORTEST_SHIFT * stride) * youth)
        limits[OFFSET] = _SHORTEST_OFFSET * stride
        limits[STUCK] = np.maximum(_STUCK_MARGIN * peaks[STUCK], _SHORTEST_STUCK)
        usual = _LEAST_OUTLIER * np.hypot(levels.deviations, wander)
        limits[RESIDUAL] = np.maximum(peaks[RESIDUAL], usual) * margin * self.tolerance
        limits[DEPARTURE] = _LARGEST_DEPARTURE * np.sqrt(variances + unseen[0]) * youth
        limits[JUMP] = np.maximum(_JUMP_MARGIN * peaks[JUMP] * margin, _LEAST_JUMP * deviations)
        least_jumps = np.maximum(LOWEST_START, _LEAST_JUMP * deviations / limits[JUMP])
        arrays = bands, least_jumps, limits, self.extremes.copy()
        return Checks(levels, changes, *(each[..., None] for each in arrays))

    def _deviations(self) -> Floats:
        """An input that mostly rests has its spread while active.

        One that has never moved has the model file's, which fades as it goes on not moving.
        """
        variances = self.levels.covariance.diagonal()
        active = np.minimum(2.001 - 2 * self.resting, 1)
        presumed = np.minimum(YOUTH / self.ages, 1)
        return np.where(variances > LEAST_VARIANCE, np.sqrt(variances / active), presumed)


def _within(values: Floats, bounds: Floats) -> Floats:
    return np.minimum(np.maximum(values, bounds[0]), bounds[1])


def _extremes(rows: Floats) -> Floats:
    """The third lowest and highest, so that a glitch does not hide where an input rests."""
    return np.sort(rows, axis=0)[[2, -3]]


def _resting(rows: Floats, extremes: Floats) -> Floats:
    return ((rows == extremes[0]) | (rows == extremes[1])).sum(axis=0) / len(rows)
