"""The shared model: a slow model, plus a fast correction.

slow       = Σ trust · curvature · site vector / (Σ trust · curvature + ridge)
correction = the median of the origins' corrections, coordinate by coordinate
"""

from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Examples, Pooling, Standing
from kernelmesh.learners.consensus import quantizer
from kernelmesh.learners.consensus.intervals import NORMAL_REACH
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.ranges import RANGE_SCALE, Ranges, RangesState
from kernelmesh.learners.consensus.report import (
    CLOCK_TICK,
    UNIT,
    UNITS,
    Blocks,
    Report,
    loss_level,
    reach_level,
    weight_level,
)
from kernelmesh.learners.consensus.stand_in import statistics_of
from kernelmesh.learners.consensus.vote import VOTING_RULES, Vote
from kernelmesh.model.file import Model
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Increment

_RIDGE = 0.7
_EARLY_SAMPLES = 1000  # after which the early ridge has halved
_FIRST_SAMPLES = 100
_STALE_HALF_LIVES = 8  # after which an origin's correction counts as none
# A centre publishes when the total has moved this far, in variances of its own statistical noise.
_TOTAL_CHANGE = 0.15
_TOTAL_STEP = 0.5  # in deviations of that noise
_TOTAL_CORRECTION_STEP = 0.1  # in deviations of a label's noise
# A larger fleet has less noise, so it waits for more of it, or each node would get more messages.
_PROMPT_FLEET = 20
# Nodes need the evidence of drift only within these bounds, and a figure that holds still is cheap.
_LEAST_DRIFT, _MOST_DRIFT = 0, 3
# An origin reports the larger of two signs of drift, whose mean is 0.56 by chance. The rest is so
# that in a large fleet the slightest bias is not significant.
_DRIFT_ALLOWANCE = 0.9
_WIDEST_REACH = 3.0  # times the median
_BLOCK = 32


@dataclass(frozen=True, slots=True)
class Shared:
    fleet: Report
    slow: Floats  # (coordinates, outputs)
    correction: Floats  # (regressors, outputs)
    ranges: Integers  # of the inputs that have labels
    ridge: Floats  # (coordinates,) precisions
    # (features, outputs) weights on raw features: of the shared model, the slow one and its trend.
    weights: Floats
    slow_weights: Floats
    trend_weights: Floats | None


