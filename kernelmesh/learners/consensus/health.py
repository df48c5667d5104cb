"""What the shared model's losses on a node's samples say about the world, and about the sensor."""

import math

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.stateful import Stateful

_RECENT_SAMPLES = 40
_USUAL_SAMPLES = 600
# No single sample, however wild, counts for more than this many recent losses.
_LOSS_CAP = 20.0
_LEAST_LOSS = 1e-6
# Two CUSUM tests on the loss over its usual value: for a sharp rise, and for a lasting one.
_RATIO_CAP = 6.0
_ALLOWANCES = np.array([[2.0], [1.3]])
_ALARMS = np.array([24.0, 70.0])
_STUCK_SURPRISE = 30.0  # nats


def blend_rate(rows: int, seen: float, window: float) -> float:
    """How far a running mean moves toward a block's. It is quicker while it has seen little."""
    return 1 - min(math.exp(-rows / window), (seen / (seen + rows)) ** 3)


class Health(Stateful):
    STATE = (
        *("loss", "usual_loss", "sound_loss", "seen", "suspicions"),
        *("last_target", "run", "repeats", "changes"),
    )

    def __init__(self, outputs: int) -> None:
        self.loss = 1.0
        self.usual_loss = 1.0  # since the last change
        self.sound_loss = 1.0  # does not follow a sharp rise
        self.seen = 0  # since the last change
        self.suspicions = np.zeros(len(_ALARMS))
        self.last_target = np.zeros(outputs)
        self.run = 0  # how often the last label has repeated
        self.repeats = self.changes = 0  # before that run

    @property
    def rise(self) -> float:
        return self.loss / self.sound_loss

    @property
    def is_calm(self) -> bool:
        return bool(self.suspicions[0] < _ALARMS[0] / 3) and self.rise < 2

    @property
    def is_stuck(self) -> bool:
        """Whether the label has stood still for far longer than it ever tended to."""
        surprise = math.log((self.repeats + self.changes + 2) / (self.repeats + 2))
        return self.run * min(surprise, 1.0) > _STUCK_SURPRISE

    def review(self, losses: Floats, targets: Floats, patience: float) -> bool:
        """Returns whether the world has changed. `patience` scales the evidence that it takes."""
        self._count_repeats(targets)
        rows = len(losses)
        mean = max(float(np.minimum(losses, _LOSS_CAP * self.loss).mean()), _LEAST_LOSS)
        sums = np.cumsum(np.minimum(losses / self.usual_loss, _RATIO_CAP) - _ALLOWANCES, axis=1)
        self.suspicions = sums[:, -1] - np.minimum(sums.min(axis=1), -self.suspicions)
        self.loss += blend_rate(rows, self.seen + 2, _RECENT_SAMPLES) * (mean - self.loss)
        rate = blend_rate(rows, self.seen + 2, _USUAL_SAMPLES)
        self.usual_loss += rate * (mean - self.usual_loss)
        if self.loss < 1.7 * self.sound_loss or self.repeats + self.changes < _RECENT_SAMPLES / 2:
            self.sound_loss += rate * (mean - self.sound_loss)
        self.seen += rows
        has_changed = bool((self.suspicions > patience * _ALARMS).any())
        if has_changed:
            self.loss = max(self.loss, mean)
        return has_changed

    def restart(self) -> None:
        """Take the present loss as usual."""
        self.usual_loss, self.seen, self.suspicions = self.loss, 0, np.zeros(len(_ALARMS))

    def _count_repeats(self, targets: Floats) -> None:
        before = np.concatenate([self.last_target[None], targets[:-1]])
        changes = np.flatnonzero((targets != before).any(axis=1))
        self.last_target = targets[-1].copy()
        if not len(changes):
            self.run += len(targets)
            return
        ended = int(changes[-1]) + 1
        self.repeats += self.run + ended - len(changes)
        self.changes += len(changes)
        self.run = len(targets) - ended
