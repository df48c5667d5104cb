"""One node's steps toward the ridge solution on everyone's samples: asynchronous ADMM.

With the slow model z, the node's loss f, and its curvature taken as the number ρ:

    primal = argmin f(x) + dualᵀx + ½ |x - z|² weighted by the penalty
    dual  += penalty · (primal - z)
    site   = primal + dual / ρ

Then dual = -∇f(primal). Where every primal equals z, the pooled site vectors give back z only if it
is the ridge solution.
"""

from enum import Enum, auto
from functools import partial

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.pooling import Shared, freedom
from kernelmesh.learners.consensus.quantizer import Change, quantize
from kernelmesh.learners.consensus.report import Blocks, Report
from kernelmesh.learners.consensus.settings import ConsensusSettings
from kernelmesh.learners.consensus.statistics import SufficientStatistics
from kernelmesh.wire.update import Contribution

# Were all nodes to step at once, z would move by up to `gain` times the distance to their primals.
# A gain of 2 is plain ADMM, which is safe in any order. Nodes that take turns can over-relax, for
# as long as they hear from each other and z does not get worse.
_SAFE_GAIN = 2.0
_WORSE = 1.1
_YOUNG_SAMPLES = 10
_ASSUMED_PEERS = 19

_BITS_PER_UPDATE = 140
_BITS_PER_SAMPLE = 8
# Many classes get fewer bits each, since most are far from any one boundary.
_OUTPUT_POWER = 0.65
_CLASS_POWER = 0.4  # and finer steps, since the loss is a sum over them
# A node has settled when its mean squared change is below this, in variances of its noise.
_SETTLED = 0.35


class Occasion(Enum):
    STREAMING = auto()  # on new samples, while the others take their own turns
    PAUSED = auto()  # on new samples, perhaps together with all the others
    SETTLING = auto()  # only toward agreement, and only if it would change much


class AdmmState(Struct):
    # As of the last step: the dual, z, this node's samples, and the other origins'.
    dual: Floats
    slow: Floats
    samples: int = 0
    heard: int = -1
    relaxation: float = 1.0  # the share of the extra gain in use
    isolation: float = 0.0  # about the share of recent steps taken without news of the others

    @property
    def was_isolated(self) -> bool:
        return self.isolation > 0.2

    @classmethod
    def start(cls, shape: tuple[int, int]) -> "AdmmState":
        return cls(np.zeros(shape), np.zeros(shape))


class Admm:
    def __init__(self, settings: ConsensusSettings, blocks: Blocks) -> None:
        self._settings, self._blocks = settings, blocks

    def step(
        self,
        state: AdmmState,
        statistics: SufficientStatistics,
        shared: Shared,
        published: Contribution,
        report: Report,
        occasion: Occasion,
    ) -> Change | None:
        """Return the change to the site vector, or None if the node has settled."""
        old, held = Report._make(published.figures), self._blocks.read(published, self._blocks.site)
        is_counted = old.regime == shared.fleet.regime
        others = max(shared.fleet.curvature - is_counted * old.curvature, 0.0)
        heard = shared.fleet.samples - old.samples
        loss, relaxation = statistics.mean_loss(shared.slow), 0.0
        if occasion is Occasion.STREAMING:
            has_heard = heard != state.heard
            state.isolation += ((not has_heard) - state.isolation) / 3
            if has_heard and loss <= _WORSE * statistics.mean_loss(state.slow):
                relaxation = min(1.0, state.relaxation + 1 / 3)
        dual = state.dual
        if is_counted and self._dominates(state, shared, old):
            # With most of the fleet's weight, the penalty is too small to correct a stale dual.
            dual = old.curvature * (held - shared.slow)
        penalty = self._penalty(shared, report, others, relaxation)
        move = statistics.solve(penalty, statistics.descent(shared.slow) - dual)
        dual = dual + penalty[:, None] * move
        site = shared.slow + move + dual / report.curvature

        # Rounding adds about as much error as the site vector's own statistical noise.
        detail, outputs = self._settings.detail, site.shape[1]
        information = max(report.weight, float(statistics.gram.trace()) / len(site))
        variance = report.loss / (information + _YOUNG_SAMPLES) / detail
        variance /= max(outputs / 2, 1) ** _CLASS_POWER
        fresh = max(statistics.samples - state.samples, 0)
        bits = _BITS_PER_UPDATE * detail**0.5 + _BITS_PER_SAMPLE * detail * fresh
        bits = bits * outputs**_OUTPUT_POWER if is_counted or not old.weight else np.inf
        # The ridge will shrink a weak coordinate, so a small change in it is not worth its bits.
        known = others + report.curvature
        shares = np.sqrt(known / (known + shared.ridge))[:, None]
        quantized = partial(quantize, held, site, variance**0.5, self._blocks.layout, shares)
        settled = _SETTLED * freedom(shared) * outputs * variance
        change = quantized(bits)
        if occasion is Occasion.SETTLING:
            # Steps taken in isolation leave much to settle, however little of it one update holds.
            remaining = quantized() if state.was_isolated else change
            if remaining.squared_length <= settled:
                return None
        state.dual, state.slow, state.relaxation = dual, shared.slow, relaxation
        state.samples, state.heard = statistics.samples, heard
        return change

    def _dominates(self, state: AdmmState, shared: Shared, old: Report) -> bool:
        """Whether z holds this node's last step at full weight, and little else."""
        share = old.curvature / (shared.fleet.curvature + 1e-9)
        return (
            0 < self._settings.dominant_share < share < 1.1
            and not old.miscalibrated
            and not np.array_equal(shared.slow, state.slow)
        )

    def _penalty(self, shared: Shared, report: Report, others: float, relaxation: float) -> Floats:
        curvature = report.curvature
        if not shared.fleet.samples:
            # Peers that have yet to be heard from may be taking this very step.
            others = _ASSUMED_PEERS * curvature
        youth = 1 + _YOUNG_SAMPLES / (report.weight + 1)
        gain = _SAFE_GAIN + relaxation * self._settings.relaxation * youth
        share = curvature / (curvature + others)
        # The penalty need not exceed all that the others and the ridge know.
        return np.minimum(others + shared.ridge, (gain - 1) * (curvature + share * shared.ridge))
