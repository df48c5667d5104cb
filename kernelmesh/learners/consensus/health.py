"""What the shared model's losses on a node's samples say about the world, and about the sensor."""

import math
from collections.abc import Callable

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.stateful import Stateful

_RECENT_SAMPLES = 40
_USUAL_SAMPLES = 600
# No single sample, however wild, counts for more than this many recent losses.
_LOSS_CAP = 20.0
_LEAST_LOSS = 1e-6
_SOUND_RISE = 1.7
# Two CUSUM tests on the loss over its usual value: for a sharp rise, and for a lasting one.
_RATIO_CAP = 6.0
_ALLOWANCES = np.array([[2.0], [1.3]])
_ALARMS = np.array([24.0, 70.0])
_STUCK_SURPRISE = 30.0  # nats
_FEWEST_CHANGES = 10
_LEAST_VARIANCE = 0.03


def _blend_rate(rows: int, seen: float, window: float) -> float:
    """How far a running mean moves toward a block's. It is quicker while it has seen little."""
    return 1 - min(math.exp(-rows / window), (seen / (seen + rows)) ** 3)


class Runs(Stateful):
    """How long the label has stood still, against how long it used to."""

    STATE = ("last_target", "rows", "changes", "run", "longest", "total", "squares")

    def __init__(self, outputs: int) -> None:
        self.last_target = np.zeros(outputs)
        self.rows = self.changes = self.run = self.longest = 0
        self.total, self.squares = np.zeros(outputs), 0.0  # of the targets

    @property
    def is_surprising(self) -> bool:
        if self.changes < _FEWEST_CHANGES or self.run < 3 * self.longest:
            return False
        earlier = self.rows - self.run
        total = self.total - self.run * self.last_target
        squares = self.squares - self.run * float(self.last_target @ self.last_target)
        # A site that only ever saw a narrow band of labels may well see just one for a while.
        if squares - float(total @ total) / earlier < _LEAST_VARIANCE * earlier * len(total):
            return False
        surprise = math.log((earlier + 1) / (earlier + 1 - self.changes))
        return self.run * min(surprise, 1.0) > _STUCK_SURPRISE

    def add(self, targets: Floats) -> None:
        before = np.concatenate([self.last_target[None], targets[:-1]])
        changes = (targets != before).any(axis=1).nonzero()[0]
        self.last_target = targets[-1].copy()
        self.rows += len(targets)
        self.changes += len(changes)
        self.total += targets.sum(axis=0)
        self.squares += float(np.vdot(targets, targets))
        if len(changes):
            self.longest = max(self.longest, self.run + int(changes[0]))
            self.run = len(targets) - int(changes[-1]) - 1
        else:
            self.run += len(targets)


class Health(Stateful):
    STATE = ("loss", "usual_loss", "sound_loss", "seen", "suspicions", "runs", "excuse")

    def __init__(self, outputs: int) -> None:
        self.loss = 1.0
        self.usual_loss = 1.0  # since the last change
        self.sound_loss = 1.0  # does not follow a sharp rise
        self.seen = 0  # since the last change
        self.suspicions = np.zeros(len(_ALARMS))
        self.runs = Runs(outputs)
        self.excuse = 1.0  # the part of the rise that is due to the shared model having moved

    @property
    def rise(self) -> float:
        return self.loss / (self.sound_loss * self.excuse)

    @property
    def is_calm(self) -> bool:
        return self.suspicions.item(0) < _ALARMS.item(0) / 3 and self.rise < 2

    @property
    def is_stuck(self) -> bool:
        # A label that the shared model predicts well may rest for as long as it likes.
        return self.runs.is_surprising and self.loss > self.sound_loss / 2

    def review(
        self, losses: Floats, targets: Floats, patience: float, find_excuse: Callable[[], float]
    ) -> bool:
        """Returns whether the world has changed. `patience` scales the evidence that it takes."""
        self.runs.add(targets)
        rows = len(losses)
        mean = max(float(np.minimum(losses, _LOSS_CAP * self.loss).sum()) / rows, _LEAST_LOSS)
        is_high = max(mean, self.loss) > _SOUND_RISE * self.sound_loss
        self.excuse = max(find_excuse(), 1.0) if is_high else 1.0
        self.suspicions = self._suspicions_after(losses)[:, -1].copy()
        self.loss += _blend_rate(rows, self.seen + 2, _RECENT_SAMPLES) * (mean - self.loss)
        rate = _blend_rate(rows, self.seen + 2, _USUAL_SAMPLES)
        self.usual_loss += rate * (mean - self.usual_loss)
        if self.loss < _SOUND_RISE * self.sound_loss or self.runs.rows < _RECENT_SAMPLES / 2:
            self.sound_loss += rate * (mean - self.sound_loss)
        self.seen += rows
        has_changed = max((self.suspicions / _ALARMS).tolist()) > patience
        if has_changed:
            self.loss = max(self.loss, mean)
        elif self.is_calm:
            self.sound_loss *= self.excuse
            self.usual_loss *= self.excuse
            self.excuse = 1.0
        return has_changed

    def rows_until_alarm(self, losses: Floats, patience: float, every: int) -> int:
        """Where `review` would first find a change, were it called every so many rows."""
        suspicions = self._suspicions_after(losses)[:, every - 1 :: every]
        alarms = (patience * _ALARMS < suspicions.T).nonzero()[0]
        return every * (alarms.item(0) + 1) if len(alarms) else len(losses)

    def restart(self) -> None:
        """Take the present loss as usual."""
        self.usual_loss, self.seen, self.suspicions = self.loss, 0, np.zeros(len(_ALARMS))

    def _suspicions_after(self, losses: Floats) -> Floats:
        """Each test's statistic after each row."""
        ratios = np.minimum(losses / (self.usual_loss * self.excuse), _RATIO_CAP)
        sums = (ratios - _ALLOWANCES).cumsum(axis=1)
        return sums - np.minimum(np.minimum.accumulate(sums, axis=1), -self.suspicions[:, None])
