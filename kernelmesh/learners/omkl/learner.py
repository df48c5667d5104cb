"""One node's side of OMKL: gather gradients against the shared model, and publish their mean."""

import numpy as np
from msgspec import Struct

from kernelmesh import stored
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


class Sums(Struct):
    """Over the samples since the last step, without the ridge term."""

    samples: int
    gradients: Floats  # (kernels, features, outputs)
    losses: Floats  # (kernels,)

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Sums":
        return cls(0, np.zeros(shape), np.zeros(shape[0]))


class OmklState(Struct):
    sums: Sums
    rng: tuple[int, ...]  # the Mersenne Twister's words, and then its position


class OmklLearner(Learner):
    def __init__(self, model: Model, context: NodeContext) -> None:
        self._settings = settings = settings_of(model, OmklSettings)
        self._problem = Problem(model, settings)
        shape = parameter_shape(self._problem, settings)
        self._layout = make_layout(shape)
        self.awaits_acknowledgement = settings.nodes > 1
        self._rng = context.rng
        self._shared = SharedModel(np.zeros(shape), np.full(shape[0], 1 / shape[0]), 0, 0)
        self._sums = Sums.empty(shape)

    def save(self) -> bytes:
        return stored.encode(OmklState(self._sums, self._rng.getstate()[1]))

    def load(self, state: bytes) -> None:
        saved = stored.decode(state, OmklState)
        self._sums = saved.sums
        self._rng.setstate((self._rng.VERSION, saved.rng, None))

    def follow(self, shared: SharedModel) -> None:
        self._shared = shared

    def predict(self, inputs: Floats) -> Estimate:
        return self._mix(self._problem.features(inputs) @ self._shared.thetas)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        problem = self._problem
        features = problem.features(inputs)
        scores = features @ self._shared.thetas  # (kernels, rows, outputs)
        targets = problem.within_reach(problem.targets(labels), scores)
        self._sums.samples += len(labels)
        self._sums.gradients += features.mT @ problem.loss.slope(scores, targets)
        self._sums.losses += problem.loss.value(scores, targets).sum(axis=(1, 2))
        return self._mix(scores)

    def stride(self) -> int:
        # A full batch that is still here is being held back, and more rows can only join it.
        lacking = self._settings.batch - self._sums.samples
        return lacking if lacking > 0 else _HELD_BACK_STRIDE

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        settings, shared, sums = self._settings, self._shared, self._sums
        if sums.samples < settings.batch:
            return None
        thetas = shared.thetas.reshape(len(sums.losses), -1)
        gradients = sums.gradients.reshape(thetas.shape) / sums.samples
        gradients += 2 * settings.ridge * thetas
        losses = sums.losses / sums.samples + settings.ridge * np.vecdot(thetas, thetas)

        # The round comes from the ledger, so a node that joins late takes steps as small as the
        # rest. A fleet larger than the model file says would overshoot, unless each takes less.
        nodes = max(settings.nodes, shared.origins)
        weight = (1 + shared.steps // nodes) ** -settings.decay * settings.nodes / nodes
        increment = self._encode(published, weight * gradients, (weight * losses).tolist())
        self._sums = Sums.empty(shared.thetas.shape)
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
            draws = uniforms(self._rng, units.size)
            steps, codes = quantize(units, levels, draws, self._layout.round_step)
        else:
            steps, codes = np.ones(len(units)), np.rint(units).astype(np.int64)
        codes = codes.ravel()
        # Under lasting skew the origins' sums drift apart. One at the ledger's limit stays there.
        codes[published.vector * np.sign(codes) > LARGEST_SUM] = 0

        # Hedge depends only on the differences between losses, which are shorter to send.
        least = min(losses)
        excesses = [(loss - least) * UNITS_PER_LOSS for loss in losses]
        samples, steps_taken, *totals = published.figures
        totals = [min(a + round(b), LARGEST_SUM) for a, b in zip(totals, excesses, strict=True)]
        figures = (samples + self._sums.samples, steps_taken + 1, *totals)
        return Increment(figures, tuple(map(int, steps.tolist())), codes)
