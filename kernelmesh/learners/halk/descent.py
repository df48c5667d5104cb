"""Gradient descent on a node's own function, pulled toward its neighbours': HALK and GPPM."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from kernelmesh import stored
from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.base import Estimate, Gauge, Learner, NodeContext, Note
from kernelmesh.learners.halk.dictionary import Dictionary, DictionaryState
from kernelmesh.learners.halk.exchange import Exchange, Inquiry
from kernelmesh.learners.halk.notes import LARGEST
from kernelmesh.learners.halk.units import Units, fit_units
from kernelmesh.learners.settings import Settings
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

# Rows predicted at once, which bounds the memory taken by their kernel values.
_BLOCK_ROWS = 1024
_BANDWIDTH_PER_ROOT_WIDTH = 0.6


class DescentSettings(Settings, frozen=True, kw_only=True):
    bandwidth: Annotated[
        float, Meta(ge=0, le=1e30, description="the kernel's sigma; 0 takes 0.6 √(inputs)")
    ] = 0.0
    step: Annotated[
        float, Meta(ge=0, le=1e3, description="the first step; 0 takes 0.5, or 4 for classes")
    ] = 0.0
    decay: Annotated[
        float, Meta(ge=0, le=1, description="a node's t-th step is step / t^decay")
    ] = 0.25
    step_floor: Annotated[
        float, Meta(ge=0, le=1, description="the share of the first step that decay stops at")
    ] = 0.1
    ridge: Annotated[float, Meta(ge=0, le=1, description="lambda, on the kernel norm")] = 1e-5
    parsimony: Annotated[
        float, Meta(ge=0, le=1e6, description="K; more gives fewer atoms and a coarser function")
    ] = 0.04
    max_atoms: Annotated[int, Meta(ge=1, le=2048, description="the dictionary's cap")] = 200
    radius_km: Annotated[
        float, Meta(gt=0, le=1e5, description="nodes further apart are not neighbours")
    ] = 1000.0
    scale_inputs: Annotated[bool, Meta(description="standardise and clip the inputs")] = True
    scale_labels: Annotated[bool, Meta(description="standardise and clip a numeric target")] = True


def prepare(schema: Schema, sample: Batch, settings: DescentSettings) -> Arrays:
    return fit_units(schema, sample, settings.scale_inputs, settings.scale_labels)


class DueStep(Struct):
    """The step for the latest sample, while it waits for answers."""

    point: Floats
    value: float  # of the function there
    slope: float  # of the loss there


class DescentState(Struct):
    function: DictionaryState
    samples: int
    due: DueStep | None


class Descent(Learner):
    """A sample's step waits for the neighbours' answers, but only until the next sample comes.

    In lock step every answer is in time, which gives the published round. An answer that comes
    after its step has been taken pulls on the function in a step of its own.
    """

    def __init__(self, model: Model, context: NodeContext, settings: DescentSettings) -> None:
        self._settings = settings
        self._units = Units(model)
        width = self._units.width
        bandwidth = settings.bandwidth or _BANDWIDTH_PER_ROOT_WIDTH * width**0.5
        self.function = Dictionary(width, max(bandwidth, 1 / LARGEST), settings.max_atoms)
        self.exchange = Exchange(width, context.position, settings.radius_km)
        self.samples = 0
        # The logistic loss curves an eighth as much as the squared loss.
        self._first_step = settings.step or (4.0 if model.schema.classes else 0.5)
        self._due: DueStep | None = None
        self._inquiry = Inquiry(np.zeros(width), set())  # about the latest sample

    @abstractmethod
    def _pull(self, value: float, answers: dict[str, float], step: float) -> float:
        """What the neighbours' values at a point add to the slope of the loss there."""

    @abstractmethod
    def _budget(self, step: float) -> float:
        """How far KOMP may move the function after a step of this size."""

    def predict(self, inputs: Floats) -> Estimate:
        points = self._units.points(inputs)
        blocks = np.split(points, range(_BLOCK_ROWS, len(points), _BLOCK_ROWS))
        return self._units.estimate(np.concatenate([self.function(block) for block in blocks]))

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        self._take_due_step()
        points = self._units.points(inputs)
        scores = self.function(points)
        self.samples += 1
        slope = self._units.loss.slope(scores, self._units.targets(labels)).item()
        self._due = DueStep(points[0], scores.item(), slope)
        self._inquiry = self.exchange.ask(points[0])
        if not self._inquiry.awaited:
            self._take_due_step()
        return self._units.estimate(scores)

    def gauges(self) -> list[Gauge]:
        return [Gauge("dictionary_size", "", len(self.function))]

    def save(self) -> bytes:
        return stored.encode(self._save_descent())

    def load(self, state: bytes) -> None:
        self._load_descent(stored.decode(state, DescentState))

    def greet(self, neighbour: str) -> None:
        self.exchange.greet(neighbour)

    def part(self, neighbour: str) -> None:
        self.exchange.part(neighbour)

    def hear(self, neighbour: str, note: bytes) -> None:
        self.exchange.hear(neighbour, note)

    def speak(self) -> list[Note]:
        notes = self.exchange.speak(self.function)
        for inquiry in self.exchange.take_answered():
            if inquiry.answers and not (inquiry is self._inquiry and self._due):
                value = self.function(inquiry.point[None]).item()
                self._descend(inquiry.point, value, 0.0, inquiry.collect())
        if not self._inquiry.awaited:
            self._take_due_step()
        return notes

    def _save_descent(self) -> DescentState:
        return DescentState(self.function.save(), self.samples, self._due)

    def _load_descent(self, state: DescentState) -> None:
        self.function.load(state.function)
        self.samples, self._due = state.samples, state.due

    def _step(self) -> float:
        settings = self._settings
        return self._first_step * max(self.samples**-settings.decay, settings.step_floor)

    def _take_due_step(self) -> None:
        if due := self._due:
            self._due = None
            self.function.shrink(max(0.0, 1 - self._step() * self._settings.ridge))
            self._descend(due.point, due.value, due.slope, self._inquiry.collect())

    def _descend(
        self, point: Floats, value: float, slope: float, answers: dict[str, float]
    ) -> None:
        step = self._step()
        if weight := -step * (slope + self._pull(value, answers, step)):
            # A step set too large diverges, and must do so without overflowing.
            self.function.add(point, min(max(weight, -LARGEST), LARGEST), self._budget(step))
