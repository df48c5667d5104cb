"""What a forecast is made from: a site's recent values and its profiles, in its own scale.

Every feature is a difference from the present value, divided by the site's usual change from one
day to the next. So a building of 3 kWh and one of 900 teach the same shared model. Features depend
only on a window of history, so they can be made again when their label arrives.

A *profile* is a weighted mean of the past five weeks' days. Each gives two features: its value at
the horizon, and its value now.

Arrays start with the axes (rows, horizons). The second has length 1 for what horizons share.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Floats, Integers, Reals
from kernelmesh.series.gaps import first_known, mean, quantiles, weighted_means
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
_LEAST_SPREAD = 0.04
_FEW_DAYS = 1.5  # on so few, a spread is taken to be twice what they show
# The ends of a series' range, how much of it must be 0 for that to be its floor, and its median.
_RANGE_SHARES, _TAMING_SHARE = np.array([0.02, 0.98, 0.1, 0.5]), np.array([0.9])

_PROFILES = ("yesterday", "daily", "weekly", "like_weekday", "like_level", "like_shape")
_DAILY, _LIKE_WEEKDAY, _LIKE_LEVEL, _LIKE_SHAPE = 1, 3, 4, 5
_FOLLOWED = slice(_DAILY, None, _LIKE_SHAPE - _DAILY)  # the two that today is compared with
_OF_TARGET = (
    *("lag_1", "lag_2", "lag_horizon", "horizon_mean", "day_mean", "week_mean"),
    *(f"{name}_{part}" for name in (*_PROFILES, "unusual") for part in ("ahead", "now")),
    *(f"{name}_{part}" for part in ("pace", "swing") for name in _PROFILES[_FOLLOWED]),
    *("surprise_1", "surprise_2", "momentum"),
)
_OF_INPUT = ("step_change", "day_change", "level")


def feature_names(inputs: Sequence[str]) -> list[str]:
    """By these, the models of two generations match their features."""
    return [*_OF_TARGET, *(f"input_{each}_{name}" for each in inputs for name in _OF_INPUT)]


class Origins(NamedTuple):
    """The moments that forecasts are made at. A forecast is `level + scale * output`."""

    features: Floats  # (rows, horizons, features), all finite
    level: Floats  # the newest known value, or NaN; if the series repeats, the latest day's
    scale: Floats  # 0 if the series has never moved, or repeats exactly
    spread: Floats  # how large the output's error is likely to be, up to a common factor
    floor: Floats  # 0 if the series often rests there and has not been below, or else -inf
    simple: Floats  # (rows, horizons, 3) forecasts: the last value, the latest day's, the median
    is_seasoned: NDArray[np.bool_]  # whether there is history enough to learn from

    def labels(self, outcomes: Floats) -> Floats:
        """What the shared model should have output, or NaN where there is nothing to learn."""
        with np.errstate(all="ignore"):
            labels = _tamed((outcomes - self.level) / self.scale)
        return np.where(self.is_seasoned & (self.scale > 0), labels, np.nan)


class Horizons:
    """Makes the features for some horizons from windows of history, newest step first."""

    def __init__(self, steps: Sequence[int], step_s: float) -> None:
        day = max(1.0, DAY_S / step_s)
        self.day = day = day if day <= _LONGEST_DAY_STEPS else _NOMINAL_DAY_STEPS
        ahead = np.array(steps)[:, None]
        # How many days ago each past day was. The first is the latest to have reached the horizon.
        ages = np.ceil(ahead / day - 1e-9).astype(int) + np.arange(_DAYS)
        self._priors = _prior_weights(ages % 7 == 0)
        self._same_weekday = np.arange(len(steps)), np.argmax(ages % 7 == 0, axis=1)

        self._span = min(round(day), _LONGEST_INPUT_SPAN_STEPS)
        self.input_reach = max(self._span, _NOMINAL_DAY_STEPS) + 1

        # These are lags, in steps.
        past = np.rint(ages * day).astype(int)
        today = np.union1d(np.arange(4), _lags(day, max(1.0, day / 12)))[None]
        past_days = (past[:1] if (past == past[0]).all() else past)[..., None] + today
        # A sample of the fortnight, which comes to every time of day in turn.
        fortnight, latest = _lags(14 * day, max(1.0, day / 11.3)), np.arange(_LATEST_STEPS)
        last_horizon = np.rint(np.maximum(ahead, 4) * np.linspace(0, 1, 8)).astype(int)
        used = [today, past_days, np.stack([past - ahead, past], axis=-1), last_horizon]
        used += [fortnight, fortnight + round(day), latest, latest + round(day)]
        self.target_reach = min(int(past_days.max()) + 1, _LONGEST_REACH_STEPS)
        # Only the steps at these lags are worked on, and the rest are places among them.
        self._lags = np.unique(np.concatenate([each.ravel() for each in used]))
        places = list(map(self._lags.searchsorted, used))
        self._today, self._past_days, self._ahead_and_now, self._last_horizon = places[:4]
        self._fortnight, self._before_fortnight, self._latest, self._before_latest = places[4:]
        per_day = len(fortnight) // 14
        is_within = np.arange(len(fortnight)) < np.array([[per_day], [7 * per_day]])
        self._day_and_week = is_within.astype(np.float32)

    def origins(self, target: Floats, inputs: Floats, seen: Floats | float = np.inf) -> Origins:
        """From (rows, steps) and (rows, inputs, steps), with at least their reach in steps.

        Each row uses no more than its `seen` latest steps of the target.
        """
        with np.errstate(all="ignore"):
            level = first_known(target[:, : self.target_reach])
            window = _at(target, self._lags) - level
            np.copyto(window, np.nan, where=self._lags >= np.minimum(seen, self.target_reach))
            fortnight = _at(window, self._fortnight)
            ranked = quantiles(fortnight, _RANGE_SHARES)
            ends, (low, high, tenth, median) = ranked[:, :2], ranked.T[..., None]
            scale, is_seasoned, repetition = self._scale(window, fortnight, high - low)
            rests_at_zero = (low == -level) & (tenth == low) & (level >= 0)
            latest_day = _at(window, self._ahead_and_now[:, 0, 0])
            # Past days are held near the fortnight's range, so that a spike spoils no forecast.
            limits = 2 * ends - ends[:, ::-1] + scale * [-3, 3]
            simple = np.zeros((*latest_day.shape, 3))
            simple[..., 1], simple[..., 2] = _between(latest_day, *limits.T[..., None]), median
            simple = level[..., None] + np.where(np.isfinite(simple), simple, 0.0)
            # The model takes a timer's rare jumps for outliers, so the latest day stands in for it.
            repetition = repetition * (latest_day == latest_day)
            level = np.where(repetition > 0, level + repetition * latest_day, level)

            window, held = (window / scale).astype(np.float32), (limits / scale).astype(np.float32)
            parts, spread = self._of_target(window, *held.T[..., None, None, None])
            features = _side_by_side(
                [*parts, self._of_inputs(inputs[..., : self.input_reach])], spread.shape
            )
        features[:] = np.where(np.isnan(features), 0.0, _tamed(features))
        floor = np.where(rests_at_zero, 0.0, np.full(spread.shape, -np.inf))
        return Origins(
            features, level, (1 - repetition) * scale, spread, floor, simple, is_seasoned
        )

    def _scale(
        self, window: Floats, fortnight: Reals, span: Reals
    ) -> tuple[Floats, NDArray[np.bool_], Floats]:
        """The mean change over a day, or until that is known, the mean distance from the level.

        Also whether there is history enough, and from 0 to 1 how exactly each day repeats the last.
        """
        changes = np.abs(fortnight - _at(window, self._before_fortnight))
        is_seasoned = has_days = _count(changes >= 0) >= _FEWEST_CHANGES
        usual = _tamed_mean(changes)
        repetition = has_days * np.fmax(1 - usual / (_REPEATING * span), 0.0)
        if not has_days.all():
            distances = np.abs(_at(window, self._latest))
            is_seasoned = has_days | (_count(distances > 0) > _LATEST_STEPS / 2)
            usual = np.where(has_days, usual, _tamed_mean(distances))
        # The features of a series that repeats itself still need a scale.
        return np.fmax(np.fmax(usual, _LEAST_SCALE * span), 0.0), is_seasoned, repetition

    def _of_target(self, window: Reals, low: Reals, high: Reals) -> tuple[list[Reals], Floats]:
        """The features, in the order of _OF_TARGET, and the spread."""
        rows, horizons = len(window), len(self._priors)
        today, lately = _tamed(_at(window, self._today)), _tamed(_at(window, self._last_horizon))
        fortnight = _tamed(_at(window, self._fortnight[:, None]))
        day_and_week = weighted_means(self._day_and_week, fortnight).swapaxes(1, 2)
        # (rows, horizons, days, times): each past day at the horizon and now, and at today's times.
        pairs = _between(_at(window, self._ahead_and_now), low, high)
        days = _between(_at(window, self._past_days), low, high)
        by_week = pairs.reshape(rows, horizons, _WEEKS, 7, 2)
        weekdays = mean(by_week.transpose(0, 1, 3, 4, 2))
        weights = self._weights(days - today[:, None], weekdays[..., 0])
        profiles = weighted_means(weights, pairs)
        followed = weighted_means(weights[:, : days.shape[1], _FOLLOWED], days)
        expected = profiles[:, :, _FOLLOWED, 0] - profiles[:, :, _FOLLOWED, 1]
        moves, usual_moves = _moves(today[:, None]), _moves(followed)
        surprises = moves[:, 0] - usual_moves[:, :, -1]
        parts = [
            *(today[..., 1:3], lately[..., -1:], mean(lately)[..., None], day_and_week),
            profiles.reshape(rows, horizons, 2 * len(_PROFILES)),
            pairs[:, :, 0] - weekdays[:, :, 0],  # how unusual the latest day was for its weekday
            # A dull day follows its usual pace, and its usual swing, only in part.
            expected * _excess_gain(moves, usual_moves, 0.01),
            expected * _excess_gain(_centred(today[:, None]), _centred(followed), 0.1),
            surprises[..., :2].cumsum(axis=-1),
            surprises[..., :1] * self._momentum(window)[:, None, None],
        ]
        departures = pairs - profiles[:, :, _DAILY, None]
        return parts, _spread(departures, self._priors[:, _DAILY, None], surprises, lately)

    def _momentum(self, window: Reals) -> Reals:
        """From -1 if departures from yesterday always turn back, to 1 if they always carry on."""
        changes = _at(window, self._latest) - _at(window, self._before_latest)
        turns = np.sign(changes[:, 1:] - changes[:, :-1])
        return mean(turns[:, 1:] * turns[:, :-1])

    def _weights(self, misfits: Reals, weekdays_ahead: Reals) -> Reals:
        """(rows, horizons, profiles, days), in the order of _PROFILES.

        `misfits` is how each past day differed from the last, at today's times.
        """
        weights = self._priors[None].repeat(len(misfits), axis=0)
        # A weekday is alike if it usually looks like the horizon's weekday at that time of day.
        apart = 2 * np.abs(weekdays_ahead - weekdays_ahead[:, *self._same_weekday, None])
        apart[np.isnan(apart)] = 1.0
        alike = (1 / (1 + apart * apart * apart)).take(np.arange(_DAYS), axis=-1, mode="wrap")
        weights[:, :, _LIKE_WEEKDAY] *= alike
        weights[:, :, _LIKE_LEVEL] *= alike * _closeness(misfits)
        weights[:, :, _LIKE_SHAPE] *= np.square(_closeness(_centred(misfits)))
        return weights

    def _of_inputs(self, windows: Floats) -> Floats:
        """Each other column's latest changes and level, in units of its recent spread."""
        rows, inputs, steps = windows.shape
        window = windows.reshape(-1, steps)
        rises = first_known(window) - window
        level = mean(rises)[:, None]
        changes = np.concatenate([rises.take([1, self._span], axis=1), level], axis=1)
        features = changes / mean(np.abs(rises - level))[:, None]
        return features.reshape(rows, 1, inputs * len(_OF_INPUT))


