"""Each node repeats its last label. On a stream in time order that can be hard to beat."""

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.base import Estimate, Learner, Method, NodeContext
from kernelmesh.learners.settings import Settings
from kernelmesh.limits import MAX_BATCH_ROWS
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Spread
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema


def prepare(schema: Schema, sample: Batch, settings: Settings) -> Arrays:
    """Before any label, a node guesses what the other methods do: the mean, or the first class."""
    return {"guess": np.array([0.0 if schema.classes else Spread.of(sample.labels).mean])}


class LastLabel(Learner):
    STATE = ("last",)

    def __init__(self, model: Model, context: NodeContext) -> None:
        self.last = float(model.arrays["guess"][0])

    def predict(self, inputs: Floats) -> Estimate:
        values = np.full(len(inputs), self.last)
        return Estimate(values, values)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        values = np.concatenate([[self.last], labels[:-1]])
        self.last = float(labels[-1])
        return Estimate(values, values)

    def stride(self) -> int:
        return MAX_BATCH_ROWS


METHOD = Method("last-label", Settings, prepare, LastLabel, lockstep=False)
