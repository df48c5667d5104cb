"""A consensus node: it serves rows, reviews them in blocks, and takes a step when one is due."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Gauge, Learner, NodeContext
from kernelmesh.learners.consensus.evidence import FOLD_ROWS, Evidence
from kernelmesh.learners.consensus.foresight import MOST_ROWS
from kernelmesh.learners.consensus.own import OwnFit
from kernelmesh.learners.consensus.personal import EXPERT_NAMES
from kernelmesh.learners.consensus.pooling import ConsensusPooling, Shared
from kernelmesh.learners.consensus.problem import ConsensusSettings, Targets
from kernelmesh.learners.consensus.report import Report
from kernelmesh.learners.consensus.schedule import Occasion, Schedule
from kernelmesh.learners.consensus.serving import Server
from kernelmesh.learners.consensus.site import Site
from kernelmesh.learners.consensus.watch import Watch
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.features import Features
from kernelmesh.model.file import Model
from kernelmesh.wire.update import Contribution, Increment

# A block is this share of the samples since the last change, up to a limit. On a long steady
# stream the limit rises.
_BLOCK_SHARE = 1 / 8
_USUAL_BLOCK, _LONGEST_BLOCK = 32, 128
_STEADY_BLOCK_SHARE = 1 / 32
# Rows that come together are served in strides, each this share of the node's memory.
_STRIDE_SHARE = 1 / 3
_LONGEST_STRIDE, _LONGEST_STRIDE_IN_TIME = 1024, 512
# With foresight a stride is a share of the samples of a young node, or of those since a change.
_FIRST_STRIDE, _YOUNG_SHARE = 32, 4 / 3
_FORESEEN_SHARE_IN_TIME = 1 / 2
_MOST_UNREVIEWED = _LONGEST_BLOCK + max(_LONGEST_STRIDE, _LONGEST_STRIDE_IN_TIME, MOST_ROWS)


class Consensus(Learner):
    STATE = (
        *("server", "evidence", "own", "watch", "site", "schedule"),
        *("samples", "review_at", "forgettings", "wild_labels"),
    )

    def __init__(self, model: Model, context: NodeContext) -> None:
        features, targets = Features(model.schema, model.arrays), Targets(model)
        pooling, detail = ConsensusPooling(model), settings_of(model, ConsensusSettings).detail
        in_time = bool(model.arrays["in_time"][0])
        self.server = Server(features, targets, _MOST_UNREVIEWED, in_time)
        self.evidence = Evidence(model.arrays["basis"], targets.outputs)
        self.own = OwnFit(model, self.evidence)
        self.watch = Watch(targets, self.evidence, in_time)
        self.site = Site(self.evidence, pooling.layout, detail)
        self.schedule = Schedule(context.rng, detail, bool(targets.classes), pooling.layout.size)
        self.samples = self.review_at = self.wild_labels = self.forgettings = 0
        self.follow(pooling.pool(()))

    def follow(self, shared: Shared) -> None:
        self._shared = shared
        if self.own.is_alone and self._has_company:
            self.own.join_fleet()
        self._serve_latest()

    def predict(self, inputs: Floats) -> Estimate:
        return self.server.predict(inputs)

    def predict_value(self, row: Floats) -> float:
        return self.server.predict_value(row)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        usual = self._usual_stride()
        if self._in_time and len(labels) <= _USUAL_BLOCK:
            # Over so few rows, foresight does worse than the steps that it would replace.
            inputs, labels = inputs[:usual], labels[:usual]
        if len(labels) == 1:
            estimate = self.server.predict(inputs)
            self.server.keep_row(inputs[0], labels.item(), served)
            self._count(1)
            return estimate
        stride = self.server.read(inputs, labels)
        if len(labels) > _USUAL_BLOCK:
            shared, believed, targets = stride.scores[:, 0], stride.believed, stride.targets
            stride = stride.head(
                self.watch.rows_until_change(shared, believed, targets, _USUAL_BLOCK)
            )
        if len(labels) <= usual:
            estimate = self.server.serve(stride)
        else:
            self.own.foresee(stride.raw, stride.believed, stride.scores, self._in_time)
            self.server.personal.lean(1.0)  # for this stride only
            estimate = self.server.serve(stride)
            self._serve_latest()
        self._count(len(stride.raw))
        return estimate

    def learn_row(self, row: Floats, label: float) -> None:
        self.server.keep_row(row, label)
        self._count(1)

    def stride(self) -> int:
        return max(self._usual_stride(), min(self._foreseen_stride(), MOST_ROWS))

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        if paused:
            self.server.pause()
            if self.server.trace.rows:
                self._review()
            if self.samples:
                self._refine()
        elif self.server.trace.rows and self.samples < self.schedule.due_at:
            return None
        shared, in_time = self._shared, self._in_time
        self.schedule.follow(shared.fleet)
        old, report = Report(*published.figures), self._report()
        occasion = self.schedule.occasion(old, report, self.samples, paused)
        if occasion is None:
            return None
        increment, aim = self.site.step(shared, published, report, occasion, in_time)
        if increment is not None and occasion is not Occasion.SETTLING:
            self.schedule.note_step(report, shared.fleet, self.samples, in_time)
        elif increment is not None and self.site.has_been_isolated:
            self.server.forget(in_time)
        if 0 < old.samples == shared.fleet.samples and self.samples >= FOLD_ROWS:
            self.own.adopt(aim, shared, self.server.personal.loss, self.samples, in_time)
            self._serve_latest()
        elif self.own.is_alone:
            self.own.join_fleet()
            self._refine()
        return increment

    def gauges(self) -> list[Gauge]:
        weights = zip(EXPERT_NAMES, self.server.personal.weights.tolist(), strict=True)
        return [
            *(Gauge("expert_weight", name, weight) for name, weight in weights),
            Gauge("remembered_samples", "", self.evidence.memory),
            Gauge("forgettings", "", self.forgettings),
            Gauge("wild_labels", "", self.wild_labels),
            Gauge("loss_rise", "", self.watch.health.rise),
            Gauge("time_ordered", "", float(self._in_time)),
        ]

    @property
    def _in_time(self) -> bool:
        return self.watch.order.is_in_time

    @property
    def _has_company(self) -> bool:
        """Whether the shared model holds more samples than this node could have given it."""
        return self._shared.fleet.samples > self.samples

    def _usual_stride(self) -> int:
        rows = int(_STRIDE_SHARE * self.evidence.memory) + 1
        if not self._in_time:
            return min(rows, _LONGEST_STRIDE)
        # In time order, a step that is late costs accuracy.
        until_due = self.schedule.due_at - self.samples
        return min(rows, _LONGEST_STRIDE_IN_TIME, until_due if until_due > 0 else rows)

    def _foreseen_stride(self) -> int:
        """A lone node's strides are longer while its own fit learns within them."""
        if self._has_company:
            return 0
        if self._in_time:
            return int(_FORESEEN_SHARE_IN_TIME * self.watch.health.seen)
        return _FIRST_STRIDE + int(_YOUNG_SHARE * self.samples) if self.samples < FOLD_ROWS else 0

    def _count(self, rows: int) -> None:
        has_come_due = 0 < self.schedule.due_at - self.samples <= rows
        self.samples += rows
        if has_come_due or self.samples > self.review_at:
            self._review()
            is_due = self.own.is_due(self.samples, self._in_time, self.server.personal.reliance)
            # A lone node's step will find its own fit anyway.
            if is_due and not (has_come_due and self.own.is_alone):
                self._refine()

    def _review(self) -> None:
        raw, targets, seen = self.server.review(self._in_time)
        kept, forgets = self.watch.review(seen, targets, self._shared)
        if kept < 1:
            self.evidence.fade(kept)
            self.site.dual *= kept
        if forgets:
            self.forgettings += 1
            self.server.forget(self._in_time)
            self.schedule.due_at = self.samples
        if len(wild := (seen.labels[:, 0] != targets[:, 0]).nonzero()[0]):
            self.wild_labels += len(wild)
            raw, targets = np.delete(raw, wild, axis=0), np.delete(targets, wild, axis=0)
        # In time order nothing tells how far the weights will move.
        correction = None if self._in_time else self.own.correction(self._shared)
        self.evidence.add(raw, targets, self._shared.weights, correction)
        settled = self.watch.health.seen
        limit = _USUAL_BLOCK if self._in_time else max(_USUAL_BLOCK, _STEADY_BLOCK_SHARE * settled)
        self.review_at = self.samples + int(min(_BLOCK_SHARE * settled, limit, _LONGEST_BLOCK))

    def _report(self) -> Report:
        samples = self.samples - self.server.trace.rows - self.evidence.held
        line = self.server.personal.calibration()
        return self.watch.report(samples, self.evidence.memory, line, self._shared.fleet)

    def _refine(self) -> None:
        self.own.refine(self._shared, self.server.personal.loss, self.samples, self._in_time)
        self._serve_latest()

    def _serve_latest(self) -> None:
        shared = self._shared
        self.server.use(shared, self.own.correction(shared), self.own.share(shared))
