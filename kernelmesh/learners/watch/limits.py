"""From what is normal at a site to the checks on its next block of readings."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.watch.checks import (
    DEPARTURE,
    JUMP,
    LOWEST_START,
    OFFSET,
    RESIDUAL,
    SHIFT,
    STUCK,
    Checks,
)
from kernelmesh.learners.watch.gaussian import Gaussian, Regression
from kernelmesh.learners.watch.normal import LARGEST_DEPARTURE, YOUTH, Normal
from kernelmesh.model.scaling import Mask

# In the input's own deviations. Real inputs often move by about one, and stay there for days.
_SHIFT_BANDS, _OFFSET_BANDS, _LEAST_JUMP = (0.9, 1.3), (0.6, 1.4), 1.5
# In deviations of the residual, and then of its wander.
_NOISE_BAND, _LEAST_OUTLIER, _WANDER_BAND = 2.0, 3.6, 4.0
# A measure's limit is this many times its peak in normal readings.
_SHIFT_MARGIN, _JUMP_MARGIN, _STUCK_MARGIN = 3.0, 1.6, 4.0
# The least limits of the counters.
_SHORTEST_SHIFT, _SHORTEST_OFFSET, _SHORTEST_STUCK = 16, 48, 16
# An input that moves smoothly has shown a young site only part of its range. So it is given this
# many variances more, of which this share counts as wander.
_UNSEEN_VARIANCES, _UNSEEN_WANDER = 20.0, 0.09
# They fade after this many readings and a day. For shifts, which weather mimics, as many hours.
_UNSEEN_UNTIL, _HOURS_A_DAY = 400, 24


def make_checks(
    normal: Normal,
    is_culprit: Mask | None = None,
    is_offset: Mask | bool = False,
    stride: int = 1,
    hour: float = 1.0,
) -> Checks:
    """The masks are of inputs that alarm now. `stride` is the block's; `hour` is in readings."""
    deviations, peaks = normal.deviations(), normal.peaks
    variances, youth = deviations**2, 1 + (YOUTH / normal.ages) ** 2
    margin = np.sqrt(youth)
    unseen, unseen_seasons = _unseen_variances(normal, variances, hour)
    wander = normal.wander[0] / normal.wander[1]

    # What an input that mostly rests has beyond its plain variance is noise to the others.
    inactive = variances - normal.levels.covariance.diagonal()
    present = Gaussian(normal.recent, normal.levels.covariance)
    levels = Regression.of(present, inactive + unseen, is_culprit)
    changes = Regression.of(Gaussian(0 * normal.recent, normal.changes.covariance), inactive)

    bands = np.empty((STUCK, len(deviations)))
    noise = _within(_NOISE_BAND * levels.deviations, _SHIFT_BANDS, deviations)
    weather = _WANDER_BAND * np.sqrt(wander + _UNSEEN_WANDER * unseen_seasons) * margin
    bands[SHIFT] = np.maximum(noise, weather)
    # The less that an input jumps by itself, the less else an offset needs to show. One that
    # alarms needs the least, so that weather does not hide it.
    to_begin = margin * _within(peaks[JUMP], _OFFSET_BANDS, deviations)
    bands[OFFSET] = np.where(is_offset, _OFFSET_BANDS[0] * deviations, to_begin)

    limits, shift = np.empty(peaks.shape), _SHIFT_MARGIN * peaks[SHIFT].max(axis=0)
    limits[SHIFT] = np.ceil(np.maximum(shift, _SHORTEST_SHIFT * stride) * youth)
    limits[OFFSET] = _SHORTEST_OFFSET * stride
    # A setting or a battery's level rests for as long at its next value as at its first.
    longest_run = np.maximum(peaks[STUCK], 1 / np.maximum(1 - normal.resting, 1 / normal.ages))
    limits[STUCK] = np.maximum(_STUCK_MARGIN * longest_run, _SHORTEST_STUCK)
    spread = np.hypot(levels.deviations, np.sqrt(wander + _UNSEEN_WANDER * unseen))
    outlier = np.maximum(peaks[RESIDUAL], _LEAST_OUTLIER * spread)
    limits[RESIDUAL] = outlier * margin * normal.tolerance
    limits[DEPARTURE] = LARGEST_DEPARTURE * np.sqrt(variances + unseen) * youth
    limits[JUMP] = np.maximum(_JUMP_MARGIN * peaks[JUMP] * margin, _LEAST_JUMP * deviations)
    least_jumps = np.maximum(LOWEST_START, _LEAST_JUMP * deviations / limits[JUMP])
    arrays = bands, least_jumps, limits, normal.extremes.copy()
    return Checks(levels, changes, *(each[..., None] for each in arrays))


def _unseen_variances(normal: Normal, variances: Floats, hour: float) -> Floats:
    """(2, inputs): for single readings, and for shifts."""
    smoothness = np.maximum(1 - normal.changes.covariance.diagonal() / (2 * variances), 0) ** 2
    until = np.array([[max(_UNSEEN_UNTIL, _HOURS_A_DAY * hour)], [_UNSEEN_UNTIL * hour]])
    return _UNSEEN_VARIANCES * smoothness * np.minimum(until / normal.ages, 1) ** 4 * variances


def _within(values: Floats, bounds: tuple[float, float], units: Floats) -> Floats:
    return np.minimum(np.maximum(values, bounds[0] * units), bounds[1] * units)
