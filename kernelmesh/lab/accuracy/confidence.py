"""Whether intervals and probabilities mean what they say."""

from dataclasses import replace

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Forecast, Method, Seat
from kernelmesh.learners.consensus import METHOD
from kernelmesh.learners.consensus.learner import Consensus
from kernelmesh.model.file import Model

_BINS = 10


class Recorder:
    """Its `method` is the default one, but keeps its learners, and every forecast and label."""

    def __init__(self) -> None:
        forecasts: list[Forecast] = []
        outcomes: list[Floats] = []

        class Recording(Consensus):
            def learn(
                self, inputs: Floats, labels: Floats, served: Forecast | None = None
            ) -> Forecast:
                forecasts.append(super().learn(inputs, labels, served))
                outcomes.append(labels[: len(forecasts[-1].values)])
                return forecasts[-1]

        def seat_learner(model: Model, seat: Seat) -> Consensus:
            self.learners.append(Recording(model, seat))
            return self.learners[-1]

        self._forecasts, self._outcomes = forecasts, outcomes
        self.learners: list[Consensus] = []
        self.method: Method = replace(METHOD, learner=seat_learner)

    def reliability(self) -> float:
        """For regression the intervals' coverage, and for classes the calibration error."""
        forecast, labels = Forecast.join(self._forecasts), np.concatenate(self._outcomes)
        if forecast.interval is not None:
            return coverage(forecast.interval, labels)
        assert forecast.probabilities is not None
        return calibration_error(forecast.probabilities, labels)


def coverage(intervals: Floats, labels: Floats) -> float:
    return float(np.mean((intervals[:, 0] <= labels) & (labels <= intervals[:, 1])))


def calibration_error(probabilities: Floats, labels: Floats) -> float:
    """The mean gap between the likeliest class's probability and how often it is right."""
    claimed = probabilities.max(axis=1)
    gaps = claimed - (probabilities.argmax(axis=1) == labels)
    return float(np.abs(np.bincount((claimed * _BINS).astype(int), gaps)).sum() / len(labels))
