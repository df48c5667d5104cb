"""Exact least squares on each node, reconciled by Douglas-Rachford splitting."""

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.base import Forecast, Learner, Method, Pooling, Seat, Standing
from kernelmesh.learners.settings import Settings
from kernelmesh.model.batch import Batch
from kernelmesh.model.features import Features, fit_features
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Spread
from kernelmesh.model.schema import Schema
from kernelmesh.wire.update import Contribution, Increment, Layout

UNIT = 2.0**-24


def prepare(schema: Schema, sample: Batch, settings: Settings) -> Arrays:
    spread = Spread() if schema.classes else Spread.of(sample.labels)
    arrays = fit_features(schema, sample.inputs, np.random.default_rng(settings.seed))
    return arrays | {"target": np.array([spread.mean, spread.deviation])}


class ConsensusPooling(Pooling[Floats]):
    def __init__(self, model: Model) -> None:
        self.prior = model.arrays["prior"][:, None]
        classes = len(model.schema.classes)
        self.shape = (len(self.prior), classes if classes > 2 else 1)
        self.layout = Layout(1, (self.shape[0] * self.shape[1],))
        self.total_layout = Layout(1, self.layout.blocks)

    def pool(self, contributions: tuple[Contribution, ...]) -> Floats:
        total, weight = np.zeros(self.layout.size), 0.0
        for each in contributions:
            total += 0.6 * max(each.figures[0], 0) * UNIT * each.vector
            weight += 0.6 * max(each.figures[0], 0)
        return total.reshape(self.shape) / (weight + self.prior)

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        counts = [max(each.figures[0], 0) for each in contributions]
        return [Standing(count, count / max(1, sum(counts))) for count in counts]

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        count = sum(each.samples for each in self.standings(contributions))
        step = self.total_layout.round_step(0.2 / (count + 30) ** 0.5 / UNIT)
        change = self.pool(contributions).ravel() / UNIT - published.vector
        codes = np.rint(change / step).astype(np.int64)
        return Increment((count,), (step,), codes) if codes.any() else None

    def read_total(self, total: Contribution) -> Floats:
        return total.vector.reshape(self.shape) * UNIT


class Consensus(Learner):
    STATE = ("count", "gram", "moment", "dual", "noise", "checked", "settles")

    def __init__(self, model: Model, seat: Seat) -> None:
        self._features = Features(model.schema, model.arrays)
        self._basis = model.arrays["basis"]
        self._centre, self._scale = model.arrays["target"]
        self._classes = len(model.schema.classes)
        self._pooling = ConsensusPooling(model)
        self.shared, self.moment, self.dual = np.zeros((3, *self._pooling.shape))
        self.gram = np.zeros((len(self.shared),) * 2)
        self.count, self.checked, self.settles, self.noise = 0, 0, 0, 1.0

    def follow(self, shared: Floats) -> None:
        self.shared = shared

    def stride(self) -> int:
        return max(4, self.count // 10)

    def predict(self, inputs: Floats) -> Forecast:
        return self._forecast(self._features.raw(inputs) @ self._basis @ self.shared)

    def _forecast(self, scores: Floats) -> Forecast:
        if not self._classes:
            values = scores[:, 0] * self._scale + self._centre
            reach = 1.645 * self.noise**0.5 * self._scale
            return Forecast(values, values, values[:, None] + [-reach, reach])
        scores = np.hstack([-scores, scores]) if self._classes == 2 else scores
        odds, values = np.exp(1.5 * scores), scores.argmax(axis=1).astype(float)
        return Forecast(values, values, None, odds / odds.sum(axis=1, keepdims=True))

    def learn(self, inputs: Floats, labels: Floats, served: Forecast | None = None) -> Forecast:
        features = self._features.raw(inputs) @ self._basis
        scores = features @ self.shared
        forecast = self._forecast(scores)
        if self._classes:
            targets = 2.0 * (labels[:, None] == np.arange(self._classes)[-scores.shape[1] :]) - 1
        else:
            targets = np.clip((labels[:, None] - self._centre) / self._scale, -8, 8)
        self.gram += features.T @ features
        self.moment += features.T @ targets
        self.count += len(labels)
        rate = len(labels) / max(len(labels), min(self.count, 50))
        self.noise += rate * (float(np.mean((targets - scores) ** 2)) + 1e-6 - self.noise)
        return forecast

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        count = self.count
        if count >= self.checked + (4 if paused else max(4, 0.1 * self.checked)):
            self.checked, self.settles = count, 30
        elif paused and self.settles and count == self.checked:
            self.settles -= 1
        else:
            return None
        rho = 0.6 * count
        pull = self.moment - self.dual + rho * self.shared
        local = np.linalg.solve(self.gram + rho * np.eye(len(pull)), pull)
        dual = self.dual + rho * (local - self.shared)
        change = (local + dual / rho).ravel() - published.vector * UNIT
        if count * np.mean(change**2) < 0.2 * self.noise and count < 1.5 * published.figures[0]:
            return None
        self.dual = dual
        step = self._pooling.layout.round_step((self.noise / (count + 30)) ** 0.5 / UNIT)
        return Increment((count,), (step,), np.rint(change / UNIT / step).astype(np.int64))


METHOD = Method("consensus", Settings, prepare, Consensus, ConsensusPooling, lockstep=False)
