"""One site's sense of normal, and how far its readings lie from it.

The site's readings, and their means over a short and a long window, each have a running Gaussian.
An input's *residual* is its distance, in deviations, from what the other inputs say it should be.
A score is the largest residual over its threshold, so a reading alarms when its score passes 1.

Readings are learned late, and only as far as they and those after them scored low. So the start of
a fault never becomes normal, and a clear fault is flagged until it is mended or accepted.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.model.scaling import Mask

# In readings: a day and a week of hours, over which daily and weekly cycles cancel.
_DAY, _WEEK = 24, 168
_WINDOWS = np.array([1, _DAY, _WEEK])
_LONG_WINDOW_FROM = 768
# What is normal changes only between blocks, so it does not depend on how the stream is cut.
_BLOCK = 16
# Until then a site learns every reading, and is judged by the fleet's normal.
WARM_UP = 64
# Readings wait for this share of the site's life to be learned, up to a limit.
_WAIT_SHARE, _LONGEST_WAIT = 0.05, 96
_KEPT = _WEEK + _LONGEST_WAIT + _BLOCK
# From a score of 1 to this, a reading's weight falls to nothing.
_UNLEARNED_SCORE = 1.3

# By window, in deviations. Each moves at its rate until its share of readings alarm.
_THRESHOLDS = np.array([4.5, 5.5, 5.5])
_THRESHOLD_RATES = np.array([0.05, 0.01, 0.0])
_ALARM_SHARES = np.array([0.004, 0.0005, 0.0])
_LOWEST_THRESHOLD = 2.5
# A fault must not raise the thresholds, so few alarms count in a block, and none in a long run.
_MOST_COUNTED_ALARMS, _LONGEST_FALSE_ALARM = 3, 32
# Weather and seasons come gradually. An alarm that began with a step this many times the input's
# large jumps is held until its residual is below its threshold by this factor.
_STEP_JUMPS, _HYSTERESIS = 2.5, 2.0
_MENDED_DEVIATIONS = 2.5

_LEAST_VARIANCE = 1e-10
_SHRINKAGE = 0.008
# An input that has wandered through a young site's life has shown only part of its range.
_WANDER_INFLATION, _YOUTH = 20.0, 400
# With this many readings learned, any input is taken to have twice the variance that it has shown.
_INFANCY = 280
_SHORTEST_STUCK_RUN, _STUCK_FACTOR = 16, 4.0
_SPIKE_DEVIATIONS = 8.0
# So many readings in a row must agree before a site counts as alarming, or as quiet again.
_AGREEING_READINGS = 3


class Gaussian(NamedTuple):
    mean: Floats  # (inputs,)
    covariance: Floats  # (inputs, inputs)


class Verdicts(NamedTuple):
    scores: Floats  # (rows, windows + 1): the last is for stuck values
    culprits: Integers  # (rows,)
    filled: Floats  # (rows, inputs): the readings, with a likely value in each gap
    runs: Floats  # (rows, inputs): for how many readings the value has not changed
    seen: Floats  # (rows, inputs): how many values each input has had


@dataclass(slots=True)
class Normal:
    """Readings are in units of the model file's spreads, so that one floor suits all variances."""

    # The last _KEPT readings up to the block's start, then the block so far, and their scores.
    recent: Floats
    recent_scores: Floats
    mean: Floats
    scatter: Floats  # (windows, inputs, inputs)
    precision: Floats  # (windows, inputs, inputs)
    thresholds: Floats
    bounds: Floats  # (2, inputs): beyond these a reading is a spike
    extremes: Floats  # (2, inputs): the lowest and highest readings learned
    seen: Floats  # (inputs,)
    rests: Floats  # (inputs,): how many readings learned were at an extreme
    runs: Floats  # (inputs,)
    longest_runs: Floats  # (2, inputs): normal runs of one value, up to the block's start and since
    weight: float = 0.0  # of the readings learned
    readings: int = 0  # since the start, or the last accepted change
    unlearned: int = 0  # how many of `recent` still wait to be learned
    alarm_length: int = 0  # in readings, by whole blocks
    is_alarming: bool = False  # as of the last few readings that agreed
    stepped: int | None = None  # the input whose step began the present alarm, if one did
    culprit: int = 0  # of the last reading that alarmed
    is_accepted: bool = False  # by a person, so the fleet's normal does not apply

    @classmethod
    def empty(cls, inputs: int) -> "Normal":
        matrices = np.zeros((len(_WINDOWS), inputs, inputs))
        unbounded = np.array([[-np.inf], [np.inf]]).repeat(inputs, axis=1)
        return cls(
            recent=np.empty((0, inputs)),
            recent_scores=np.empty((0, len(_WINDOWS) + 1)),
            mean=np.zeros(inputs),
            scatter=matrices,
            precision=matrices + np.eye(inputs),
            thresholds=_THRESHOLDS.copy(),
            bounds=unbounded,
            extremes=-unbounded,
            seen=np.zeros(inputs),
            rests=np.zeros(inputs),
            runs=np.zeros(inputs),
            longest_runs=np.zeros((2, inputs)),
        )

    @property
    def room(self) -> int:
        """How many more readings the block takes."""
        return _BLOCK - self.readings % _BLOCK

    def gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.scatter[0] / self.weight)

    def judge(self, rows: Floats, fleet: Gaussian | None) -> Verdicts:
        """Score the next readings, at most `room` of them, and change nothing."""
        is_warm = self.readings >= WARM_UP
        mean, precision = self.mean, self.precision
        fleet = None if is_warm or self.is_accepted else fleet
        if fleet:
            mean, precision = fleet.mean, _invert(fleet.covariance[None].repeat(len(_WINDOWS), 0))
        filled = _fill_gaps(rows, mean, precision[0]) if is_warm else self._carry_forward(rows)
        readings = np.concatenate([self.recent, filled]) - mean
        # A spike counts in full, but only once.
        is_spike = (readings < self.bounds[0] - mean) | (readings > self.bounds[1] - mean)
        departures = _window_means(np.where(is_spike, 0.0, readings), len(rows))
        departures[0] = readings[len(self.recent) :]
        # Not a matrix product, whose rounding depends on the number of rows.
        gradients = (departures[..., None] * precision[:, None]).sum(axis=2)
        residuals = np.abs(gradients) / np.sqrt(precision.diagonal(axis1=1, axis2=2))[:, None]
        runs = self._runs(rows)
        by_input = np.concatenate([residuals / self.thresholds[:, None, None], [runs * is_warm]])
        by_input[-1] *= self._stuck_score_per_reading(rows)
        if self.stepped is not None:
            by_input[1:3, :, self.stepped] *= _HYSTERESIS
        by_input[2] *= self.weight >= _LONG_WINDOW_FROM
        seen = self.seen + np.cumsum(~np.isnan(rows), axis=0)
        # An input that was missing from the start has a warm-up of its own.
        so_far = self.readings + np.arange(len(rows))[:, None]
        is_familiar = seen >= np.minimum(so_far / 2, WARM_UP + _LONGEST_WAIT)
        by_input *= ~np.isnan(rows) & is_familiar & (is_warm or fleet is not None)
        # A stuck input upsets the residuals of those that follow it, so it is blamed first.
        blame = np.where(by_input[-1] > 1, np.inf, by_input.max(axis=0))
        return Verdicts(by_input.max(axis=2).T, blame.argmax(axis=1), filled, runs, seen)

    def watch(self, rows: Floats, fleet: Gaussian | None) -> tuple[Floats, Integers, Mask]:
        """Score and take in readings. Returns their scores, their culprits, and `is_alarming`."""
        parts = []
        while len(rows):
            verdicts = self.judge(rows[: self.room], fleet)
            states = self._follow_alarms(verdicts)
            parts.append((verdicts.scores.max(axis=1), verdicts.culprits, states))
            self._add(verdicts)
            rows = rows[len(states) :]
        scores, culprits, states = map(np.concatenate, zip(*parts, strict=True))
        return scores, culprits, states

    def accepted(self) -> "Normal":
        """A fresh start from the readings of the present alarm, which are then what is normal."""
        fresh = replace(Normal.empty(len(self.mean)), is_accepted=True)
        last_quiet = np.flatnonzero(self.recent_scores.max(axis=1) <= 1).max(initial=-1)
        if len(alarming := self.recent[last_quiet + 1 :]):
            fresh.watch(alarming, None)
        fresh.is_alarming = False
        return fresh

    def _follow_alarms(self, verdicts: Verdicts) -> Mask:
        earlier = self.recent_scores[1 - _AGREEING_READINGS :]
        alarms = (np.concatenate([earlier, verdicts.scores]).max(axis=1) > 1).tolist()
        states = []
        for end, culprit in enumerate(verdicts.culprits.tolist(), len(earlier) + 1):
            last = alarms[max(0, end - _AGREEING_READINGS) : end]
            if last == [last[-1]] * _AGREEING_READINGS:
                self.is_alarming = last[-1]
            if last[-1]:
                self.culprit = culprit
            states.append(self.is_alarming)
        return np.array(states)

    def _add(self, verdicts: Verdicts) -> None:
        runs = np.concatenate([[self.runs], verdicts.runs])
        ended = np.where(runs[1:] <= runs[:-1], runs[:-1], 0).max(axis=0)
        if self.readings < WARM_UP:
            ended = runs.max(axis=0)
        else:
            ended = np.minimum(ended, self._stuck_runs())
        self.longest_runs[1] = np.maximum(self.longest_runs[1], ended)
        self.runs, self.seen = runs[-1].copy(), verdicts.seen[-1].copy()
        self.recent = np.concatenate([self.recent, verdicts.filled])
        self.recent_scores = np.concatenate([self.recent_scores, verdicts.scores])
        self.readings += len(verdicts.scores)
        self.unlearned += len(verdicts.scores)
        if self.room == _BLOCK:
            self._end_block()

    def _end_block(self) -> None:
        self.longest_runs[0] = self.longest_runs[1]
        self._find_bounds()
        if self.readings <= WARM_UP:
            # Fitted afresh each time, as a spike among the first readings is only known later.
            self.weight, self.unlearned = 0.0, len(self.recent)
            self._learn(np.ones(self.unlearned))
        else:
            self._move_thresholds(self.recent_scores[-_BLOCK:])
            self._review_alarm()
            self._learn(self._weights())
        self.precision = _invert(self._covariances())
        self.recent, self.recent_scores = self.recent[-_KEPT:], self.recent_scores[-_KEPT:]

    def _find_bounds(self) -> None:
        low, high = np.quantile(self.recent, [0.05, 0.95], axis=0, method="nearest")
        self.bounds = np.array([low - 3 * (high - low), high + 3 * (high - low)])
        if self.readings > WARM_UP:
            reach = _SPIKE_DEVIATIONS * np.sqrt(self._variances()[0])
            np.minimum(self.bounds[0], self.mean - reach, out=self.bounds[0])
            np.maximum(self.bounds[1], self.mean + reach, out=self.bounds[1])

    def _move_thresholds(self, scores: Floats) -> None:
        alarms = scores > 1
        is_alarming = alarms.any(axis=1).mean() > 0.5
        self.alarm_length = self.alarm_length + _BLOCK if is_alarming else 0
        if self.alarm_length <= _LONGEST_FALSE_ALARM:
            counted = np.minimum(alarms[:, :-1].sum(axis=0), _MOST_COUNTED_ALARMS)
            excess = counted - _ALARM_SHARES * _BLOCK
            moved = self.thresholds * np.exp(_THRESHOLD_RATES * excess)
            self.thresholds = np.maximum(moved, _LOWEST_THRESHOLD)

    def _review_alarm(self) -> None:
        """Note whether a lasting alarm began with a step, or has been mended."""
        if not self.alarm_length:
            self.stepped = None
            return
        departures, daily = self.recent - self.mean, self.precision[1]
        means = np.array([departures[-size:].mean(axis=0) for size in (_DAY, _WEEK)])
        day, week = means @ daily / np.sqrt(daily.diagonal())
        if np.abs(day).max() < _MENDED_DEVIATIONS < np.abs(week - day).max() / 2:
            # Or the week's mean would go on alarming for days.
            self.recent[:-_DAY] = self.mean
        elif self.stepped is None and self.weight > _YOUTH:
            culprit = int(np.abs(day).argmax())
            if _has_stepped_up(departures @ self.precision[0, culprit] * np.sign(day[culprit])):
                self.stepped = culprit

    def _weights(self) -> Floats:
        """For the readings that have waited long enough, oldest first."""
        scores = self.recent_scores[-self.unlearned :].max(axis=1)
        trust = ((_UNLEARNED_SCORE - scores) / (_UNLEARNED_SCORE - 1)).clip(0, 1)
        wait = min(1 + int(_WAIT_SHARE * self.weight), _LONGEST_WAIT, len(trust) - 1)
        # An alarm that has passed keeps a little weight, so that what recurs becomes normal.
        return np.maximum(trust[:-wait], 0.1) * trust[-wait:].mean()

    def _learn(self, weights: Floats) -> None:
        readings = self.recent.clip(*self.bounds)
        means = _window_means(readings, self.unlearned)[:, : len(weights)]
        trusted = readings[-self.unlearned :][: len(weights)][weights > 0.5]
        self.unlearned -= len(weights)
        if not weights.any():
            return
        earlier, self.weight = self.weight, self.weight + float(weights.sum())
        shift = weights @ (means[0] - self.mean) / self.weight
        self.mean = self.mean + shift
        departures = means - self.mean
        kept = self.scatter + earlier * np.outer(shift, shift) if earlier else 0.0
        self.scatter = kept + (departures.transpose(0, 2, 1) * weights) @ departures
        self.extremes[0] = np.vstack([self.extremes[0], trusted]).min(axis=0)
        self.extremes[1] = np.vstack([self.extremes[1], trusted]).max(axis=0)
        self.rests = self.rests * bool(earlier) + self._is_resting(trusted).sum(axis=0)

    def _covariances(self) -> Floats:
        """What each window's mean is expected to do, which is more than it has done so far."""
        variances = self._variances()
        single, slow = variances[0], variances[-1]
        wander = slow * np.minimum(slow / single, 1) * min(1, _YOUTH / self.weight) ** 4
        wander *= min(self.readings / self.weight, 3) ** 3  # it wanders on while none is learned
        share = _WINDOWS[:, None] / self.weight
        added = _WANDER_INFLATION * wander + 3 * single * (share**2 + 0.02 * share)
        added += (_INFANCY / self.weight) ** 3 * variances
        # An input that mostly rests is judged by its spread while it is active.
        resting = (2 * self.rests / self.weight - 1).clip(0, 0.999)
        added += resting / (1 - resting) * variances
        return self.scatter / self.weight + added[:, :, None] * np.eye(len(single))

    def _variances(self) -> Floats:
        return self.scatter.diagonal(axis1=1, axis2=2) / self.weight + _LEAST_VARIANCE

    def _carry_forward(self, rows: Floats) -> Floats:
        filled = np.concatenate([self.recent[-1:] if len(self.recent) else [self.mean], rows])
        for row in range(1, len(filled)):
            np.copyto(filled[row], filled[row - 1], where=np.isnan(filled[row]))
        return filled[1:]

    def _runs(self, rows: Floats) -> Floats:
        before = np.concatenate([self.recent[-1:] if len(self.recent) else rows[:1], rows[:-1]])
        places = np.arange(1.0, len(rows) + 1)[:, None]
        return places - np.maximum.accumulate(np.where(rows == before, -self.runs, places))

    def _stuck_runs(self) -> Floats:
        return np.maximum(_STUCK_FACTOR * self.longest_runs[0], _SHORTEST_STUCK_RUN)

    def _stuck_score_per_reading(self, rows: Floats) -> Floats:
        return ~self._is_resting(rows) / self._stuck_runs()

    def _is_resting(self, rows: Floats) -> Mask:
        """Rain, sunlight and switches rest at one end of their range for any length of time."""
        return (rows[:, None] == self.extremes).sum(axis=1) > 0


