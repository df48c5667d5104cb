"""The figures that travel with a site vector, and the units of both."""

import math
from functools import lru_cache
from typing import NamedTuple

from kernelmesh.wire.update import MAX_MAGNITUDE

UNIT = 2.0**-24  # of a vector's entries
# The curvature that each sample is taken to add in every whitened coordinate.
CURVATURE = 0.6
_LOSS_LEVELS = 3  # per doubling
_FADING_LEVELS = 16


class Report(NamedTuple):
    """Ratios are whole levels on a log scale, so one that holds still costs a single bit."""

    samples: int  # in the origin's lifetime
    fading_level: int  # its samples, over the weight that they still have
    loss_level: int  # the shared model's recent loss on them
    rise_level: int  # that loss, over what it used to be
    era: int  # rises when the origin forgets, or sees that the fleet has
    fault: int  # one of the three below

    @classmethod
    def of(
        cls, samples: int, memory: float, loss: float, rise: float, era: int, fault: int
    ) -> "Report":
        fading = round(_FADING_LEVELS * math.log2(max(samples, 1e-6) / max(memory, 1e-6)))
        samples, era = min(samples, MAX_MAGNITUDE), min(era, MAX_MAGNITUDE)
        return cls(samples, fading, _level(loss), _level(max(rise, 1.0)), era, fault)

    def with_loss(self, loss: float) -> "Report":
        return self._replace(loss_level=_level(loss))

    @property
    def memory(self) -> float:
        # Peers' figures may be anything that the wire carries, and the result must be finite.
        samples, level = self.samples, self.fading_level
        if samples <= 0:
            return 0.0
        return samples * 2.0 ** (-level / _FADING_LEVELS) if level > 0 else float(samples)

    @property
    def curvature(self) -> float:
        return CURVATURE * self.memory

    @property
    def loss(self) -> float:
        return ratio_of(self.loss_level)

    @property
    def rise(self) -> float:
        return ratio_of(self.rise_level)


SOUND, MISCALIBRATED, STUCK = range(3)


def _level(ratio: float) -> int:
    return round(_LOSS_LEVELS * math.log2(ratio))


@lru_cache(256)
def ratio_of(level: int) -> float:
    return 2.0 ** min(max(level / _LOSS_LEVELS, -30), 40)
