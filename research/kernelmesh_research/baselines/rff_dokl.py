"""RFF-DOKL (Bouboulis, Chouvardas and Theodoridis): mix with the neighbours, then take a step."""

from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import ArrayGroup, Arrays, Floats
from kernelmesh.learners.base import Estimate, Method, NodeContext
from kernelmesh.learners.omkl import problem
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh_research.baselines.exchange import ExchangingLearner, OneKernelSettings


@dataclass(frozen=True)
class PhaseArrays(ArrayGroup):
    phases: Floats  # (frequencies,)


def prepare(schema: Schema, sample: Batch, settings: OneKernelSettings) -> Arrays:
    (rng,) = np.random.default_rng(settings.seed).spawn(1)
    phases = rng.uniform(0, 2 * np.pi, settings.frequencies)
    return problem.prepare(schema, sample, settings) | PhaseArrays(phases).to_arrays()


def phased_features(angles: Floats, phases: Floats) -> Floats:
    return np.cos(angles + phases) * (2 / len(phases)) ** 0.5


class RffDokl(ExchangingLearner):
    CLASS_LOSS = "hinge"
    FEATURES_PER_FREQUENCY = 1

    def __init__(self, model: Model, context: NodeContext) -> None:
        super().__init__(model, context)
        self._phases = PhaseArrays.from_arrays(model.arrays).phases

    def predict(self, inputs: Floats) -> Estimate:
        return self.problem.estimate(self._features(inputs) @ self._mixed())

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
