"""What a node reports about its own labels, for the fleet to weigh it by."""

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.averages import blend
from kernelmesh.learners.consensus.mixture import Line

_RECENT_ROWS = 40
_LOSS_CAP = 20.0  # no row counts for more than this many recent losses
_FEWEST_TO_CALIBRATE = 8
# Labels pile up at zero if this share of them is zero, and next to none is below.
_PILE_SHARE, _FEWEST_ZEROS, _NEGATIVES_PER_ZERO = 0.05, 4, 0.02


class Health(Struct):
    loss: float = 1.0  # the shared model's, on recent rows
    is_miscalibrated: bool = False
    labels: int = 0
    zeros: int = 0
    negatives: int = 0

    @property
    def floor(self) -> int:
        if self.negatives > _NEGATIVES_PER_ZERO * self.zeros:
            return -1
        return int(self.zeros >= max(_PILE_SHARE * self.labels, _FEWEST_ZEROS))

    def review(self, losses: Floats) -> None:
        mean = float(np.minimum(losses, _LOSS_CAP * self.loss).sum()) / len(losses) + 1e-9
        self.loss += blend(len(losses), self.labels + 2, _RECENT_ROWS) * (mean - self.loss)
        self.labels += len(losses)

    def count_signs(self, labels: Floats) -> None:
        self.zeros += int(np.count_nonzero(labels == 0))
        self.negatives += int(np.count_nonzero(labels < 0))

    def judge(self, line: Line, fleet_loss: float) -> None:
        """A site that sees only some labels also has an offset, but its labels do not follow."""
        follows = 0.3 < abs(line.gain) < 4 and line.unexplained < 4 * line.gain**2 * fleet_loss
        line_explains_most = line.unexplained < line.loss / 2
        self.is_miscalibrated = (
            follows and line_explains_most and self.labels > _FEWEST_TO_CALIBRATE
        )