def _window_means(readings: Floats, last: int) -> Floats:
    """(windows, last, inputs): the means that end at each of the last readings."""
    sums = np.zeros((len(readings) + 1, readings.shape[1]))
    np.cumsum(readings, axis=0, out=sums[1:])
    ends = np.arange(len(sums) - last, len(sums))
    starts = np.maximum(ends - _WINDOWS[:, None], 0)
    return (sums[ends] - sums[starts]) / (ends - starts)[..., None]


def _has_stepped_up(series: Floats) -> bool:
    """Whether one unusual jump, some time ago, accounts for most of a series' present level."""
    jumps = np.diff(series)
    at = len(jumps) - _WEEK + int(jumps[-_WEEK:].argmax())
    shift = series[at + 1 :][:_DAY].mean() - series[: at + 1][-_DAY:].mean()
    is_unusual = jumps[at] > _STEP_JUMPS * np.quantile(np.abs(jumps), 0.9)
    has_lasted = len(jumps) - at >= 2 * _DAY and jumps[at] / 2 < shift < 2 * jumps[at]
    return bool(is_unusual and has_lasted and shift > series[-_DAY:].mean() / 2)


def _invert(covariances: Floats) -> Floats:
    variances = covariances.diagonal(axis1=1, axis2=2)[..., None]
    ridge = (_SHRINKAGE * variances + _LEAST_VARIANCE) * np.eye(variances.shape[1])
    return np.asarray(np.linalg.inv(covariances + ridge), float)


def _fill_gaps(rows: Floats, mean: Floats, precision: Floats) -> Floats:
    """Put in each gap what the other inputs expect, so that it adds nothing to any residual."""
    filled, gaps = rows.copy(), np.isnan(rows)
    for row in np.flatnonzero(gaps.any(axis=1)):
        gap, known = gaps[row], ~gaps[row]
        pull = precision[gap][:, known] @ (rows[row] - mean)[known]
        filled[row, gap] = mean[gap] - np.linalg.solve(precision[gap][:, gap], pull)
    return filled
