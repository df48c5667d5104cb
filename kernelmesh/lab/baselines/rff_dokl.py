"""RFF-DOKL (Bouboulis, Chouvardas and Theodoridis): mix with the neighbours, then take a step."""

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.lab.baselines.exchange import ExchangingLearner, OneKernelSettings
from kernelmesh.learners.base import Forecast, Method, Seat
from kernelmesh.learners.omkl import problem
from kernelmesh.model.batch import Batch
from kernelmesh.model.file import Model
from kernelmesh.model.schema import Schema


def prepare(schema: Schema, sample: Batch, settings: OneKernelSettings) -> Arrays:
    (rng,) = np.random.default_rng(settings.seed).spawn(1)
    phases = rng.uniform(0, 2 * np.pi, settings.frequencies)
    return problem.prepare(schema, sample, settings) | {"phases": phases}


def phased_features(angles: Floats, phases: Floats) -> Floats:
    return np.cos(angles + phases) * (2 / len(phases)) ** 0.5


class RffDokl(ExchangingLearner):
    CLASS_LOSS = "hinge"
    FEATURES_PER_FREQUENCY = 1

    def __init__(self, model: Model, seat: Seat) -> None:
        super().__init__(model, seat)
        self._phases = model.arrays["phases"]

    def predict(self, inputs: Floats) -> Forecast:
        return self.problem.forecast(self._features(inputs) @ self._mixed())

    def take_step(self, inputs: Floats, targets: Floats, step: float) -> tuple[Floats, Floats]:
        features, mixed = self._features(inputs), self._mixed()
        scores = features @ mixed
        slopes = self.problem.loss.slope(scores, self.problem.within_reach(targets, scores))
        return scores, mixed - step * (features.T * slopes + 2 * self.settings.ridge * mixed)

    def _features(self, inputs: Floats) -> Floats:
        return phased_features(self.problem.angles(inputs)[0], self._phases)

    def _mixed(self) -> Floats:
        """With Metropolis weights."""
        return self.theta + self.neighbours.pull(self.theta, degree_offset=1)[1]


METHOD = Method("rff-dokl", OneKernelSettings, prepare, RffDokl)
