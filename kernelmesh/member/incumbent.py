"""The learner that a node goes on serving until a new generation's is as good."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace as replace_fields

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Examples, Learner, Progress
from kernelmesh.member.generation import Generation
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.model.file import Model
from kernelmesh.model.imputation import Imputer
from kernelmesh.schema.conversion import renumber
from kernelmesh.schema.schema import Schema

# The two are compared on about this many of the node's latest labelled rows.
_FEWEST_ROWS, _WINDOW = 48, 400
# The successor is as good if its loss is at most this much more, by a margin of one standard error
# after this many rows, and a wider one before.
_TOLERATED, _SURE_ROWS = 0.05, 200
# A node without labels goes by the fleet's reported loss, which moves in steps of a quarter.
_FEWEST_FLEET_ROWS, _AS_GOOD_IN_FLEET = 400, 1.15
# The most that a fleet's samples can be, over those that its nodes had reported.
_UNREPORTED = 1.3
# The successor has settled this long after it has this share of the samples. Nodes may be away.
_SETTLING_S, _JOINED = 3.0, 0.75
_PATIENCE_S, _JOINED_AT_LAST = 3600.0, 0.25
_EMPTY_S = 30.0
_HARMLESS = 0.2  # of its loss


class IncumbentState(Struct):
    generation: Generation  # whose features and settings it has
    shared: SharedModel  # which no longer changes
    learner: bytes
    fleet_samples: int  # that the successor is expected to start with
    # With the same features, the successor's model is the one wanted as soon as it has settled.
    has_same_features: bool = False
    settled_samples: int = 0  # that it had when it first settled
    rows: int = 0
    # Of the successor's excess loss: recent sums and sums of squares, each served and shared.
    excess: Floats = field(default_factory=lambda: np.zeros((2, 2)))


class Incumbent:
    """Rows and answers are in the successor's `schema`. An input that is gone is estimated."""

    def __init__(
        self, state: IncumbentState, model: Model, learner: Learner, schema: Schema
    ) -> None:
        self.state, self.model = state, model
        self.learner, self._schema = learner, schema
        self.due_at = self._began_at = math.inf  # the former is when `is_outdone` must be asked
        self._fleet = learner.progress()
        self._imputer = Imputer(schema, model)
        self._gone = {*model.schema.names} - {*schema.names}

    def save(self) -> IncumbentState:
        return replace_fields(self.state, learner=self.learner.save())

    def predict(self, inputs: Floats) -> Estimate:
        return self._answer(self.learner.predict, inputs)

    def observe(self, inputs: Floats) -> Estimate:
        return self._answer(self.learner.observe, inputs)

    def learn(
        self, inputs: Floats, labels: Floats, served: Estimate | None, successor: Estimate
    ) -> Estimate:
        """`successor` is what the new generation's learner made of the same rows."""
        known = renumber(labels, self._schema.classes, self.model.schema.classes)
        estimate = self._answer(lambda own: self._learn(own, known, served), inputs)
        excess = _losses(successor, labels) - (1 + _TOLERATED) * _losses(estimate, labels)
        kept = (1 - 1 / _WINDOW) ** len(labels)
        sums = [excess.sum(axis=1), np.square(excess).sum(axis=1)]
        self.state.excess = self.state.excess * [[kept], [kept**2]] + sums
        self.state.rows += len(labels)
        return estimate

    def misses_an_input(self, examples: Examples) -> bool:
        """Whether estimates of the inputs that are gone move its answers by too much."""
        if not self._gone:
            return False
        estimate = self.predict(examples.inputs)
        if estimate.probabilities is None or examples.probabilities is None:
            moves = np.square(estimate.shared_values - examples.values)
        else:  # in the fleet's loss, a class is 1 or -1
            moves = 2 * np.square(estimate.probabilities - examples.probabilities).sum(axis=1)
        return bool(np.average(moves, weights=examples.weights) > _HARMLESS * self._fleet.loss)

    def is_outdone(self, successor: Progress, now: float) -> bool:
        state, samples = self.state, successor.samples
        is_settled = self._has_settled(samples, now)
        # On a stream that drifts, a model that no longer changes is soon the worse one.
        if is_settled and (state.has_same_features or self._fleet.is_drifting):
            return True
        # The labels that have come in the new generation.
        fresh = samples - min(state.settled_samples or samples, _UNREPORTED * state.fleet_samples)
        # An admin may have asked for a model that is worse, so the incumbent gives way in the end.
        if fresh >= state.fleet_samples + _FEWEST_FLEET_ROWS:
            return True
        if state.rows >= _FEWEST_ROWS:
            sums, squares = state.excess
            return bool(np.all(sums + _SURE_ROWS / state.rows * np.sqrt(squares) <= 0))
        # Until it has had some labels, a poor successor also seems to drift.
        is_as_good = successor.is_drifting or successor.loss <= _AS_GOOD_IN_FLEET * self._fleet.loss
        return is_as_good and fresh >= _FEWEST_FLEET_ROWS

    def _has_settled(self, samples: int, now: float) -> bool:
        """Whether the successor has had enough of the fleet's samples for long enough."""
        state, self._began_at = self.state, min(self._began_at, now)
        share = _JOINED if now < self._began_at + _PATIENCE_S else _JOINED_AT_LAST
        if not state.settled_samples and samples >= share * state.fleet_samples:
            # Where nodes have forgotten samples, none may be left.
            self.due_at = min(self.due_at, now + (_SETTLING_S if samples else _EMPTY_S))
        if self.due_at <= now:
            self.due_at, state.settled_samples = math.inf, max(samples, 1)
        return state.settled_samples > 0

    def _learn(self, inputs: Floats, labels: Floats, served: Estimate | None) -> Estimate:
        if np.isnan(labels).any():  # of a class that it does not have
            labels = np.where(np.isnan(labels), self.learner.predict(inputs).values, labels)
        estimates, start = [], 0
        while start < len(labels):
            rows = slice(start, start + self.learner.stride())
            estimates.append(self.learner.learn(inputs[rows], labels[rows], served))
            start += len(estimates[-1].values)
        return Estimate.join(estimates)

    def _answer(self, answer: Callable[[Floats], Estimate], inputs: Floats) -> Estimate:
        estimate = answer(self._imputer.convert(inputs))
        if self._gone and estimate.doubts is not None:
            for row, doubts in enumerate(estimate.doubts):
                estimate.doubts[row] = tuple(
                    each for each in doubts if each.input not in self._gone
                )
        return estimate.converted(self.model.schema, self._schema)


def _losses(estimate: Estimate, labels: Floats) -> Floats:
    """(2, rows): of what is served, and of the shared model."""
    if estimate.probabilities is None:
        return np.square(np.array([estimate.values, estimate.shared_values]) - labels)
    # Brier's score tells two classifiers apart on far fewer rows than their mistakes do.
    truths = labels[:, None] == np.arange(estimate.probabilities.shape[1])
    brier = np.square(estimate.probabilities - truths).sum(axis=1)
    return np.array([brier, estimate.shared_values != labels])
