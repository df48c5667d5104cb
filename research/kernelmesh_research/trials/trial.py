"""What a trial is given, and what it returns."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, SupportsFloat

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate
from kernelmesh.learners.consensus import METHOD
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh_research.accuracy import confidence
from kernelmesh_research.trials.fleet import Fleet, SimulatedFleet


class Check(NamedTuple):
    name: str
    value: SupportsFloat
    lowest: float = -math.inf
    highest: float = math.inf

    @property
    def holds(self) -> bool:
        return self.lowest <= float(self.value) <= self.highest

    @property
    def bounds(self) -> str:
        if self.lowest == self.highest:
            return f"{self.lowest:g}"
        if self.highest == math.inf:
            return f"at least {self.lowest:g}"
        if self.lowest == -math.inf:
            return f"at most {self.highest:g}"
        return f"{self.lowest:g} to {self.highest:g}"

    def __str__(self) -> str:
        return f"{self.name} is {float(self.value):.4g}, and should be {self.bounds}"


@dataclass
class Setting:
    """The seed draws the data and the features alike."""

    seed: int = 0
    options: Mapping[str, object] = field(default_factory=dict)
    start: Callable[[Model, int, str], Fleet] = SimulatedFleet

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)

    def fleet(
        self, sample: Batch, nodes: int, topology: str = "mesh", classes: int = 0, **options: object
    ) -> Fleet:
        schema = schema_of(sample, classes)
        model = METHOD.build_model(schema, sample, {"seed": self.seed, **self.options, **options})
        return self.start(model, nodes, topology)

    def field(self, rows: int, centre: tuple[float, float, float] = (0, 0, 0)) -> Batch:
        """Three normal inputs, and a target of about 20 whose least squared error is 0.09."""
        a, b, c = inputs = self.rng.normal(centre, size=(rows, 3)).T
        noise = self.rng.normal(0, 0.3, rows)
        return Batch(inputs.T.copy(), 20 + np.sin(2 * a) + b * c / 2 + b + noise)

    def wandering(self, rows: int, memory: float) -> Floats:
        """A series of variance 1 that forgets itself in about `memory` rows."""
        decay = np.exp(-np.arange(int(6 * memory)) / memory)
        steps = self.rng.normal(size=rows + len(decay) - 1)
        return np.convolve(steps, decay / np.linalg.norm(decay), "valid")

    def hourly_air(self, rows: int) -> Batch:
        """A skewed pollutant with a daily cycle, and cheap sensors that weather and age affect."""
        day = np.sin(2 * np.pi * np.arange(rows) / 24)
        truth = np.exp(0.5 + 0.35 * day + 0.45 * self.wandering(rows, 10))
        warmth, damp = self.wandering(rows, 300) + day / 2, self.wandering(rows, 30)
        gain = 1 + 0.08 * self.wandering(rows, 200) + 0.1 * warmth
        noise = self.rng.normal(0, 0.06, (3, rows))
        sensors = truth**0.8 * gain + noise[0], np.log(truth) + 0.2 * damp + noise[1]
        return Batch(np.column_stack([*sensors, warmth, damp]), truth * (1 + noise[2]))


Trial = Callable[[Setting], Iterator[Check]]


def schema_of(sample: Batch, classes: int = 0) -> Schema:
    """The inputs are called a, b and c, and then x3, x4 and so on."""
    names = ["a", "b", "c", *(f"x{place}" for place in range(3, sample.inputs.shape[1]))]
    inputs = tuple(map(Input, names[: sample.inputs.shape[1]]))
    return Schema(inputs, "y", tuple(map(str, range(classes))))


def relabel(batch: Batch, labels: Floats | float) -> Batch:
    return Batch(batch.inputs, np.zeros(len(batch)) + labels)


def error(estimate: Estimate, batch: Batch) -> float:
    return float(np.mean((estimate.values - batch.labels) ** 2))


def coverage(estimate: Estimate, batch: Batch) -> float:
    assert estimate.interval is not None
    return confidence.coverage(estimate.interval, batch.labels)


def warned(estimate: Estimate, kind: str, name: str = "") -> float:
    """The share of the rows that carry a warning."""
    return float(np.mean([(kind, name) in doubts for doubts in estimate.row_doubts()]))
