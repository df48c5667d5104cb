"""Samples that can be told apart by their labels, and tiny models to learn them with."""

from functools import cache

import numpy as np

from kernelmesh import stored
from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Estimate, Learner, Method
from kernelmesh.learners.registry import live_method
from kernelmesh.member.calibrating import Calibrating
from kernelmesh.member.node import Node
from kernelmesh.member.score import Score
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from tests.faults.tally import TALLY

SCHEMA = Schema((Input("x"),), "y")
_INPUTS = np.random.default_rng(0).normal(size=(1 << 16, 1))
_LABELS = np.sin(2 * _INPUTS[:, 0]) + np.random.default_rng(1).normal(0, 0.1, len(_INPUTS))
SAMPLES = Batch(_INPUTS, _LABELS)
_NUMBERS = {label: number for number, label in enumerate(_LABELS.tolist())}


class Witness(Score):
    """Stands in for a node's score, so it sees what is learned and is saved with the learner."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.learned = np.zeros(0, np.int64)  # places in SAMPLES

    def add(self, estimate: Estimate, labels: Floats, learner: Learner) -> None:
        super().add(estimate, labels, learner)
        self.learned = np.append(self.learned, [_NUMBERS[label] for label in labels.tolist()])

    def save(self) -> bytes:
        return stored.encode((super().save(), self.learned))

    def load(self, data: bytes) -> None:
        score, self.learned = stored.decode(data, tuple[bytes, Integers])
        super().load(score)


class WitnessedNode(Node):
    def _start_job(self, models: list[Model]) -> Calibrating:
        self.score = Witness(self.model)
        return Calibrating(self.participant, self.pending, self.score)


@cache
def small_model(name: str, **options: object) -> tuple[Model, Method]:
    method = TALLY if name == TALLY.name else live_method(name)
    if name == "omkl":
        options = {"frequencies": 2, "nodes": 4} | options
    return method.build_model(SCHEMA, SAMPLES[:40], options), method
