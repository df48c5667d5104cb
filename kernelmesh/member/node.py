"""One node: a replica, a learner on its first stream, and the samples that come in."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Learner, Method, NodeContext, Pooling
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.member.history import Events
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Pending, Windows
from kernelmesh.member.rehearsal import check_model
from kernelmesh.member.score import Score
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import check_node_name
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Rejection
from kernelmesh.schema.schema import SAMPLE_ID
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE

# A long batch is worked through in slices. That bounds its working memory, and lets a service
# answer other calls in between.
_SLICE_ROWS, _SLICE_VALUES = 500, 1 << 19


class Snapshot(Struct):
    """What a node has made of its samples. Its replica and its waiting samples are kept apart."""

    learners: list[bytes]  # one for each stream
    rows: list[int]  # that each has seen
    score: bytes


class Node:
    def __init__(
        self,
        model: Model,
        method: Method,
        context: NodeContext,
        timing: Timing | None = None,
        has_centre: bool = False,
        pooling: Pooling[Any] | None = None,
        replica: Replica | None = None,
    ) -> None:
        """A simulator gives the `pooling` and the `replica`, so that its nodes can share work."""
        if model.is_from_file:
            check_model(model, method)
        self.name = check_node_name(context.name)
        self.model = model
        self.replica = replica or Replica(
            self.name,
            ROLE_SPOKE if has_centre else ROLE_PEER,
            model.digest,
            timing or Timing(),
            # Drawn from now, before a snapshot can restore it: clones must draw differently.
            context.rng,
            settings_of(model, Settings).bytes_per_hour,
        )
        self.ledger = self.replica.ledger
        self.pooling = pooling or (method.pooling(model) if method.pooling else None)
        self.participant = Participant(method.learner(model, context), self.pooling, self.replica)
        self.participants = [self.participant]  # by stream
        self.score = Score(model)
        self.pending = Pending(model.schema)
        columns = sum(1 + len(each.categories) for each in model.schema.inputs)
        self._slice_rows = min(_SLICE_ROWS, 1 + _SLICE_VALUES // (1 + columns))

    @property
    def learner(self) -> Learner:
        return self.participant.learner

    @property
    def problems(self) -> list[str]:
        replica = self.replica
        problems = [*replica.problems, *self.learner.problems()]
        if replica.awaits_acknowledgement() and not (replica.neighbours or replica.origin.silenced):
            problems.append(
                f"{self.model.method} takes no further step until this node has a link; give it "
                "one, or for a lone node make the model file with --set nodes=1"
            )
        return problems

    def slices(self, rows: int) -> list[slice]:
        """Cut a batch's rows. There is at least one slice."""
        size = self._slice_rows
        return [slice(start, start + size) for start in range(0, max(1, rows), size)]

    def predict(self, inputs: Floats) -> Estimate:
        predict = self.participant.predict
        return Estimate.join([predict(inputs[rows]) for rows in self.slices(len(inputs))])

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        """Predict every row in order, and learn from those that have a label."""
        if not len(batch):
            return Outcome(self.predict(batch.inputs))
        if not batch.ids and windows is None:
            return self._learn_new(batch, now)
        joining = set(self.pending.rows_to_join(batch, windows))
        cuts = sorted({0, len(batch), *joining, *(row + 1 for row in joining)})
        outcomes = []
        for start, end in pairwise(cuts):
            part, its_windows = batch[start:end], None if windows is None else windows[start:end]
            outcome = self._join(part, its_windows, now) if start in joining else None
            if outcome is None:
                outcome = self._learn_new(part, now)
                self.pending.add(part, its_windows, outcome.estimate)
            outcomes.append(outcome)
        return Outcome.join(outcomes)

    def predict_value(self, row: Floats) -> float:
        """`predict` for one (inputs,) row and its value alone."""
        return self.participant.predict_value(row)

    def learn_row(self, row: Floats, label: float, now: float) -> None:
        """`learn` for one labelled row, for a caller that keeps its own score."""
        self.participant.learn_row(row, label, now)

    def save(self) -> Snapshot:
        learners = [each.learner.save() for each in self.participants]
        rows = [each.history.rows for each in self.participants]
        return Snapshot(learners, rows, self.score.save())

    def load(self, snapshot: Snapshot) -> None:
        """Restore a new node."""
        for each, state, rows in zip(
            self.participants, snapshot.learners, snapshot.rows, strict=True
        ):
            each.learner.load(state)
            each.history.rows = rows
        self.score.load(snapshot.score)

    def take_history(self) -> list[Events]:
        return [each.history.take() for each in self.participants]

    def _learn_new(self, batch: Batch, now: float) -> Outcome:
        """Take samples that come for the first time, in runs with labels and without."""
        inputs, labels, participant = batch.inputs, batch.labels, self.participant
        is_unlabelled = np.isnan(labels)
        if not np.count_nonzero(is_unlabelled):
            return self._scored(participant.learn(inputs, labels, now), labels)
        changes = np.flatnonzero(is_unlabelled[1:] != is_unlabelled[:-1]) + 1
        estimate = Estimate.join(
            [
                participant.observe(inputs[start:end], now)
                if is_unlabelled[start]
                else participant.learn(inputs[start:end], labels[start:end], now)
                for start, end in pairwise([0, *changes.tolist(), len(labels)])
            ]
        )
        labelled = np.flatnonzero(~is_unlabelled)
        return self._scored(estimate[labelled], labels[labelled])._replace(estimate=estimate)

    def _join(self, row: Batch, window: Windows | None, now: float) -> Outcome | None:
        """Take one row that may refer to a waiting sample. Returns None if it is a new sample."""
        sample_id, has_label = "".join(row.ids), not math.isnan(row.labels[0])
        if sample_id or window is None:
            sample, name = self.pending.get(sample_id), f"with {SAMPLE_ID} {sample_id!r}"
        else:
            sample = self.pending.latest("".join(row.sites), *window[0])
            name = "from the label's time"
        is_missing = np.isnan(row.inputs)
        if sample is None:
            if has_label and is_missing.all():
                return self._rejected(row, f"no sample {name} is waiting for a label")
            return None
        inputs, served = sample.unpack()
        # A label may come with some inputs, such as its own time. All of them make a sample.
        is_sample = not has_label or not is_missing.any()
        if is_sample and not np.array_equal(row.inputs, inputs, equal_nan=True):
            return self._rejected(row, f"another sample {name} is still waiting for its label")
        if not has_label:
            return Outcome(served, served_earlier=(0,))
        if sample_id:
            self.pending.remove(sample_id)
        self.participant.learn(inputs, row.labels, now, served)
        return self._scored(served, row.labels)._replace(served_earlier=(0,))

    def _scored(self, estimate: Estimate, labels: Floats) -> Outcome:
        self.score.add(estimate, labels, self.learner)
        return Outcome(estimate, len(labels))

    def _rejected(self, row: Batch, reason: str) -> Outcome:
        return Outcome(self.predict(row.inputs[:0]), 0, (Rejection(0, SAMPLE_ID, reason),))
