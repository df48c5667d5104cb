"""Every row in one place: exact ridge regression on the consensus features, refitted each row."""

from dataclasses import replace

import numpy as np

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.learners import consensus
from kernelmesh.learners.base import Estimate, Learner, NodeContext, Note
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.model.file import Model

_BLOCK_ROWS = 64


class PooledRidge(Learner):
    """Recursive least squares. Its notes are the raw rows, so that it pays for moving them."""

    def __init__(self, model: Model, context: NodeContext) -> None:
        self._problem = Problem(model)
        self.covariance = np.diag(1 / self._problem.prior)
        self.weights = np.zeros(self._problem.shape)
        self._notes: list[Note] = []

    def save(self) -> bytes:
        return stored.encode((self.covariance, self.weights))

    def load(self, state: bytes) -> None:
        self.covariance, self.weights = stored.decode(state, tuple[Floats, Floats])

    def predict(self, inputs: Floats) -> Estimate:
        return self._estimate(self.features(inputs) @ self.weights)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        features = self.features(inputs)
        scores = features @ self.weights
        spread = features @ self.covariance
        # Row i of the Cholesky factor says how the surprises of earlier rows move prediction i.
        factor = np.linalg.cholesky(spread @ features.T + np.eye(len(labels)))
        inverse = np.tril(np.linalg.inv(factor))
        surprises, gains = inverse @ (self._problem.loss.targets(labels) - scores), inverse @ spread
        self.weights += gains.T @ surprises
        self.covariance -= gains.T @ gains
        with np.errstate(over="ignore"):
            rows = np.column_stack([inputs, labels]).astype("<f4")
        self._notes.append(Note(None, rows.tobytes()))
        return self._estimate(scores + np.tril(factor, -1) @ surprises)

    def stride(self) -> int:
        return _BLOCK_ROWS

    def speak(self) -> list[Note]:
        notes, self._notes = self._notes, []
        return notes

    def features(self, inputs: Floats) -> Floats:
        return self._problem.whiten(self._problem.features.raw(inputs))

    def _estimate(self, scores: Floats) -> Estimate:
        values = self._problem.loss.values(scores)
        return Estimate(values, values)


METHOD = replace(consensus.METHOD, name="pooled", learner=PooledRidge, pooling=None)
