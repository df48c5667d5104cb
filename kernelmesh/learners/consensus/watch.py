"""Decides how much of its past a node keeps, and what it reports about its own health."""

import numpy as np

from kernelmesh.arrays import Floats, Reals
from kernelmesh.learners.consensus.evidence import Evidence
from kernelmesh.learners.consensus.health import Health
from kernelmesh.learners.consensus.order import Order
from kernelmesh.learners.consensus.personal import Calibration
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.learners.consensus.problem import Targets, mean_squares
from kernelmesh.learners.consensus.report import MISCALIBRATED, SOUND, STUCK, Report
from kernelmesh.learners.consensus.trace import Windows
from kernelmesh.learners.consensus.trust import BROKEN_RATIO
from kernelmesh.stateful import Stateful

# Forgetting keeps at most this share of the past, and this many samples' worth.
_KEPT_SHARE = 0.02
_KEPT_SAMPLES = 8
# In time order a sample's weight grows with its position, so memory grows half as fast.
_FADING_IN_TIME = 0.5
_LONGEST_MEMORY = 200_000
# In time order, spells of high loss are normal: they take longer to count, and count for less.
_PATIENCE_IN_TIME = 10.0
_RISE_POWER_IN_TIME = 0.4
_LONG_DOUBT = 40  # samples


class Watch(Stateful):
    STATE = ("health", "order", "era", "doubted", "calm_weights")

    def __init__(self, targets: Targets, evidence: Evidence, in_time: bool) -> None:
        self._evidence = evidence
        self._is_regression = not targets.classes
        self.health = Health(targets.outputs)
        self.order = Order(targets.outputs, in_time)
        self.era = 0
        self.doubted = 0  # samples learned since the sensor began to look broken
        self.calm_weights = np.zeros(evidence.anchor.shape, np.float32)  # when all was last well

    def rows_until_change(
        self, shared: Reals, believed: Floats, targets: Floats, every: int
    ) -> int:
        """How many of these rows may be served before the next review is needed."""
        losses = self._losses(shared, believed, targets)
        return self.health.rows_until_alarm(losses, self._patience, every)

    def review(self, seen: Windows, targets: Floats, shared: Shared) -> tuple[float, bool]:
        """Return the share of the past to keep, and whether that amounts to forgetting it."""
        memory, fleet = self._evidence.memory, shared.fleet
        losses, patience = self._losses(seen.shared, seen.labels, targets), self._patience
        has_changed = self.health.review(losses, targets, patience, lambda: self._excuse(shared))
        if self.era < fleet.era:
            # The fleet has forgotten. A node keeps its past only if it sees nothing amiss itself.
            self.era = fleet.era
            has_changed |= not self.health.is_calm and memory > _KEPT_SAMPLES
        elif has_changed:
            self.era = max(self.era, fleet.era + 1)
        # A change or a fault makes labels look related, which is not the stream's own order.
        if self.health.is_calm and not has_changed:
            self.order.review(seen, self.health.loss)
            self.calm_weights = shared.weights
        if self._has_been_mended(len(targets), fleet) or has_changed:
            self.health.restart()
            self.order.restart()
            return min(_KEPT_SHARE, _KEPT_SAMPLES / (memory + 1)), True
        fading = _FADING_IN_TIME * self.order.is_in_time * len(targets) / (memory + 10)
        return min(1 / (1 + fading), _LONGEST_MEMORY / (memory + 1)), False

    def report(self, samples: int, memory: float, line: Calibration, fleet: Report) -> Report:
        fault = SOUND
        if self.health.is_stuck:
            fault = STUCK
        elif self._is_regression and self._is_miscalibrated(line, fleet):
            fault = MISCALIBRATED
        return Report.of(samples, memory, self.health.loss, self._rise(), self.era, fault)

    @property
    def _patience(self) -> float:
        return _PATIENCE_IN_TIME if self.order.is_in_time else 1.0

    def _losses(self, shared: Reals, believed: Floats, targets: Floats) -> Floats:
        losses = mean_squares(targets - shared)
        if self._is_regression:
            # Noise tends to grow with the reading, and extremes are not faults.
            levels = np.abs(shared[:, 0])
            if self.order.is_in_time:
                levels = np.maximum(levels, np.abs(believed[:, 0]))
            losses /= np.square(np.maximum(levels, 1), dtype=float)
        return losses

    def _excuse(self, shared: Shared) -> float:
        """How much worse the shared model has become on samples that this node already had.

        That is no fault of the sensor. Were it taken for one, shutting out an unusual site would
        move the model further away from it, and from the sites like it.
        """
        if self.era < shared.fleet.era:
            return 1.0
        return self._evidence.worsening(self.calm_weights, self._evidence.mean_loss(shared.weights))

    def _rise(self) -> float:
        return self.health.rise ** (_RISE_POWER_IN_TIME if self.order.is_in_time else 1)

    def _has_been_mended(self, rows: int, fleet: Report) -> bool:
        """What a broken sensor taught must go before the fleet trusts the node again."""
        excess = self.health.loss / fleet.loss
        if self.health.is_stuck or min(self._rise(), excess) > BROKEN_RATIO:
            self.doubted += rows
            return False
        doubted, self.doubted = self.doubted, 0
        return doubted > _LONG_DOUBT * (2 if self.order.is_in_time else 1)

    def _is_miscalibrated(self, line: Calibration, fleet: Report) -> bool:
        """Whether labels follow the shared model well, but at their own offset or gain.

        A site that sees only some labels also has an offset, but its labels do not follow.
        """
        explained = line.loss / (4 if self.order.is_in_time else 2)
        return 0.3 < line.gain < 4 and line.unexplained < min(
            explained, 4 * line.gain**2 * fleet.loss
        )
