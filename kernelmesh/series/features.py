"""What a forecast is made from: a site's recent values and its profiles, in its own scale.

Every feature is a difference from the present value, divided by the site's usual change from one
day to the next. So a building of 3 kWh and one of 900 teach the same shared model. Features depend
only on a window of history, so they can be made again when their label arrives.

A *profile* is a weighted mean of the past five weeks' days. Each gives three features: its value at
the horizon, its value now, and how far the last day has run above it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Floats, Integers, Reals
from kernelmesh.series.steps import DAY_S

_WEEKS = 5
_DAYS = 7 * _WEEKS
# Bounds a site's memory. Steps of under ten minutes then keep fewer than five weeks.
_LONGEST_REACH_STEPS = 6144
# With more steps than this to a day, too few days fit, and a nominal short day is used.
_LONGEST_DAY_STEPS = 1440
_NOMINAL_DAY_STEPS = 24
_LONGEST_INPUT_SPAN_STEPS = 96
# In units of the scale. Beyond it a value is a spike, and says no more than one at the limit.
_LIMIT = 30.0
_LEAST_SCALE = 0.05  # as a share of the series' range
# A series whose days differ by less than this share of its range repeats itself, as on a timer.
_REPEATING = 0.005
_FEWEST_CHANGES = 8  # from one day to the next, for a scale to learn with
# These count as the recent past. Half as many let short steps be learned before a day is out.
_LATEST_STEPS = 120

_PROFILES = ("yesterday", "daily", "weekly", "like_weekday", "like_level", "like_shape")
_OF_TARGET = (
    *("lag_1", "lag_2", "lag_horizon", "horizon_mean", "day_mean", "week_mean"),
    *(f"{name}_{part}" for part in ("ahead", "now", "error") for name in _PROFILES),
    *("unusual_ahead", "unusual_now", "weekly_trust", "trusted_ahead", "trusted_now"),
    *(f"{name}_{part}" for part in ("pace", "swing", "still") for name in ("daily", "like_shape")),
    *("surprise_1", "surprise_2", "momentum"),
)
_OF_INPUT = ("step_change", "day_change", "level")


def feature_names(inputs: int) -> list[str]:
    return [*_OF_TARGET, *(f"input_{at}_{name}" for at in range(inputs) for name in _OF_INPUT)]


@dataclass(frozen=True, slots=True)
class Origins:
    """The moments that forecasts are made at. A forecast is `level + scale * output`."""

    features: Floats  # (rows, features), all finite
    level: Floats  # the newest known value, or NaN; if the series repeats, the latest day's
    scale: Floats  # 0 if the series has never moved, or repeats exactly
    is_seasoned: NDArray[np.bool_]  # whether there is history enough to learn from

    def __getitem__(self, rows: slice) -> "Origins":
        return Origins(*(getattr(self, name)[rows] for name in self.__slots__))


class Horizon:
    """Makes the features for one horizon from windows of (rows, steps), newest step first."""

    def __init__(self, steps: int, step_s: float) -> None:
        self.steps = steps
        day = max(1.0, DAY_S / step_s)
        self.day = day = day if day <= _LONGEST_DAY_STEPS else _NOMINAL_DAY_STEPS
        # How many days ago each past day was. The first is the latest to have reached the horizon.
        self._ages = int(np.ceil(steps / day - 1e-9)) + np.arange(_DAYS)
        self._same_weekday = int(np.argmax(self._ages % 7 == 0))
        self._recent = np.union1d(np.arange(4), _lags(0, day, max(1.0, day / 12)))
        self._past = np.rint(self._ages[:, None] * day).astype(int) + np.r_[-steps, self._recent]
        # A sample of the fortnight, which comes to every time of day in turn.
        self._fortnight = _lags(0, 14 * day, max(1.0, day / 11.3))
        self._last_horizon = np.rint(np.linspace(0, max(steps, 4), 8)).astype(int)
        self._span = min(round(day), _LONGEST_INPUT_SPAN_STEPS)
        self.target_reach = min(int(self._past.max()) + 2, _LONGEST_REACH_STEPS)
        self.input_reach = max(self._span, _NOMINAL_DAY_STEPS) + 1

    def origins(self, target: Floats, inputs: Floats) -> Origins:
        """`target` is (rows, target_reach), and `inputs` is (rows, inputs, input_reach)."""
        with np.errstate(all="ignore"):
            level = _newest_known(target)
            # The last step is made NaN, and stands for every lag that the window does not reach.
            window = target - level[:, None]
            window[:, -1] = np.nan
            ends = _quantiles(window.take(self._fortnight, axis=1, mode="clip"), 0.02, 0.98)
            scale, is_seasoned, repetition = self._scale(window, ends[1] - ends[0])
            latest_day = window.take(self._past[0, 0], axis=1, mode="clip")
            repetition[np.isnan(latest_day)] = 0.0
            window, ends = (
                (window / scale[:, None]).astype(np.float32),
                (ends / scale).astype(np.float32),
            )
            parts = [self._of_target(window, *ends[..., None, None]), self._of_inputs(inputs)]
        features = np.hstack(parts, dtype=float).clip(-_LIMIT, _LIMIT)
        features[np.isnan(features)] = 0.0
        # The model takes a timer's rare jumps for outliers, so the latest day stands in for it.
        level = level + repetition * np.nan_to_num(latest_day)
        return Origins(features, level, (1 - repetition) * scale, is_seasoned)

    def labels(self, origins: Origins, outcomes: Floats) -> Floats:
        """What the shared model should have output, or NaN where there is nothing to learn."""
        with np.errstate(all="ignore"):
            labels = ((outcomes - origins.level) / origins.scale).clip(-_LIMIT, _LIMIT)
        return np.where(origins.is_seasoned & (origins.scale > 0), labels, np.nan)

    def _scale(self, window: Floats, span: Reals) -> tuple[Floats, NDArray[np.bool_], Floats]:
        """The mean change over a day, or until that is known, the mean distance from the level.

        Also whether there is history enough, and from 0 to 1 how exactly each day repeats the last.
        """
        changes = np.abs(_changes(window, self._fortnight, round(self.day)))
        distances = np.abs(window[:, :_LATEST_STEPS])
        has_days = np.count_nonzero(~np.isnan(changes), axis=1) >= _FEWEST_CHANGES
        is_seasoned = has_days | (np.count_nonzero(distances > 0, axis=1) > _LATEST_STEPS / 2)
        usual = _tamed_mean(changes)
        if not has_days.all():
            usual = np.where(has_days, usual, _tamed_mean(distances))
        # The features of a series that repeats itself still need a scale.
        scale = np.fmax(usual, _LEAST_SCALE * span)
        repetition = np.where(has_days, np.fmax(1 - usual / (_REPEATING * span), 0.0), 0.0)
        return np.where(scale > 0, scale, 0.0), is_seasoned, repetition

    def _of_target(self, window: Reals, low: Reals, high: Reals) -> Reals:
        """Nearly all of the last fortnight lies from `low` to `high`."""
        fortnight = window.take(self._fortnight, axis=1, mode="clip")
        recent = window.take(self._recent, axis=1, mode="clip").clip(-_LIMIT, _LIMIT)
        # (rows, days, times): each past day at the horizon, now, and at the other recent times.
        days = window.take(self._past, axis=1, mode="clip")
        days = days.clip(2 * low - high - 3, 2 * high - low + 3)  # so a spike spoils no profile
        weekdays = _mean(days[:, :, :2].reshape(-1, _WEEKS, 7, 2), "rwdt->rdt")
        weights = self._weights(days[:, :, 1:] - recent[:, None], weekdays[:, :, 0])
        filled, is_known = _without_gaps(days)
        profiles = (weights @ filled) / (weights @ is_known)
        errors = _mean(recent[:, None] - profiles[:, :, 1:])

        unusual = days[:, 0, :2] - weekdays[:, 0]
        # Near 1 where last week has been a better guide than yesterday, whose error is the scale.
        weekly_error = _mean(np.abs(_changes(window, self._fortnight, round(7 * self.day))))[
            :, None
        ]
        trust = np.where(np.isnan(weekly_error), 0.3, 1 / (1 + weekly_error**4))
        daily, weekly = profiles[:, 1, :2], profiles[:, 2, :2]
        tamed, per_day = fortnight.clip(-_LIMIT, _LIMIT), len(self._fortnight) // 14
        lately = window.take(self._last_horizon, axis=1, mode="clip").clip(-_LIMIT, _LIMIT)
        spans = lately[:, -1:], lately, tamed[:, :per_day], tamed[:, : 7 * per_day]
        means = np.stack([_mean(each) for each in spans], axis=1)
        by_profile = [profiles[:, :, 0], profiles[:, :, 1], errors]
        of_week = [unusual, trust, trust * (weekly - daily)]
        of_today = self._of_today(window, recent, profiles[:, [1, 5]])
        return np.hstack([recent[:, 1:3], means, *by_profile, *of_week, *of_today])

    def _of_today(self, window: Reals, recent: Reals, profiles: Reals) -> list[Reals]:
        """How far today bears out two profiles. A dull day follows its usual shape only in part."""
        expected, usual = profiles[:, :, 0] - profiles[:, :, 1], profiles[:, :, 1:]
        today = recent[:, None]
        pace = _gain(np.diff(today[..., :4]), np.diff(usual[..., :4]), 0.01)
        swing = _gain(today - _mean(today)[..., None], usual - _mean(usual)[..., None], 0.1)
        is_still = recent[:, 1:2] == 0
        surprises = recent[:, 1:3] - (usual[:, -1, 1:3] - usual[:, -1, :1])
        # Whether this site's departures from yesterday tend to carry on, or to turn back.
        turns = np.sign(np.diff(_changes(window, np.arange(_LATEST_STEPS), round(self.day))))
        momentum = _mean(turns[:, 1:] * turns[:, :-1])[:, None] * surprises[:, :1]
        return [
            (pace - 1) * expected,
            (swing - 1) * expected,
            is_still * expected,
            surprises,
            momentum,
        ]

    def _weights(self, misfits: Reals, weekdays_ahead: Reals) -> Reals:
        """(rows, profiles, days), in the order of _PROFILES.

        `misfits` is how each past day differed from the last, at the recent times.
        """
        age = np.arange(_DAYS, dtype=np.float32)
        is_same_weekday = (self._ages % 7 == 0).astype(np.float32)
        # A weekday is alike if it usually looks like the horizon's weekday at that time of day.
        apart = np.abs(weekdays_ahead - weekdays_ahead[:, self._same_weekday, None])
        alike = np.tile(np.where(np.isnan(apart), 0.5, 1 / (1 + (2 * apart) ** 3)), _WEEKS)
        same_level = _closeness(misfits)
        same_shape = _closeness(misfits - _mean(misfits)[..., None])
        weights = (
            0.1**age,
            0.8**age,
            is_same_weekday * 0.95**age + 1e-6 * 0.8**age,  # the daily one, in the first week
            alike * 0.6**age,
            alike * same_level**2 * 0.9**age,
            same_shape**4 * (1 + 3 * is_same_weekday) * 0.95**age,
        )
        return np.stack(np.broadcast_arrays(*weights), axis=1)

    def _of_inputs(self, windows: Floats) -> Floats:
        """Each other column's latest changes and level, in units of its recent spread."""
        rows, inputs, steps = windows.shape
        window = windows.reshape(-1, steps)
        departures = window - _mean(window)[:, None]
        now = _newest_known(departures)
        changes = [now - departures[:, 1], now - departures[:, self._span], now]
        features = np.stack(changes, axis=1) / _mean(np.abs(departures))[:, None]
        return features.reshape(rows, inputs * len(_OF_INPUT))