def _prior_weights(is_same_weekday: NDArray[np.bool_]) -> Reals:
    """(horizons, profiles, days): what each past day counts for, before its likeness is known."""
    age = np.arange(_DAYS)
    weights = (
        0.1**age,
        0.8**age,
        is_same_weekday * 0.95**age + 1e-6 * 0.8**age,  # the daily one, in the first week
        0.6**age,
        0.9**age,
        (1 + 3 * is_same_weekday) * 0.95**age,
    )
    return np.stack(np.broadcast_arrays(*weights), axis=1).astype(np.float32)


def _spread(departures: Reals, weights: Reals, surprises: Reals, lately: Reals) -> Floats:
    """How much past days have differed at the horizon's time, and how unsteady the last steps were.

    `departures` are those of past days from their profile, at the horizon and now.
    """
    ahead = departures[..., :1]
    # Where a departure lasts, only its change is unknown. At dusk it ends, however large it is.
    sizes = np.abs(np.concatenate([ahead, ahead - departures[..., 1:]], axis=-1))
    usual = np.fmin.reduce(weighted_means(weights, sizes)[:, :, 0], axis=-1)
    days = np.add.reduce(ahead[..., 0] == ahead[..., 0], axis=-1)
    spread = np.where(days > 1, usual, mean(np.abs(lately)))
    spread = np.fmax(spread, 0.0) + np.fmax(mean(np.abs(surprises)), 0.0) / 2 + _LEAST_SPREAD
    return spread * (1 + _FEW_DAYS / np.maximum(days, 1))


