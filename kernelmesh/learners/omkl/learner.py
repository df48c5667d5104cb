"""One node's side of OMKL: gather gradients against the shared model, and publish their mean."""

import numpy as np

from kernelmesh.arrays import Floats, uniforms
from kernelmesh.learners.base import Estimate, Gauge, Learner, NodeContext
from kernelmesh.learners.omkl.pooling import (
    LARGEST_SUM,
    UNITS_PER_GRADIENT,
    UNITS_PER_LOSS,
    SharedModel,
    make_layout,
    parameter_shape,
)
from kernelmesh.learners.omkl.problem import Problem, within
from kernelmesh.learners.omkl.settings import OmklSettings
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.file import Model
from kernelmesh.wire.qsgd import quantize
from kernelmesh.wire.update import Contribution, Increment

_HELD_BACK_STRIDE = 256
# Far beyond any sound step. It keeps a model that a bad setting has blown up inside the ledger.
_LARGEST_GRADIENT = 1e3


class OmklLearner(Learner):
    STATE = ("gathered", "gradients", "losses", "rng")

    def __init__(self, model: Model, context: NodeContext) -> None:
        self._settings = settings = settings_of(model, OmklSettings)
        self._problem = Problem(model, settings)
        shape = parameter_shape(self._problem, settings)
        self._layout = make_layout(shape)
        self.awaits_acknowledgement = settings.nodes > 1
        self.rng = context.rng
        self._shared = SharedModel(np.zeros(shape), np.full(shape[0], 1 / shape[0]), 0, 0)
        # Sums over the samples since the last step, without the ridge term.
        self.gathered = 0
        self.gradients = np.zeros(shape)
        self.losses = np.zeros(self._problem.kernels)

    def follow(self, shared: SharedModel) -> None:
        self._shared = shared

    def predict(self, inputs: Floats) -> Estimate:
        return self._mix(self._problem.features(inputs) @ self._shared.thetas)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        problem = self._problem
        features = problem.features(inputs)
        scores = features @ self._shared.thetas  # (kernels, rows, outputs)
        targets = problem.within_reach(problem.targets(labels), scores)
        self.gathered += len(labels)
        self.gradients += features.mT @ problem.loss.slope(scores, targets)
        self.losses += problem.loss.value(scores, targets).sum(axis=(1, 2))
        return self._mix(scores)

    def stride(self) -> int:
        # A full batch that is still here is being held back, and more rows can only join it.
        lacking = self._settings.batch - self.gathered
        return lacking if lacking > 0 else _HELD_BACK_STRIDE

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        settings, shared = self._settings, self._shared
        if self.gathered < settings.batch:
            return None
        thetas = shared.thetas.reshape(len(self.losses), -1)
        gradients = self.gradients.reshape(thetas.shape) / self.gathered
        gradients += 2 * settings.ridge * thetas
        losses = self.losses / self.gathered + settings.ridge * np.vecdot(thetas, thetas)

        # The round comes from the ledger, so a node that joins late takes steps as small as the
        # rest. A fleet larger than the model file says would overshoot, unless each takes less.
        nodes = max(settings.nodes, shared.origins)
        weight = (1 + shared.steps // nodes) ** -settings.decay * settings.nodes / nodes
        increment = self._encode(published, weight * gradients, (weight * losses).tolist())
        self.gathered = 0
        self.gradients.fill(0)
        self.losses.fill(0)
        return increment

    def gauges(self) -> list[Gauge]:
        """Kernels are numbered from 1, in the order of their bandwidths."""
        weights = enumerate(self._shared.weights.tolist(), 1)
        return [Gauge("kernel_weight", str(kernel), weight) for kernel, weight in weights]

    def _mix(self, scores: Floats) -> Estimate:
        return self._problem.estimate((scores.T @ self._shared.weights).T)

    def _encode(self, published: Contribution, gradients: Floats, losses: list[float]) -> Increment:
        units = within(gradients, _LARGEST_GRADIENT) * UNITS_PER_GRADIENT
        if levels := self._settings.levels:
            draws = uniforms(self.rng, units.size)
            steps, codes = quantize(units, levels, draws, self._layout.round_step)
        else:
            steps, codes = np.ones(len(units)), np.rint(units).astype(np.int64)
        codes = codes.ravel()
        # Under lasting skew the origins' sums drift apart. One at the ledger's limit stays there.
        codes[published.vector * np.sign(codes) > LARGEST_SUM] = 0

        # Hedge depends only on the differences between losses, which are shorter to send.
        least = min(losses)
        excesses = [(loss - least) * UNITS_PER_LOSS for loss in losses]
        samples, steps_taken, *sums = published.figures
        sums = [min(a + round(b), LARGEST_SUM) for a, b in zip(sums, excesses, strict=True)]
        figures = (samples + self.gathered, steps_taken + 1, *sums)
        return Increment(figures, tuple(map(int, steps.tolist())), codes)