def _lags(start: float, end: float, spacing: float) -> Integers:
    return np.rint(np.arange(start, end - 1e-9, spacing)).astype(int)


def _changes(window: Reals, lags: Integers, over: int) -> Reals:
    return window.take(lags, axis=1, mode="clip") - window.take(lags + over, axis=1, mode="clip")


def _gain(actual: Reals, expected: Reals, prior: float) -> Reals:
    """The slope of one on the other, drawn toward 1."""
    return ((_mean(actual * expected) + prior) / (_mean(expected**2) + prior)).clip(-0.5, 2.5)


def _closeness(misfits: Reals) -> Reals:
    """(rows, days): 1 for the day that fits best, and toward 0 for worse ones."""
    distances = _mean(np.abs(misfits)) + 0.05
    distances[np.isnan(distances)] = 1e3
    return distances.min(axis=1, keepdims=True) / distances


def _newest_known(window: Floats) -> Floats:
    return window[np.arange(len(window)), np.argmin(np.isnan(window), axis=1)]


def _mean(values: Reals, summed: str = "...i->...") -> Reals:
    """Of the values that are known. It is several times as fast as `nanmean`, and never warns."""
    filled, is_known = _without_gaps(values)
    return np.einsum(summed, filled) / np.einsum(summed, is_known)


def _tamed_mean(sizes: Reals) -> Reals:
    """One that a few spikes cannot move far."""
    return _mean(np.minimum(sizes, 3 * _quantiles(np.where(sizes > 0, sizes, np.nan), 0.9).T))


def _without_gaps(values: Reals) -> tuple[Reals, Reals]:
    """The values with 0 for NaN, and 1 for each that is known."""
    gaps, filled = np.isnan(values), values.copy()
    np.putmask(filled, gaps, 0)
    return filled, (~gaps).astype(values.dtype)


def _quantiles(values: Reals, *shares: float) -> Reals:
    """(shares, rows), of the values that are known."""
    gaps = np.isnan(values)
    places = np.rint(np.outer(shares, values.shape[1] - 1 - gaps.sum(axis=1))).astype(int)
    # NaN would sort last too, but several times as slowly.
    return np.sort(np.where(gaps, np.inf, values), axis=1)[np.arange(len(values)), places]
