"""Statistics in place of samples that a node cannot use. They give way as new samples come."""

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Examples
from kernelmesh.learners.consensus.loss import Logistic
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.report import CURVATURE, Report
from kernelmesh.learners.consensus.statistics import SufficientStatistics

_LEAST_PROBABILITY = 1e-3
_FEWEST_TO_COMPARE, _SEVERITY = 50, 3


class StandIn(Struct):
    statistics: SufficientStatistics  # its `samples` are those that it stands for
    regime: int
    # It gives way between these counts of the node's reviewed samples.
    since: int
    until: int

    @classmethod
    def of_earlier_life(cls, report: Report, site: Floats, slow: Floats) -> "StandIn":
        """What the fleet holds under a node's name, from before its disk was wiped."""
        curvature = CURVATURE * report.weight
        # So that the slow model has the loss on it that was reported.
        squares = curvature * float(np.vdot(slow, 2 * site - slow)) + report.weight * report.loss
        statistics = SufficientStatistics(
            curvature * np.eye(len(site)), curvature * site, squares, report.weight, report.samples
        )
        return cls(statistics, report.regime, 0, report.samples)

    def left(self, reviewed: int) -> float:
        """The share of its samples that has yet to be made up."""
        return (self.until - reviewed) / (self.until - self.since)

    def credence(self, samples: SufficientStatistics, slow: Floats) -> float:
        """From 0 to 1. It falls once the model suits the samples better than it does this."""
        if samples.samples < _FEWEST_TO_COMPARE:
            return 1.0
        return min(samples.mean_loss(slow) / self.statistics.mean_loss(slow), 1.0) ** _SEVERITY


def statistics_of(problem: Problem, examples: Examples) -> SufficientStatistics:
    """As if the examples were samples, with labels as noisy as their fleet's."""
    loss, statistics = problem.loss, SufficientStatistics.empty(problem.shape)
    if isinstance(loss, Logistic):
        assert examples.probabilities is not None
        halves = np.log(np.maximum(examples.probabilities, _LEAST_PROBABILITY)) / 2
        halves = np.diff(halves) if loss.outputs == 1 else halves
        scores = halves - loss.centres
        scores -= scores.mean(axis=1, keepdims=True) * (loss.outputs > 1)
    else:
        scores = loss.targets(examples.values)
    weights, targets = loss.linearise(scores, loss.means(scores), np.inf)
    weights *= examples.weights / examples.weights.mean()
    statistics.add(problem.whiten(problem.features.raw(examples.inputs)), weights, targets)
    statistics.squares += statistics.weight * examples.fleet.loss / loss.scale**2
    return statistics
