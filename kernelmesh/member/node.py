"""One node: a replica, a learner on its first stream, and the samples that come in."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Learner, Method, NodeContext, Pooling
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Pending
from kernelmesh.member.producers import Producers
from kernelmesh.member.rehearsal import check_model
from kernelmesh.member.score import Score
from kernelmesh.member.snapshot import read_snapshot, write_snapshot
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import check_node_name
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.schema.batch import Batch
from kernelmesh.stateful import Stateful
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE
from kernelmesh.v1.state_pb2 import Snapshot


class Outcome(NamedTuple):
    estimate: Estimate  # for every row, made before its label was seen
    learned: int
    unmatched: tuple[int, ...] = ()  # rows with only a label, whose sample is not waiting


class Node(Stateful):
    STATE = ("learner", "score", "pending")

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
        self.score = Score(model)
        self.pending = Pending()
        self.producers = Producers()

    @property
    def learner(self) -> Learner:
        return self.participant.learner

    @property
    def problems(self) -> list[str]:
        replica = self.replica
        problems = replica.problems
        if replica.awaits_acknowledgement() and not (replica.neighbours or replica.origin.silenced):
            problems.append(
                f"{self.model.method} takes no further step until this node has a link; give it "
                "one, or for a lone node make the model file with --set nodes=1"
            )
        return problems

    def predict(self, inputs: Floats) -> Estimate:
        return self.participant.predict(inputs)

    def learn(self, batch: Batch, now: float) -> Outcome:
        """Predict every row, and learn in order from those that have a label."""
        if not batch.ids:
            return self._learn_labelled(batch, now)
        estimates, learned, unmatched, row = [], 0, list[int](), 0
        for part in self.pending.split(batch):
            outcome = self._learn_part(part, now)
            estimates.append(outcome.estimate)
            learned += outcome.learned
            unmatched += [row] * len(outcome.unmatched)
            row += len(part)
        return Outcome(Estimate.join(estimates), learned, tuple(unmatched))

    def predict_value(self, row: Floats) -> float:
        """`predict` for one (inputs,) row and its value alone."""
        return self.participant.predict_value(row)

    def learn_row(self, row: Floats, label: float, now: float) -> None:
        """`learn` for one labelled row, for a caller that keeps its own score."""
        self.participant.learn_row(row, label, now)

    def save(self) -> Snapshot:
        snapshot = write_snapshot(self.replica, self.snapshot())
        snapshot.producers.extend(self.producers.save())
        return snapshot

    def load(self, snapshot: Snapshot) -> None:
        """Restore a new node. Replay its journal next, and then restart its replica."""
        self.restore(read_snapshot(snapshot, self.replica))
        self.producers = Producers(snapshot.producers)

    def _learn_part(self, part: Batch, now: float) -> Outcome:
        """A part is one late label, or holds none."""
        if part.ids[0] and not math.isnan(part.labels[0]):
            if part.ids[0] in self.pending:
                inputs, served = self.pending.take(part.ids[0])
                return Outcome(self._learn(inputs, part.labels, now, served), 1)
            if np.isnan(part.inputs[0]).all():
                return Outcome(self.predict(part.inputs), 0, unmatched=(0,))
        outcome = self._learn_labelled(part, now)
        self.pending.add(part, outcome.estimate)
        return outcome

    def _learn_labelled(self, batch: Batch, now: float) -> Outcome:
        unlabelled = np.isnan(batch.labels)
        if len(unlabelled) and not np.count_nonzero(unlabelled):
            return Outcome(self._learn(batch.inputs, batch.labels, now), len(unlabelled))
        rows, others = np.flatnonzero(~unlabelled), np.flatnonzero(unlabelled)
        estimates = [self.predict(batch.inputs[others])]
        if len(rows):
            estimates.append(self._learn(batch.inputs[rows], batch.labels[rows], now))
        order = np.argsort(np.concatenate([others, rows]))
        return Outcome(Estimate.join(estimates)[order], len(rows))

    def _learn(
        self, inputs: Floats, labels: Floats, now: float, served: Estimate | None = None
    ) -> Estimate:
        estimate = self.participant.learn(inputs, labels, now, served)
        self.score.add(estimate, labels)
        return estimate
