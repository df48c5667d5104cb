"""A consensus node. A row is only scored and stored: all other work is done for blocks of rows."""

from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Arrays, Floats, Singles
from kernelmesh.learners.base import Forecast, Gauge, Learner, Seat
from kernelmesh.learners.consensus.confidence import Confidence, Widths
from kernelmesh.learners.consensus.evidence import Evidence
from kernelmesh.learners.consensus.personal import EXPERT_NAMES, Personal
from kernelmesh.learners.consensus.pooling import ConsensusPooling, Shared
from kernelmesh.learners.consensus.problem import ConsensusSettings, Targets
from kernelmesh.learners.consensus.report import Report
from kernelmesh.learners.consensus.schedule import Occasion, Schedule
from kernelmesh.learners.consensus.site import Site
from kernelmesh.learners.consensus.watch import Watch
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.features import Features
from kernelmesh.model.file import Model
from kernelmesh.wire.update import Contribution, Increment

_LONGEST_BLOCK = 32
_LONGEST_STRIDE = 512
# A label this many target deviations from the shared model's score is not learned. The reach
# widens if the whole fleet is that far out, since it is then the model file that is wrong.
_BELIEVABLE = 10.0
# The node's own correction: its ridge, and how hard and how often it is solved for.
_OWN_RIDGE = 6.0
_OWN_SOLVER_STEPS = 5
_OWN_GROWTH = 0.25
_OWN_GROWTH_IN_TIME = 0.05


class _Rows(NamedTuple):
    raw: Singles
    targets: Floats
    served: Floats


_Scored = tuple[Singles, Floats, Widths]  # with raw features and scores first


