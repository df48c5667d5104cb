"""One node: a learner, joined to the ledger."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Method, NodeContext, Pooling
from kernelmesh.member.member import Member
from kernelmesh.member.pauses import Pauses
from kernelmesh.member.pending import Pending
from kernelmesh.member.producers import Producers
from kernelmesh.member.rehearsal import check_model
from kernelmesh.member.score import Score
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE, check_node_name
from kernelmesh.replication.link.budget import SLOT_S, wire_cost
from kernelmesh.replication.link.timing import Timing
from kernelmesh.schema.batch import Batch
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE
from kernelmesh.v1.state_pb2 import Snapshot


class Outcome(NamedTuple):
    estimate: Estimate  # for every row, made before its label was seen
    learned: int
    unmatched: tuple[int, ...] = ()  # rows with only a label, whose sample is not waiting


class Node(Member):
    STATE = (*Member.STATE, "learner", "score", "pending")

    def __init__(
        self,
        model: Model,
        method: Method,
        context: NodeContext,
        timing: Timing | None = None,
        has_centre: bool = False,
        pooling: Pooling[Any] | None = None,
    ) -> None:
        if model.is_from_file:
            check_model(model, method)
        super().__init__(
            model,
            pooling or (method.pooling(model) if method.pooling else None),
            check_node_name(context.name),
            ROLE_SPOKE if has_centre else ROLE_PEER,
            timing or Timing(),
            # Drawn from now, before a snapshot can restore it: clones must draw differently.
            context.rng,
        )
        self.learner = method.learner(model, context)
        self.score = Score(model)
        self.pending = Pending()
        self.producers = Producers()
        self._followed_revision = -1
        self._has_news = False  # the learner has learned since it last had a chance to publish
        self._settled_revision: int | None = None  # as of its last chance since the stream paused
        self._pauses = Pauses(self.timing)
        self._may_publish_at = -math.inf

    @property
    def problems(self) -> list[str]:
        problems = super().problems
        if self.replica.unacknowledged and not (self.links.by_name or self.replica.origin.silenced):
            problems.append(
                f"{self.model.method} takes no further step until this node has a link; give it "
                "one, or for a lone node make the model file with --set nodes=1"
            )
        return problems

    def predict(self, inputs: Floats) -> Estimate:
        self._follow()
        return self.learner.predict(inputs)

    def learn(self, batch: Batch, now: float) -> Outcome:
        """Predict every row, and learn in order from those that have a label."""
        self.links.now = now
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
        self._follow()
        return self.learner.predict_value(row)

    def learn_row(self, row: Floats, label: float, now: float) -> None:
        """`learn` for one labelled row, for a caller that keeps its own score."""
        self.links.now = now
        self._pauses.note_arrival(1, now)
        self._follow()
        self.learner.learn_row(row, label)
        self._have_learned(now)

    def save(self) -> Snapshot:
        snapshot = super().save()
        snapshot.producers.extend(self.producers.save())
        return snapshot

    def load(self, snapshot: Snapshot) -> None:
        super().load(snapshot)
        self.producers = Producers(snapshot.producers)

    def restart(self) -> None:
        super().restart()
        # The node may have stopped before it had settled.
        self._due_at = self._pauses.begins_at = self.links.now + self.timing.pause_s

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
        self._pauses.note_arrival(len(labels), now)
        estimates, start = [], 0
        while start < len(labels):
            self._follow()
            rows = slice(start, start + self.learner.stride())
            estimates.append(self.learner.learn(inputs[rows], labels[rows], served))
            start += len(estimates[-1].values)
            self._have_learned(now)
        estimate = served or Estimate.join(estimates)
        self.score.add(estimate, labels)
        return estimate

    def _have_learned(self, now: float) -> None:
        self._has_news, self._settled_revision = True, None
        self._act(now)

    def _follow(self) -> None:
        if self._followed_revision == self.ledger.revision or self.pooling is None:
            return
        self._followed_revision = self.ledger.revision
        if total := self.ledger.entries.get(CENTRE):
            self.learner.follow(self.pooling.read_total(total.contribution))
        else:
            contributions = self.ledger.contributions(self.ledger.contributors())
            self.learner.follow(self.pooling.pool(contributions))

    def _act(self, now: float) -> None:
        if self.pooling is None:
            self._due_at = math.inf
            self._speak()
            return
        paused = now >= self._pauses.begins_at
        self._due_at = math.inf if paused else self._pauses.begins_at
        is_due = self._has_news or (paused and self._settled_revision != self.ledger.revision)
        if not is_due or self.replica.unacknowledged or self.replica.origin.silenced:
            return
        if self.links.held_back and any(self.name in link.owed for link in self.links.held_back):
            # Another update now would only queue behind the last.
            self._may_publish_at = max(self._may_publish_at, now + SLOT_S)
        if now < self._may_publish_at:
            self._due_at = self._may_publish_at
        else:
            self._propose(now, paused)

    def _propose(self, now: float, paused: bool) -> None:
        self._follow()
        self._has_news = False
        if paused:
            self._settled_revision = self.ledger.revision
            # Let the answers to this step gather, so that the next one builds on all of them.
            self._due_at = self._pauses.begins_at = now + self.timing.settle_s
        increment = self.learner.propose(self.replica.origin.contribution, paused)
        if increment is not None:
            size = self.replica.publish(increment, self.learner.awaits_acknowledgement)
            cost = wire_cost(size) * len(self.links.by_name)
            self._may_publish_at = now + self.budget.seconds_to_earn(cost)

    def _speak(self) -> None:
        for to, body in self.learner.speak():
            self.replica.origin.payload_bits += 8 * len(body)
            by_name = self.links.by_name
            for name in by_name if to is None else by_name.keys() & {to}:
                link = by_name[name][-1]
                link.notes.append(body)
                self.links.wake(link)

    def _greeted(self, neighbour: str) -> None:
        self.learner.greet(neighbour)

    def _parted(self, neighbour: str) -> None:
        self.learner.part(neighbour)

    def _heard(self, neighbour: str, note: bytes) -> None:
        self.learner.hear(neighbour, note)
