"""Joins one learner to one stream of the ledger: it follows the others, and publishes its own."""

import math
from typing import Any

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Learner, Pooling
from kernelmesh.member.history import History, Proposed
from kernelmesh.member.incumbent import Incumbent
from kernelmesh.member.pauses import Pauses
from kernelmesh.member.recent import RecentRows
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.model.file import Model
from kernelmesh.replication.replica import Replica
from kernelmesh.replication.subscriber import Subscriber


class Participant(Subscriber):
    def __init__(
        self,
        model: Model,
        learner: Learner,
        pooling: Pooling[Any] | None,
        replica: Replica,
        stream: int,
    ) -> None:
        """A learner without a pooling shares no model, and only sends notes to its neighbours."""
        self.model = model
        self.learner = learner
        self.pooling = pooling
        self.stream = stream
        self.history = History(replica, stream)
        self.recent: RecentRows | None = None
        self.incumbent: Incumbent | None = None
        # The shared model as it was when the ledger moved on to a later generation.
        self.frozen: SharedModel | None = None
        self._replica = replica
        self._followed_revision = -1
        self._has_news = False  # the learner has learned since it last had a chance to publish
        self._settled_revision: int | None = None  # as of its last chance since the stream paused
        self._pauses = Pauses(replica.timing)
        self._may_publish_at = -math.inf

    def shared_model(self) -> SharedModel:
        return self.frozen or SharedModel.of(self._replica.ledger, self.stream)

    def served_model(self) -> tuple[Model, SharedModel]:
        if self.incumbent:
            return self.incumbent.model, self.incumbent.state.shared
        return self.model, self.shared_model()

    def served_learner(self) -> Learner:
        self.follow()
        return self.incumbent.learner if self.incumbent else self.learner

    def freeze(self, shared: SharedModel) -> None:
        """Go on learning alone, and publish no more."""
        self.frozen, self._followed_revision = shared, -1

    def begin(self, start: SharedModel | None, now: float) -> None:
        """Publish in a new generation, first as if `start` were its shared model already."""
        if start and self.pooling and not self._replica.origin.silenced:
            self.learner.follow(start.pooled(self.pooling))
            self._publish(now, paused=True)
        self._followed_revision = -1
        self.inherit()
        self.restart(now)

    def discount(self) -> None:
        """The rows so far lacked an input."""
        self.learner.discount()
        if self.recent:
            self.recent = RecentRows(len(self.model.schema.inputs))

    def predict(self, inputs: Floats) -> Estimate:
        self.follow()
        return (self.incumbent or self.learner).predict(inputs)

    def predict_value(self, row: Floats) -> float:
        self.follow()
        return self.learner.predict_value(row)

    def observe(self, inputs: Floats, now: float) -> Estimate:
        self.follow()
        estimate = self.learner.observe(inputs)
        if self.incumbent:
            estimate = self.incumbent.observe(inputs)
        self.history.rows += len(inputs)
        if self.history.is_replaying:
            self.act(now)
        return estimate

    def learn(
        self, inputs: Floats, labels: Floats, now: float, served: Estimate | None = None
    ) -> Estimate:
        """Learn one or more labelled rows, with a chance to publish after each stride."""
        if not self.learner.is_catching_up:  # which it does by the clock, as in a pause
            self._pauses.note_arrival(len(labels), now)
        if self.recent:
            self.recent.add(inputs, labels)
        estimates, start = [], 0
        while start < len(labels):
            self.follow()
            rows = slice(start, start + self.learner.stride())
            estimate = self.learner.learn(inputs[rows], labels[rows], served)
            rows = slice(start, start := start + len(estimate.values))
            if self.incumbent:
                estimate = self.incumbent.learn(inputs[rows], labels[rows], served, estimate)
            estimates.append(estimate)
            self.history.rows += len(estimate.values)
            self.note_learned(now)
        return served or Estimate.join(estimates)

    def learn_row(self, row: Floats, label: float, now: float) -> None:
        self._pauses.note_arrival(1, now)
        self.follow()
        self.learner.learn_row(row, label)
        self.note_learned(now)

    def note_learned(self, now: float) -> None:
        """Give the learner a chance to publish."""
        self._has_news, self._settled_revision = True, None
        self.act(now)

    def follow(self) -> None:
        """Give the learner the shared model, if the stream has changed."""
        revision = self._revision()
        if self._followed_revision == revision or self.pooling is None:
            return
        self._followed_revision = revision
        self.history.note_followed()
        self.learner.follow(self.shared_model().pooled(self.pooling))

    def restart(self, now: float) -> None:
        # The node may have stopped before it had settled.
        self.due_at = self._pauses.begins_at = now + self._replica.timing.pause_s

    def act(self, now: float) -> None:
        if self.frozen:
            return
        self._publish_if_due(now)
        if self.incumbent:
            self._judge_incumbent(self.incumbent, now)

    def _judge_incumbent(self, incumbent: Incumbent, now: float) -> None:
        self.follow()
        if incumbent.is_outdone(self.learner.progress(), now):
            self.incumbent = None
        else:
            self.due_at = min(self.due_at, incumbent.due_at)

    def _publish_if_due(self, now: float) -> None:
        replica = self._replica
        if self.pooling is None:
            self.due_at = math.inf
            for to, body in self.learner.speak():
                replica.send_note(self.stream, to, body, now)
            return
        if self.history.is_replaying:
            self._replay(now)
            return
        paused = now >= self._pauses.begins_at
        self.due_at = math.inf if paused else self._pauses.begins_at
        is_due = self._has_news or (paused and self._settled_revision != self._revision())
        if not is_due or replica.origin.silenced or replica.awaits_acknowledgement(self.stream):
            return
        self._may_publish_at = max(self._may_publish_at, replica.may_publish_at(self.stream, now))
        if now < self._may_publish_at:
            self.due_at = self._may_publish_at
        else:
            self._propose(now, paused)

    def inherit(self) -> None:
        self._has_news, self._settled_revision = True, None

    def greet(self, neighbour: str) -> None:
        self.learner.greet(neighbour)

    def part(self, neighbour: str) -> None:
        self.learner.part(neighbour)

    def hear(self, neighbour: str, note: bytes, now: float) -> None:
        self.learner.hear(neighbour, note)

    def _revision(self) -> int:
        return self._replica.ledger.revisions[self.stream]

    def _replay(self, now: float) -> None:
        for event in self.history.due():
            self.follow()
            if isinstance(event, Proposed):
                self._propose(now, event.paused)

    def _propose(self, now: float, paused: bool) -> None:
        replica = self._replica
        self.follow()
        self.history.note_proposed(paused)
        self._has_news = False
        if paused:
            self._settled_revision = self._revision()
            # Let the answers to this step gather, so that the next one builds on all of them.
            self.due_at = self._pauses.begins_at = now + replica.timing.settle_s
        self._publish(now, paused)

    def _publish(self, now: float, paused: bool) -> None:
        replica = self._replica
        increment = self.learner.propose(replica.published(self.stream), paused)
        if increment is not None:
            replica.publish(self.stream, increment, now, self.learner.awaits_acknowledgement)