class Consensus(Learner):
    STATE = (
        *("evidence", "site", "watch", "schedule", "personal", "confidence", "forgettings"),
        *("samples", "wild_labels", "were_late", "last_raw"),
        *("correction", "own_weights", "corrected_at", "corrected_on"),
    )

    def __init__(self, model: Model, seat: Seat) -> None:
        self._features, self._targets = Features(model.schema, model.arrays), Targets(model)
        self._basis = model.arrays["basis"]
        self._own_prior = _OWN_RIDGE * model.arrays["prior"][:, None]
        detail = settings_of(model, ConsensusSettings).detail
        pooling, outputs = ConsensusPooling(model), self._targets.outputs
        in_time = bool(model.arrays["in_time"][0])
        self.evidence = Evidence(self._basis, outputs)
        self.site = Site(self.evidence, pooling.layout, detail)
        self.watch = Watch(self._targets, self.evidence, in_time)
        self.schedule = Schedule(seat.rng, detail, bool(self._targets.classes))
        self.personal = Personal(self._targets, _LONGEST_BLOCK + _LONGEST_STRIDE, in_time)
        self.confidence = Confidence(self._targets)
        self.samples = self.wild_labels = self.corrected_at = 0
        self.corrected_on = 0.0  # the weight of the samples behind the correction, if steady
        self.were_late = False  # of any label in the block
        self.correction = np.zeros(pooling.shape)
        self.own_weights: Singles = np.zeros((self._features.size, outputs), np.float32)
        self.last_raw: Singles = np.zeros((1, self._features.size), np.float32)
        self._block: list[_Rows] = []  # awaiting review
        # A row is often learned just after it was predicted, so the work on it is kept until
        # anything changes.
        self._predicted: tuple[bytes, _Scored, Floats, Forecast] | None = None
        self.follow(pooling.pool(()))

    def follow(self, shared: Shared) -> None:
        self._shared = shared
        self._believable = max(_BELIEVABLE, 2 * shared.fleet.loss**0.5)
        self.confidence.follow(shared.fleet.loss)
        self._adopt_weights()

    def predict(self, inputs: Floats) -> Forecast:
        _, scores, widths = scored = self._read(inputs, len(inputs))
        mixed = self.personal.predict(scores)
        forecast = self.confidence.forecast(mixed, scores[:, 0], widths)
        if len(inputs) == 1:
            self._predicted = inputs.tobytes(), scored, mixed, forecast
        return forecast

    def learn(self, inputs: Floats, labels: Floats, served: Forecast | None = None) -> Forecast:
        targets, predicted, self._predicted = self._targets.encode(labels), self._predicted, None
        if predicted and len(labels) == 1 and predicted[0] == inputs.tobytes():
            _, (raw, scores, widths), mixed, forecast = predicted
            self.personal.record(scores, self._believe(targets, scores[:, 0]))
        else:
            raw, scores, widths = self._read(inputs, 1)
            mixed = self.personal.serve(scores, self._believe(targets, scores[:, 0]))
            forecast = self.confidence.forecast(mixed, scores[:, 0], widths)
        if served is not None:
            self.were_late = True
            # Intervals must cover the errors of what was served, before newer labels had come.
            mixed = mixed if self._targets.classes else self._targets.encode(served.values)
        if widths is not None:
            # An error is judged against its own row's interval.
            mixed = targets + (mixed - targets) / widths
        self._block.append(_Rows(raw, targets, mixed))
        self.last_raw = raw[-1:]
        has_come_due = 0 < self.schedule.due_at - self.samples <= len(labels)
        self.samples += len(labels)
        if has_come_due or self.personal.rows > min(self.watch.health.seen / 8, _LONGEST_BLOCK):
            self._review()
        return forecast

    def stride(self) -> int:
        rows = min(int(self.evidence.memory / 3) + 1, _LONGEST_STRIDE)
        until_due = self.schedule.due_at - self.samples
        return min(rows, until_due) if until_due > 0 else rows

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        if paused:
            self.personal.is_stale, self._predicted = True, None
            if self._block:
                self._review()
            if self.samples:
                self._correct()
        elif self._block and self.samples < self.schedule.due_at:
            return None
        self.schedule.follow(self._shared.fleet)
        report, in_time = self._report(), self.watch.order.is_in_time
        occasion = self.schedule.occasion(Report(*published.figures), report, self.samples, paused)
        if occasion is None:
            return None
        increment = self.site.step(self._shared, published, report, occasion, in_time)
        if increment is not None and occasion is not Occasion.SETTLING:
            self.schedule.note_step(report, self._shared.fleet, self.samples, in_time)
        elif increment is not None and self.site.has_been_isolated:
            self.personal.forget(in_time)
        return increment

    def gauges(self) -> list[Gauge]:
        weights = zip(EXPERT_NAMES, self.personal.weights.tolist(), strict=True)
        return [
            *(Gauge("expert_weight", name, weight) for name, weight in weights),
            Gauge("remembered_samples", "", self.evidence.memory),
            Gauge("forgettings", "", self.forgettings),
            Gauge("wild_labels", "", self.wild_labels),
            Gauge("loss_rise", "", self.watch.health.rise),
            Gauge("time_ordered", "", float(self.watch.order.is_in_time)),
        ]

    def snapshot(self) -> Arrays:
        arrays = super().snapshot()
        if self._block:
            arrays |= {f"block.{name}": part for name, part in self._joined()._asdict().items()}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._block = []
        if "block.raw" in arrays:
            self._block.append(_Rows(*(arrays[f"block.{name}"].copy() for name in _Rows._fields)))

    def _read(self, inputs: Floats, leading: int) -> _Scored:
        """The `leading` rows will be served before any more labels have come."""
        columns, gaps = self._features.columns(inputs)
        raw, staleness = self._features.of_columns(columns), self.personal.staleness
        if self._targets.classes or (gaps is None and not staleness):
            return raw, self._score(raw), None
        if gaps is None and leading == len(raw):
            return raw, self._score(raw), (1 + staleness) ** 0.5
        losses = 1 + staleness * (np.arange(len(raw)) < leading)
        if gaps is not None:
            doubts = self._features.doubts(columns, gaps, self._weights.sum(axis=1))
            losses += doubts / self.confidence.usual_loss
        return raw, self._score(raw), np.sqrt(losses)[:, None]

    def _believe(self, targets: Floats, shared: Floats) -> Floats:
        if self._targets.classes:
            return targets
        if len(targets) == 1:
            return shared if abs(targets.item() - shared.item()) > self._believable else targets
        return np.where(np.abs(targets - shared) > self._believable, shared, targets)

    def _report(self) -> Report:
        samples = self.samples - self.personal.rows - self.evidence.held
        return self.watch.report(
            samples, self.evidence.memory, self.personal.calibration(), self._shared.fleet
        )

    def _review(self) -> None:
        raw, targets, served = self._joined()
        self._block, self.last_raw = [], self.last_raw.copy()
        seen = self.personal.review(self.were_late, self.watch.order.is_in_time)
        self.were_late = False
        self.confidence.review(served, targets)
        kept, forgets = self.watch.review(seen, targets, self._shared)
        if kept < 1:
            self.evidence.fade(kept)
            self.site.dual *= kept
        if forgets:
            self.forgettings += 1
            self.personal.forget(self.watch.order.is_in_time)
            self.schedule.due_at = self.samples
        is_believed = seen.believed[:, 0] == targets[:, 0]
        if not is_believed.all():
            self.wild_labels += len(raw) - int(is_believed.sum())
            raw, targets = raw[is_believed], targets[is_believed]
        self.evidence.add(raw, targets)
        growth = _OWN_GROWTH_IN_TIME if self.watch.order.is_in_time else _OWN_GROWTH
        if self.samples - self.corrected_at >= growth * self.evidence.memory:
            self._correct()

    def _joined(self) -> _Rows:
        if len(self._block) == 1:
            return self._block[0]
        return _Rows(*map(np.concatenate, zip(*self._block, strict=True)))

    def _correct(self) -> None:
        """Refine the fit to the shared model's residuals on this node's own samples."""
        pull, _ = self.evidence.fit(self._shared.weights + self.own_weights, private=True)
        prior = self._own_prior * min(self.personal.loss, 1.0) ** 0.5
        pull -= prior * self.correction
        self.correction += self.evidence.solve(prior, pull, _OWN_SOLVER_STEPS, private=True)
        self.own_weights = self._basis @ self.correction.astype(np.float32)
        self.corrected_at = self.samples
        # In time order a correction may be out of date, so it has to earn all of its weight.
        is_steady = not self.watch.order.is_in_time
        self.corrected_on = is_steady * (self.evidence.memory + self.evidence.held)
        self._adopt_weights()

    def _adopt_weights(self) -> None:
        self._predicted = None
        self.personal.lean(self.corrected_on / max(self._shared.fleet.memory, self.corrected_on, 1))
        self._weights = np.concatenate([self._shared.weights, self.own_weights], axis=1)
        self.personal.rescore_last(self._score(self.last_raw)[0])

    def _score(self, raw: Singles) -> Floats:
        """Return (rows, 2, outputs): the shared model's scores, and this node's correction."""
        return np.dot(raw, self._weights).astype(float).reshape(len(raw), 2, self._targets.outputs)
