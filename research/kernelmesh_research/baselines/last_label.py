"""Each node repeats its last label. On a stream in time order that can be hard to beat."""

from dataclasses import dataclass

import numpy as np

from kernelmesh import stored
from kernelmesh.arrays import ArrayGroup, Arrays, Floats
from kernelmesh.learners.base import Estimate, Learner, Method, NodeContext
from kernelmesh.learners.settings import Settings
from kernelmesh.limits import MAX_BATCH_ROWS
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Spread
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema


@dataclass(frozen=True)
class GuessArrays(ArrayGroup):
    guess: Floats  # (1,)


def prepare(schema: Schema, sample: Batch, settings: Settings) -> Arrays:
    """Before any label, a node guesses what the other methods do: the mean, or the first class."""
    guess = 0.0 if schema.classes else Spread.of(sample.labels).mean
    return GuessArrays(np.array([guess])).to_arrays()


class LastLabel(Learner):
    def __init__(self, model: Model, context: NodeContext) -> None:
        self.last = float(GuessArrays.from_arrays(model.arrays).guess[0])

    def predict(self, inputs: Floats) -> Estimate:
        values = np.full(len(inputs), self.last)
        return Estimate(values, values)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        values = np.concatenate([[self.last], labels[:-1]])
        self.last = float(labels[-1])
        return Estimate(values, values)

    def save(self) -> bytes:
        return stored.encode(self.last)

    def load(self, state: bytes) -> None:
        self.last = stored.decode(state, float)

    def stride(self) -> int:
        return MAX_BATCH_ROWS


METHOD = Method("last-label", Settings, prepare, LastLabel, lockstep=False)
