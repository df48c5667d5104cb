"""One node: a learner, joined to the ledger."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Forecast, Method, Pooling, Seat
from kernelmesh.learners.settings import settings_of
from kernelmesh.mesh.budget import wire_cost
from kernelmesh.mesh.member import Member
from kernelmesh.mesh.names import CENTRE, check_node_name
from kernelmesh.mesh.pending import Pending
from kernelmesh.mesh.producers import Producers
from kernelmesh.mesh.score import Score
from kernelmesh.mesh.timing import Timing
from kernelmesh.model.batch import Batch
from kernelmesh.model.file import Model
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE
from kernelmesh.v1.state_pb2 import Snapshot


class Outcome(NamedTuple):
    forecast: Forecast  # for every row, made before its label was seen
    learned: int
    unmatched: tuple[int, ...] = ()  # rows with only a label, whose sample is not waiting


class Node(Member):
    STATE = (*Member.STATE, "learner", "score", "pending")

    def __init__(
        self,
        model: Model,
        method: Method,
        seat: Seat,
        timing: Timing | None = None,
        has_centre: bool = False,
        pooling: Pooling[Any] | None = None,
    ) -> None:
        super().__init__(
            model,
            pooling or (method.pooling(model) if method.pooling else None),
            check_node_name(seat.name),
            ROLE_SPOKE if has_centre else ROLE_PEER,
            settings_of(model, method.settings).bytes_per_hour,
            timing or Timing(),
            # Apart from the learner's, which a snapshot restores: clones must draw differently.
            seat.rng.spawn(1)[0],
        )
        self.learner = method.learner(model, seat)
        self.score = Score(bool(model.schema.classes))
        self.pending = Pending()
        self.producers = Producers()
        self._followed_revision = -1
        self._has_news = False  # the learner has learned since it last had a chance to publish
        self._settled_revision: int | None = None  # as of its last chance since the stream paused
        self._learned_at = -math.inf
        self._gap_s = 0.0  # the usual time between samples
        self._pauses_at = math.inf
        self._may_publish_at = -math.inf

    def predict(self, inputs: Floats) -> Forecast:
        self._follow()
        return self.learner.predict(inputs)

    def learn(self, batch: Batch, now: float) -> Outcome:
        """Predict every row, and learn in order from those that have a label."""
        self.links.now = now
        if batch.ids:
            return self._learn_with_ids(batch, now)
        labelled = ~np.isnan(batch.labels)
        if labelled.all() and len(batch):
            return Outcome(self._learn(batch.inputs, batch.labels, now), len(batch))
        rows, others = np.flatnonzero(labelled), np.flatnonzero(~labelled)
        forecasts = [self.predict(batch.inputs[others])]
        if len(rows):
            forecasts.append(self._learn(batch.inputs[rows], batch.labels[rows], now))
        order = np.argsort(np.concatenate([others, rows]))
        return Outcome(Forecast.join(forecasts)[order], len(rows))

    def milestones(self) -> tuple[int, ...]:
        return *super().milestones(), self.learner.forgettings

    def save(self) -> Snapshot:
        snapshot = super().save()
        snapshot.producers.extend(self.producers.save())
        return snapshot

    def load(self, snapshot: Snapshot) -> None:
        super().load(snapshot)
        self.producers = Producers(snapshot.producers)

    def restart(self) -> None:
        super().restart()
        self.replica.unacknowledged = None
        # The node may have stopped before it had settled.
        self._pauses_at = self._due_at = self.links.now + self.timing.pause_s

    def _learn_with_ids(self, batch: Batch, now: float) -> Outcome:
        forecasts, unmatched, learned, start = [], [], 0, 0
        has_label = ~np.isnan(batch.labels)
        is_blank = np.count_nonzero(~np.isnan(batch.inputs), axis=1) == 0
        unlabelled_ids: set[str] = set()

        def catch_up(end: int) -> int:
            rows = batch[start:end]
            outcome = self.learn(Batch(rows.inputs, rows.labels), now)
            waiting = np.flatnonzero(~has_label[start:end])
            self.pending.add(rows[waiting], outcome.forecast[waiting])
            forecasts.append(outcome.forecast)
            return outcome.learned

        for row, sample_id in enumerate(batch.ids):
            if not has_label[row]:
                unlabelled_ids.add(sample_id)
            elif sample_id and (
                is_blank[row] or sample_id in self.pending or sample_id in unlabelled_ids
            ):
                learned += catch_up(row) if start < row else 0
                start = row + 1
                if sample_id in self.pending:
                    inputs, served = self.pending.take(sample_id)
                    forecasts.append(self._learn(inputs, batch.labels[row:start], now, served))
                    learned += 1
                elif is_blank[row]:
                    forecasts.append(self.predict(batch.inputs[row:start]))
                    unmatched.append(row)
                else:
                    start = row
        learned += catch_up(len(batch)) if start < len(batch) else 0
        return Outcome(Forecast.join(forecasts), learned, tuple(unmatched))

    def _learn(
        self, inputs: Floats, labels: Floats, now: float, served: Forecast | None = None
    ) -> Forecast:
        self._note_arrival(len(labels), now)
        forecasts, start = [], 0
        while start < len(labels):
            self._follow()
            rows = slice(start, start + self.learner.stride())
            forecasts.append(self.learner.learn(inputs[rows], labels[rows], served))
            start = rows.stop
            self._has_news = True
            self._act(now)
        forecast = served or Forecast.join(forecasts)
        self.score.add(forecast, labels)
        return forecast

    def _note_arrival(self, rows: int, now: float) -> None:
        if now > self._learned_at:
            gap_s = (now - self._learned_at) / rows if self._learned_at > -math.inf else 0.0
            self._gap_s = gap_s if not self._gap_s else (self._gap_s * gap_s) ** 0.5
            self._learned_at = now
        self._pauses_at = now + max(self.timing.pause_s, self.timing.pause_gaps * self._gap_s)
        self._settled_revision = None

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
            self._speak()
            return
        paused = now >= self._pauses_at
        is_due = self._has_news or (paused and self._settled_revision != self.ledger.revision)
        self._due_at = math.inf if paused else self._pauses_at
        if not is_due or self.replica.unacknowledged or self.replica.origin.silenced:
            return
        if now < self._may_publish_at:
            self._due_at = self._may_publish_at
            return
        self._follow()
        self._has_news = False
        if paused:
            self._settled_revision = self.ledger.revision
        increment = self.learner.propose(self.replica.origin.contribution, paused)
        if increment is not None:
            size = self.replica.publish(increment, self.learner.awaits_acknowledgement)
            cost = wire_cost(size) * len(self.links.by_name)
            self._may_publish_at = now + self.budget.seconds_to_earn(cost)
        if paused:
            # Let the answers to this step gather, so that the next one builds on all of them.
            self._pauses_at = now + self.timing.settle_s
            self._due_at = self._pauses_at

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