class ConsensusPooling(Pooling[Shared]):
    def __init__(self, model: Model) -> None:
        self._problem = Problem.of(model)
        self._settings = self._problem.settings
        self._blocks = Blocks(self._problem)
        self.layout = self.total_layout = self._blocks.layout
        constants = (
            *(_RIDGE, _FIRST_SAMPLES, _EARLY_SAMPLES, _STALE_HALF_LIVES, _WIDEST_REACH),
            *(_DRIFT_ALLOWANCE, _LEAST_DRIFT, _MOST_DRIFT, UNITS, VOTING_RULES, RANGE_SCALE),
        )
        self.rules = repr((self._settings, self.layout.blocks, *constants))

    def pool(self, contributions: tuple[Contribution, ...]) -> Shared:
        vote, blocks = self._vote(contributions), self._blocks
        weights = vote.weights
        fleet = _summary(vote, sum(weights))
        total, ranges = np.zeros(blocks.site.stop), self.layout.empty.vector[blocks.ranges]
        # In blocks, so that the copy stays small however large the fleet is.
        for start in range(0, len(contributions), _BLOCK):
            vectors = np.array([each.vector for each in contributions[start : start + _BLOCK]])
            some = np.array(weights[start : start + _BLOCK])
            total += some.dot(vectors[:, blocks.site])
            ranges = np.maximum(ranges, vectors[some > 0, blocks.ranges].max(axis=0, initial=0))
        mean = UNIT * total.reshape(self._problem.shape) / (sum(weights) or 1)
        slow = mean * _shares(fleet, ridge_for(self._problem, fleet))[:, None]
        if vote.served != vote.regime:
            fleet = fleet._replace(weight_level=0)
        return _shared(self._problem, fleet, slow, self._median(contributions, vote), ranges)

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        vote = self._vote(contributions)
        total, suspicions = sum(vote.weights) or 1.0, map(vote.suspicion, vote.reports)
        return [
            Standing(max(report.samples, 0), weight / total, bool(suspicion), suspicion)
            for report, weight, suspicion in zip(
                vote.reports, vote.weights, suspicions, strict=True
            )
        ]

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        true, held, layout = self.pool(contributions), self.read_total(published), self.layout
        new, old, detail = true.fleet, held.fleet, self._settings.detail
        variance = new.loss / (new.curvature + 100) / detail
        slow = quantizer.quantize(held.slow, true.slow, _TOTAL_STEP * variance**0.5, layout)
        patience = max(1.0, len(contributions) / _PROMPT_FLEET) ** 0.5
        learned = freedom(true) * self._problem.shape[1]
        is_news = (new.regime, new.vote, new.floor) != (old.regime, old.vote, old.floor)
        is_news |= new.drift != old.drift
        is_news |= not old.weight / 2 <= new.weight <= 2 * old.weight
        # Nodes date their reports by the total's count of samples.
        is_news |= new.samples > 1.25 * old.samples + _EARLY_SAMPLES
        if not is_news and slow.squared_length <= _TOTAL_CHANGE * patience * variance * learned:
            slow, new = quantizer.NO_CHANGE, old._replace(samples=new.samples)
        step = _TOTAL_CORRECTION_STEP * (new.loss / detail) ** 0.5
        correction = quantizer.quantize(held.correction, true.correction, step, layout)
        if not (is_news or slow.step or correction.step):
            return None
        return quantizer.increment(new, slow, correction, quantizer.exact(held.ranges, true.ranges))

    def read_total(self, total: Contribution) -> Shared:
        blocks = self._blocks
        slow, correction = blocks.read(total, blocks.site), blocks.read(total, blocks.correction)
        return _shared(
            self._problem, Report._make(total.figures), slow, correction, blocks.read_ranges(total)
        )

    def _vote(self, contributions: tuple[Contribution, ...]) -> Vote:
        reports = [Report._make(each.figures) for each in contributions]
        return Vote(reports, self._settings.miscalibrated_loss)

    def imitate(self, examples: Examples) -> Contribution:
        problem, samples = self._problem, examples.fleet.samples
        statistics = statistics_of(problem, examples)
        loss = examples.fleet.loss / problem.loss.scale**2
        fleet = _summary(Vote([], 0), samples * statistics.weight / statistics.samples)._replace(
            samples=samples,
            drift=_MOST_DRIFT * examples.fleet.is_drifting,
            loss_level=loss_level(loss),
            reach_level=reach_level(NORMAL_REACH * loss**0.5),
        )
        zero, share = np.zeros(problem.shape), min(statistics.samples / samples, 1.0)
        ranges = Ranges(problem, RangesState.start(len(problem.features.scaler.numbers)))
        ranges.note_labelled(problem.features.columns(examples.inputs))
        vector = self.layout.empty.vector.copy()
        slow = statistics.fit(zero, share * ridge_for(problem, fleet), zero)
        vector[self._blocks.site] = (slow / UNIT).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).ravel()
        vector[self._blocks.ranges] = ranges.state.levels()
        return Contribution(fleet, vector)

    def _median(self, contributions: tuple[Contribution, ...], vote: Vote) -> Floats:
        """Among an even number, no change is one more vote, so one of two cannot move it."""
        block = self._blocks.correction
        since = (vote.samples - _STALE_HALF_LIVES * self._settings.half_life) // CLOCK_TICK
        fresh = [
            contribution.vector[block]
            for contribution, report in zip(contributions, vote.reports, strict=True)
            if report.correcting and report.clock >= since and report.vote == vote.regime
        ]
        voters = sum([report.vote == vote.regime for report in vote.live])
        votes = np.zeros((max(voters, len(fresh)) | 1, block.stop - block.start))
        if fresh:
            votes[: len(fresh)] = fresh
            votes.sort(axis=0)
        return UNIT * votes[len(votes) // 2].reshape(self._problem.corrected, -1)


def nothing_shared(problem: Problem) -> Shared:
    correction = np.zeros((problem.corrected, problem.shape[1]))
    ranges = np.zeros(Blocks(problem).layout.blocks[-1], np.int64)
    return _shared(problem, _summary(Vote([], 0), 0), np.zeros(problem.shape), correction, ranges)


def ridge_for(problem: Problem, fleet: Report) -> Floats:
    """Noisier labels need more shrinking, as does a young model, whose site vectors are coarse."""
    youth = 1 / (1 + fleet.weight / _EARLY_SAMPLES)
    # On few samples a loss is erratic, and every change in the ridge rescales the weak coordinates.
    loss = min(max(fleet.loss, _FIRST_SAMPLES**2 / (_FIRST_SAMPLES + fleet.weight) ** 2, 3e-4), 1.0)
    noise = min(loss**0.5, 10 * loss)
    return problem.prior * (_RIDGE * noise * (1 + problem.settings.early_ridge * youth))


def _shared(
    problem: Problem, fleet: Report, slow: Floats, correction: Floats, ranges: Integers
) -> Shared:
    ridge, outputs = ridge_for(problem, fleet), slow.shape[1]
    served = _denoised(problem, fleet, slow, ridge) if fleet.floor > 0 and fleet.weight else slow
    weights = slow_weights = problem.weights(served)
    if np.count_nonzero(correction):
        gains, strongest = correction[1 : 1 + outputs], correction[1 + outputs :]
        weights = slow_weights + slow_weights.dot(gains) + problem.weights(strongest)
        weights[0] += correction[0]  # the first raw feature is 1
    trend = problem.trend(slow)
    return Shared(fleet, slow, correction, ranges, ridge, weights, slow_weights, trend)


def _denoised(problem: Problem, fleet: Report, slow: Floats, ridge: Floats) -> Floats:
    """Shrink toward a constant by the share of the rest that is noise, as James and Stein did.

    Above a floor, noise would otherwise raise the mean of the predictions.
    """
    constant = (problem.basis[0] / problem.prior)[:, None]
    level = constant * np.vdot(constant, slow) / np.vdot(constant, constant)
    noise = _freedom(fleet, ridge) * fleet.loss / fleet.curvature
    return level + (slow - level) * max(1 - noise / (np.square(slow - level).sum() + 1e-30), 0.0)


def freedom(shared: Shared) -> float:
    """How many coordinates the samples decide, and not the ridge."""
    return max(1.0, _freedom(shared.fleet, shared.ridge))


def _freedom(fleet: Report, ridge: Floats) -> float:
    return float(np.square(_shares(fleet, ridge)).sum())


def _shares(fleet: Report, ridge: Floats) -> Floats:
    """How much of each coordinate the ridge leaves."""
    return fleet.curvature / (fleet.curvature + ridge)


def _summary(vote: Vote, weight: float) -> Report:
    # A new site may be like any of them, but not like a broken one.
    reaches = sorted([report.reach for report in vote.counted]) or [2.0]
    most = _WIDEST_REACH * reaches[len(reaches) // 2]
    reach = (sum([min(each, most) ** 2 for each in reaches]) / len(reaches)) ** 0.5
    floors = {report.floor for report in vote.counted}
    drift = (
        sum([each.drift - _DRIFT_ALLOWANCE for each in vote.counted])
        / max(len(vote.counted), 1) ** 0.5
    )
    return Report(
        samples=min(vote.samples, MAX_MAGNITUDE),
        clock=0,
        weight_level=weight_level(weight),
        loss_level=loss_level(vote.loss),
        reach_level=reach_level(reach),
        regime=vote.regime,
        vote=max(round(100 * vote.against), int(vote.against > 0)),
        drift=int(min(max(drift, _LEAST_DRIFT), _MOST_DRIFT)),
        correcting=0,
        miscalibrated=0,
        floor=-1 if -1 in floors else int(1 in floors),
    )
