"""One node's steps toward the ridge solution on everyone's samples: asynchronous ADMM.

A step pulls the shared vector z toward this node's samples, against a spring, to reach x. The site
vector is then x - ∇f(x)/ρ: the lowest point of a round bowl of curvature ρ that touches the node's
own loss f at x. Where every x equals z, the bowls' sum has the same lowest point as the true one.
"""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.evidence import Evidence
from kernelmesh.learners.consensus.pooling import Shared, freedom
from kernelmesh.learners.consensus.quantizer import LARGEST_ENTRY, quantize, squared_length
from kernelmesh.learners.consensus.report import UNIT, Report
from kernelmesh.learners.consensus.schedule import Occasion
from kernelmesh.learners.consensus.trust import is_surely_trusted
from kernelmesh.stateful import Stateful
from kernelmesh.wire.update import Contribution, Increment, Layout

# Were all nodes to step at once, z would move by up to `gain` times the distance to their x. A gain
# of 2 is plain ADMM, which is safe in any order. Nodes that take turns can go further, for as
# long as they hear from each other and z does not get worse.
_SAFE_GAIN = 2.0
_EXTRA_GAIN = 2.5
_YOUNG_SAMPLES = 10
_WORSE = 1.1
_ASSUMED_PEERS = 19
_SOLVER_STEPS = 25
# In time order, or on few new samples, another step will soon follow and make up the rest.
_HASTY_SOLVER_STEPS, _FEW_SAMPLES = 8, 256
_LEADING = 1.5  # the fleet's curvature, over that of a node which outweighs the rest

# Quantizer steps, in deviations of the site vector's own statistical noise. In time order, much of
# the loss is lag and not noise.
_FINEST_STEP = 1.0
_FINEST_STEP_IN_TIME = 0.8
_BITS_PER_UPDATE = 175
_BITS_PER_SAMPLE = 10
# A node has settled when its mean squared change is below this, in finest steps.
_SETTLED = 0.35
# Steps that were taken without hearing from the others leave more to settle.
_THOROUGHLY_SETTLED = 0.05
_THOROUGH_STEP = 0.8
_THOROUGH_BITS = 3


class Site(Stateful):
    STATE = ("dual", "last_weights", "last_others", "boldness", "isolation")

    def __init__(self, evidence: Evidence, layout: Layout, detail: float) -> None:
        self._evidence, self._layout, self._detail = evidence, layout, detail
        features, outputs = evidence.anchor.shape
        # As of the last step: -∇f(x), the raw weights of z, and the other origins' samples.
        self.dual = np.zeros((evidence.basis.shape[1], outputs))
        self.last_weights = np.zeros((features, outputs), np.float32)
        self.last_others = -1
        self.boldness = 1.0  # the share of the extra gain in use
        self.isolation = 0.0  # about the share of recent steps taken without news of the others

    @property
    def has_been_isolated(self) -> bool:
        return self.isolation > 0.2

    def step(
        self,
        shared: Shared,
        published: Contribution,
        report: Report,
        occasion: Occasion,
        in_time: bool,
    ) -> tuple[Increment | None, Floats]:
        """Return the change to publish, if it is worth that, and x."""
        old = Report(*published.figures)
        pull, loss = self._evidence.fit(shared.weights)
        others = shared.fleet.samples - old.samples
        has_heard, boldness = others != self.last_others, 0.0
        if occasion is Occasion.STREAMING:
            self.isolation += ((not has_heard) - self.isolation) / 3
            if has_heard and self._evidence.worsening(self.last_weights, loss) <= _WORSE:
                boldness = min(1.0, self.boldness + 1 / 3)
        curvature = max(report.curvature, 1e-3)
        stiffness = self._stiffness(shared, old, curvature, boldness)
        dual = self.dual
        if self._leads(shared, old):
            # Its spring is then too weak to wear away an old dual, left by a peer that has gone or
            # by steps in isolation. The pull of the others and the prior can be read from z.
            dual = old.curvature * (UNIT * published.vector.reshape(dual.shape) - shared.vector)
        fresh = max(report.samples - old.samples, 0)
        is_hasty = occasion is Occasion.STREAMING and (in_time or fresh < _FEW_SAMPLES)
        steps = _HASTY_SOLVER_STEPS if is_hasty else _SOLVER_STEPS
        move = self._evidence.solve(stiffness, self._evidence.in_basis(pull) - dual, steps)
        aim = shared.vector + move
        dual = dual + stiffness * move
        site = (aim + dual / curvature).clip(-LARGEST_ENTRY, LARGEST_ENTRY)
        change = site - UNIT * published.vector.reshape(site.shape)

        outputs = site.shape[1]
        bits = _BITS_PER_UPDATE * self._detail**0.5 + _BITS_PER_SAMPLE * self._detail * fresh
        noise = report.loss
        if occasion is not Occasion.STREAMING:
            # Without new samples, only the old ones can show how far the loss has fallen.
            noise = min(noise, 2 * loss + 1e-6)
        deviation = (noise / (report.memory + 10) / self._detail) ** 0.5
        step = deviation * (_FINEST_STEP_IN_TIME if in_time else _FINEST_STEP)
        is_thorough = occasion is not Occasion.STREAMING and self.has_been_isolated
        if is_thorough:
            step, bits = _THOROUGH_STEP * step, _THOROUGH_BITS * bits
            # The losses seen in isolation were those of this node's own model.
            report = report.with_loss(max(report.loss, loss))
        increment = quantize(change, step, bits * outputs, report, self._layout)
        if occasion is Occasion.SETTLING:
            learned = freedom(shared.fleet.curvature, shared.prior) * outputs
            settled = _THOROUGHLY_SETTLED if is_thorough else _SETTLED
            if squared_length(increment) <= settled * learned * step**2:
                return None, aim
        self.dual, self.last_weights, self.boldness = dual, shared.weights, boldness
        self.last_others = others
        return increment, aim

    def _leads(self, shared: Shared, old: Report) -> bool:
        """Whether z holds this node's last step at full weight, and little else."""
        fleet = shared.fleet
        return (
            old.samples <= fleet.samples
            and 0.9 * old.curvature < fleet.curvature < _LEADING * old.curvature
            and is_surely_trusted(old, fleet)
            and not np.array_equal(shared.weights, self.last_weights)
        )

    def _stiffness(self, shared: Shared, old: Report, curvature: float, boldness: float) -> Floats:
        others = max(shared.fleet.curvature - old.curvature, 0.0)
        if shared.fleet.samples == 0:
            # Peers that have yet to be heard from may be taking this very step.
            others = _ASSUMED_PEERS * curvature
        elif shared.fleet.samples == old.samples:
            others = 0.0
        youth = 1 + _YOUNG_SAMPLES / (self._evidence.memory + 1)
        gain = _SAFE_GAIN + boldness * _EXTRA_GAIN * youth
        share = curvature / (curvature + others)
        # No spring need be stiffer than all that the others and the prior know.
        return np.minimum(others + shared.prior, (gain - 1) * (curvature + share * shared.prior))
