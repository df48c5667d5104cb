"""Each node repeats its last label. On a stream in time order that can be hard to beat."""

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.base import Forecast, Learner, Method, Seat
from kernelmesh.learners.settings import Settings
from kernelmesh.limits import MAX_BATCH_ROWS
from kernelmesh.model.batch import Batch
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Spread
from kernelmesh.model.schema import Schema


def prepare(schema: Schema, sample: Batch, settings: Settings) -> Arrays:
    """Before any label, a node guesses what the other methods do: the mean, or the first class."""
    return {"guess": np.array([0.0 if schema.classes else Spread.of(sample.labels).mean])}


class LastLabel(Learner):
    STATE = ("last",)

    def __init__(self, model: Model, seat: Seat) -> None:
        self.last = float(model.arrays["guess"][0])

    def predict(self, inputs: Floats) -> Forecast:
        values = np.full(len(inputs), self.last)
        return Forecast(values, values)

    def learn(self, inputs: Floats, labels: Floats, served: Forecast | None = None) -> Forecast:
        values = np.concatenate([[self.last], labels[:-1]])
        self.last = float(labels[-1])
        return Forecast(values, values)

    def stride(self) -> int:
        return MAX_BATCH_ROWS


METHOD = Method("last-label", Settings, prepare, LastLabel, lockstep=False)