def _moves(today: Reals) -> Reals:
    """Over each of the last three steps."""
    return today[..., 1:4] - today[..., :3]


def _excess_gain(actual: Reals, expected: Reals, prior: float) -> Reals:
    """The slope of one on the other, less 1, and drawn toward 0."""
    slope = (mean(actual * expected) + prior) / (mean(expected * expected) + prior)
    return _between(slope - 1, -1.5, 1.5)


def _closeness(misfits: Reals) -> Reals:
    """For each day: 1 if it fits best, and toward 0 as the square of how much worse it fits."""
    distances = np.fmin(mean(np.abs(misfits)), 1e3) + 0.05
    return np.square(np.minimum.reduce(distances, axis=-1, keepdims=True) / distances)


def _side_by_side(parts: Sequence[Reals], shape: tuple[int, ...]) -> Floats:
    joined, start = np.empty((*shape, sum(part.shape[-1] for part in parts))), 0
    for part in parts:
        joined[..., start : (start := start + part.shape[-1])] = part
    return joined


def _lags(end: float, spacing: float) -> Integers:
    return np.rint(np.arange(0, end - 1e-9, spacing)).astype(int)


def _at(window: Reals, lags: Integers) -> Reals:
    return window.take(lags, axis=1, mode="clip")


def _count(is_counted: NDArray[np.bool_]) -> Integers:
    return np.add.reduce(is_counted, axis=1, keepdims=True)


def _centred(values: Reals) -> Reals:
    return values - mean(values)[..., None]


def _between(values: Reals, low: Reals | float, high: Reals | float) -> Reals:
    return np.minimum(np.maximum(values, low), high)


def _tamed(values: Reals) -> Reals:
    return _between(values, -_LIMIT, _LIMIT)


def _tamed_mean(sizes: Reals) -> Reals:
    """(rows, 1): one that a few spikes cannot move far."""
    limit = 3 * quantiles(np.where(sizes > 0, sizes, np.nan), _TAMING_SHARE)
    return mean(np.minimum(sizes, limit))[:, None]
