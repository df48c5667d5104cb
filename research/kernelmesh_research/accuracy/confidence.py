"""Whether intervals and probabilities mean what they say."""

from dataclasses import replace

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Method, NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.learners.consensus.learner import Consensus
from kernelmesh.model.file import Model

_BINS = 10


class Recorder:
    """Its `method` is the default one, but keeps its learners, and every estimate and label."""

    def __init__(self) -> None:
        estimates: list[Estimate] = []
        outcomes: list[Floats] = []

        class Recording(Consensus):
            def learn(
                self, inputs: Floats, labels: Floats, served: Estimate | None = None
            ) -> Estimate:
                estimates.append(super().learn(inputs, labels, served))
                outcomes.append(labels[: len(estimates[-1].values)])
                return estimates[-1]

        def seat_learner(model: Model, context: NodeContext) -> Consensus:
            self.learners.append(Recording(model, context))
            return self.learners[-1]

        self._estimates, self._outcomes = estimates, outcomes
        self.learners: list[Consensus] = []
        self.method: Method = replace(METHOD, learner=seat_learner)

    def reliability(self) -> float:
        """For regression the intervals' coverage, and for classes the calibration error."""
        estimate, labels = Estimate.join(self._estimates), np.concatenate(self._outcomes)
        if estimate.interval is not None:
            return coverage(estimate.interval, labels)
        assert estimate.probabilities is not None
        return calibration_error(estimate.probabilities, labels)


def coverage(intervals: Floats, labels: Floats) -> float:
    return float(np.mean((intervals[:, 0] <= labels) & (labels <= intervals[:, 1])))


def calibration_error(probabilities: Floats, labels: Floats) -> float:
    """The mean gap between the likeliest class's probability and how often it is right."""
    claimed = probabilities.max(axis=1)
    gaps = claimed - (probabilities.argmax(axis=1) == labels)
    return float(np.abs(np.bincount((claimed * _BINS).astype(int), gaps)).sum() / len(labels))
