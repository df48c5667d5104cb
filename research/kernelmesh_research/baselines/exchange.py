"""What RFF-DOKL and RF-ADMM have in common: one kernel, and parameters sent after each sample."""

import struct
from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, Struct

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.errors import PeerError
from kernelmesh.learners.base import Estimate, Learner, NodeContext, Note
from kernelmesh.learners.losses import LossName
from kernelmesh.learners.omkl.problem import Problem
from kernelmesh.learners.omkl.settings import Bandwidth, GradientSettings
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.file import Model

_DEGREE = struct.Struct("<H")
# Parameters that a bad setting has blown up must still fit a float32.
_LARGEST_PARAMETER = 1e30


class OneKernelSettings(GradientSettings, frozen=True, kw_only=True):
    bandwidth: Annotated[Bandwidth | None, Meta(description="sigma; by default 0.85 √d")] = None

    def sigmas(self, width: int) -> tuple[float, ...]:
        return (self.bandwidth or 0.85 * width**0.5,)


class Neighbours:
    """Each neighbour's last note: its degree as 16 bits, then its parameters as float32."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        # Every node starts from zero, so that is what a new neighbour is taken to hold.
        self._silence = bytes(_DEGREE.size + 4 * shape[0] * shape[1])
        self.notes: dict[str, bytes] = {}
        self._record = np.dtype([("degree", "<u2"), ("theta", "<f4", shape)])

    def add(self, name: str) -> None:
        self.notes.setdefault(name, self._silence)

    def remove(self, name: str) -> None:
        self.notes.pop(name, None)

    def write(self, theta: Floats) -> bytes:
        return _DEGREE.pack(len(self.notes)) + theta.astype("<f4").tobytes()

    def read(self, name: str, note: bytes) -> None:
        if len(note) != len(self._silence):
            raise PeerError(f"a note has {len(note)} bytes, not {len(self._silence)}")
        if not np.isfinite(np.frombuffer(note, "<f4", offset=_DEGREE.size)).all():
            raise PeerError("a note holds a parameter that is not finite")
        self.notes[name] = note

    def pull(self, theta: Floats, degree_offset: int) -> tuple[float, Floats]:
        """Σ a and Σ a (theirs - ours), where a = 1 / (degree_offset + the larger degree)."""
        notes = np.frombuffer(b"".join(self.notes.values()), self._record)
        weights = 1 / (degree_offset + np.maximum(notes["degree"], len(notes)))
        total = float(weights.sum())
        theirs = weights @ notes["theta"].reshape(len(notes), theta.size)
        return total, theirs.reshape(self._shape) - total * theta


class ExchangeState(Struct):
    rounds: int
    theta: Floats
    notes: dict[str, bytes]


class ExchangingLearner(Learner):
    CLASS_LOSS: ClassVar[LossName]
    FEATURES_PER_FREQUENCY: ClassVar[int]

    def __init__(self, model: Model, context: NodeContext) -> None:
        self.settings = settings_of(model, OneKernelSettings)
        self.problem = Problem(model, self.settings, self.CLASS_LOSS)
        shape = (self.FEATURES_PER_FREQUENCY * self.settings.frequencies, self.problem.outputs)
        self.rounds = 0
        self.theta = np.zeros(shape)
        self.neighbours = Neighbours(shape)
        self._has_news = False

    @abstractmethod
    def take_step(self, inputs: Floats, targets: Floats, step: float) -> tuple[Floats, Floats]:
        """Return one row's scores before learning from it, and the new parameters."""

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        self.rounds += 1
        step = self.problem.step / self.rounds**self.settings.decay
        scores, theta = self.take_step(inputs, self.problem.targets(labels), step)
        # A node holds what it sends, so both ends of a link see the same difference.
        theta = theta.clip(-_LARGEST_PARAMETER, _LARGEST_PARAMETER)
        self.theta = theta.astype(np.float32).astype(float)
        self._has_news = True
        return self.problem.estimate(scores)

    def save(self) -> bytes:
        return stored.encode(self._save_exchange())

    def load(self, state: bytes) -> None:
        self._load_exchange(stored.decode(state, ExchangeState))

    def greet(self, neighbour: str) -> None:
        self.neighbours.add(neighbour)

    def part(self, neighbour: str) -> None:
        self.neighbours.remove(neighbour)

    def hear(self, neighbour: str, note: bytes) -> None:
        self.neighbours.read(neighbour, note)

    def speak(self) -> list[Note]:
        if not self._has_news:
            return []
        self._has_news = False
        return [Note(None, self.neighbours.write(self.theta))]

    def _save_exchange(self) -> ExchangeState:
        return ExchangeState(self.rounds, self.theta, self.neighbours.notes)

    def _load_exchange(self, state: ExchangeState) -> None:
        self.rounds, self.theta, self.neighbours.notes = state.rounds, state.theta, state.notes
