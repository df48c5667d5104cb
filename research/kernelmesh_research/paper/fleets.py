"""Whole fleets on a full mesh as arrays, with many step schedules side by side.

This is for searches and the large tables, where the learners would take hours. Tests hold it to
the simulator's predictions. Shapes are S schedules, P kernels, J rows a round and F features.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners import omkl
from kernelmesh.learners.base import Method
from kernelmesh.learners.losses import LossName
from kernelmesh.learners.omkl.problem import Problem
from kernelmesh.learners.omkl.settings import GradientSettings, OmklSettings
from kernelmesh.learners.settings import settings_of
from kernelmesh.sim.stream import Stream
from kernelmesh.wire.qsgd import quantize
from kernelmesh_research.baselines import rf_admm, rff_dokl
from kernelmesh_research.baselines.exchange import OneKernelSettings

Schedule = tuple[float, float]  # the settings `step` and `decay`

_ROUNDS_PER_CHUNK = 20


class Fleets(ABC):
    """For a stream dealt round-robin, of a quantity or two classes."""

    METHOD: ClassVar[Method]
    CLASS_LOSS: ClassVar[LossName] = "logistic"

    def __init__(
        self, stream: Stream, options: Mapping[str, object], schedules: Sequence[Schedule] = ()
    ) -> None:
        """With no schedules, there is one fleet, on the schedule in `options`."""
        self.model = stream.build_model(self.METHOD, options)
        settings = settings_of(self.model, self.METHOD.settings)
        assert isinstance(settings, GradientSettings)
        self.problem = Problem(self.model, settings, self.CLASS_LOSS)
        self.ridge = settings.ridge
        self._stream = stream
        self._round_rows = stream.nodes
        self._steps, self._decays = np.array(schedules or [(self.problem.step, settings.decay)]).T
        self._start()

    def rounds(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Each round's features (P, J, F), targets (J,) and steps (S,)."""
        batch, size = self._stream.batch, self._round_rows
        for start in range(0, len(batch), size * _ROUNDS_PER_CHUNK):
            chunk = batch[start : start + size * _ROUNDS_PER_CHUNK]
            features, targets = self._features(chunk.inputs), self.problem.targets(chunk.labels)
            for first in range(0, len(chunk), size):
                steps = self._steps / (1 + (start + first) // size) ** self._decays
                yield features[:, first : first + size], targets[first : first + size, 0], steps

    def predictions(self) -> Floats:
        """Run the stream, and return (S, rows) predictions made before learning."""
        scores = np.hstack([self.learn(*each) for each in self.rounds()])
        return np.array([self.problem.estimate(each[:, None]).values for each in scores])

    @abstractmethod
    def learn(self, features: Floats, targets: Floats, steps: Floats) -> Floats:
        """Take one round, and return its (S, J) scores."""

    @abstractmethod
    def _start(self) -> None: ...

    def _features(self, inputs: Floats) -> Floats:
        return self.problem.features(inputs)

    def _slopes(self, scores: Floats, targets: Floats) -> Floats:
        return self.problem.loss.slope(scores, self.problem.within_reach(targets, scores))


class OmklFleets(Fleets):
    METHOD = omkl.METHOD

    def _start(self) -> None:
        settings = settings_of(self.model, OmklSettings)
        if settings.levels and settings.batch > 1:
            raise ValueError("quantized mini-batches need the simulator")
        self._round_rows *= settings.batch
        self._levels = settings.levels
        self._rng = np.random.default_rng(settings.seed).spawn(1)[0]
        self.thetas = np.zeros((self.problem.kernels, len(self._steps), 2 * settings.frequencies))
        self._log_weights = np.zeros(self.thetas.shape[:2])

    def weights(self) -> Floats:
        """(P, S)"""
        weights = np.exp(self._log_weights - self._log_weights.max(axis=0))
        return weights / weights.sum(axis=0)

    def gradients(self, features: Floats, targets: Floats) -> Floats:
        """Each node's, as (P, S, J, F)."""
        slopes = self._slopes(self.thetas @ features.mT, targets)
        return slopes[..., None] * features[:, None] + 2 * self.ridge * self.thetas[:, :, None]

    def learn(self, features: Floats, targets: Floats, steps: Floats) -> Floats:
        problem, thetas = self.problem, self.thetas
        scores = thetas @ features.mT  # (P, S, J)
        served = np.einsum("ps,psj->sj", self.weights(), scores)
        losses = problem.loss.value(scores, problem.within_reach(targets, scores)).mean(axis=2)
        self._log_weights -= steps * (losses + self.ridge * np.vecdot(thetas, thetas))
        if self._levels:
            exact = self.gradients(features, targets)
            sizes, codes = quantize(
                exact.reshape(-1, exact.shape[3]), self._levels, self._rng.random(exact.size)
            )
            mean = (sizes[:, None] * codes).reshape(exact.shape).mean(axis=2)
        else:
            mean = self._slopes(scores, targets) @ features / len(targets) + 2 * self.ridge * thetas
        thetas -= steps[:, None] * mean
        return served


class RffDoklFleets(Fleets):
    """On a full mesh, Metropolis mixing leaves every node with the mean."""

    METHOD = rff_dokl.METHOD
    CLASS_LOSS = rff_dokl.RffDokl.CLASS_LOSS

    def _start(self) -> None:
        self._phases = rff_dokl.PhaseArrays.from_arrays(self.model.arrays).phases
        self._means = np.zeros((len(self._steps), len(self._phases)))

    def _features(self, inputs: Floats) -> Floats:
        return rff_dokl.phased_features(self.problem.angles(inputs), self._phases)

    def learn(self, features: Floats, targets: Floats, steps: Floats) -> Floats:
        scores = self._means @ features[0].T
        mean = self._slopes(scores, targets) @ features[0] / len(targets)
        self._means -= steps[:, None] * (mean + 2 * self.ridge * self._means)
        return scores


class RfAdmmFleets(Fleets):
    METHOD = rf_admm.METHOD

    def _start(self) -> None:
        size = 2 * settings_of(self.model, OneKernelSettings).frequencies
        # Single precision, as on the wire. These arrays are large, and it halves the time.
        shape = (len(self._steps), self._stream.nodes, size)
        self._thetas, self._duals = np.zeros((2, *shape), np.float32)

    def learn(self, features: Floats, targets: Floats, steps: Floats) -> Floats:
        thetas, nodes, rows = self._thetas, self._stream.nodes, len(targets)
        features = features[0].astype(np.float32)
        served = np.vecdot(thetas[:, :rows], features)
        if rows < nodes:  # the last round
            return served
        penalty = (1 / steps[:, None, None]).astype(np.float32)
        curvature = penalty + 2 * self.ridge
        pull = (thetas.mean(axis=1, keepdims=True) - thetas) * (penalty * nodes / (2 * nodes - 2))
        self._duals -= pull
        centres = (penalty * thetas + pull - self._duals) / curvature
        scores, reach = np.vecdot(centres, features).astype(float), 1 / curvature[:, 0]
        targets = self.problem.within_reach(targets, scores)
        slopes = rf_admm.implicit_slope(self.problem.loss_name, scores, targets, reach)
        self._thetas = centres - (slopes * reach).astype(np.float32)[..., None] * features
        return served


FLEETS = {each.METHOD.name: each for each in (OmklFleets, RffDoklFleets, RfAdmmFleets)}
