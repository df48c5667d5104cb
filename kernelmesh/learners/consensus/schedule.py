"""When a node reviews its rows and takes a step: at counts of samples, whatever the clock says.

On a steady stream, steps grow with the logarithm of its length.
"""

from random import Random

from msgspec import Struct

from kernelmesh.learners.consensus.admm import Occasion
from kernelmesh.learners.consensus.report import Report

# A block, and a step on new samples, take at least this many.
LEAST_GROUP = 4
# A block is this share of the node's samples, and up to a limit a smaller share of a long stream.
_BLOCK_SHARE, _USUAL_BLOCK = 1 / 8, 16
_STEADY_BLOCK_SHARE, _LONGEST_BLOCK = 1 / 32, 128
_CORRECTING_BLOCK = 8
# A step is due when the node's samples have grown by this share.
_GROWTH, _GROWTH_ON_PAUSING = 0.25, 0.15
_EARLY_SAMPLES = 200  # after which the early growth has halved
_LEAST_MEAN_WAIT = 4.6
_MOST_SETTLING_STEPS = 30
_SUDDEN_GROWTH = 1.25


class Schedule(Struct):
    # Each of these is a count of the node's labelled samples.
    samples: int = 0
    reviewed: int = 0
    review_at: int = LEAST_GROUP
    refit_at: int = LEAST_GROUP
    settled_at: int = 0
    ranges_at: int = 0
    refits: int = 0
    has_news: bool = False  # a review has come since the last chance to publish
    is_step_due: bool = False
    settling_steps: int = 0
    fleet_weight: float = 0.0
    # In a new generation it settles without waiting for a pause, until either of these is reached.
    catch_up_until: int = 0
    catch_up_steps: int = 0

    @property
    def is_catching_up(self) -> bool:
        return self.samples < self.catch_up_until and self.catch_up_steps > 0

    def catch_up(self) -> None:
        self.catch_up_until = int((1 + _GROWTH) * self.samples) + _LONGEST_BLOCK
        self.catch_up_steps, self.has_news = _MOST_SETTLING_STEPS, True

    def note_step(self) -> None:
        self.catch_up_steps = max(self.catch_up_steps - 1, 0)

    def plan_refit(self, name: str, samples: int, early_growth: float, haste: float) -> None:
        """`samples` are those of the present regime."""
        growth = (_GROWTH + early_growth / (1 + samples / _EARLY_SAMPLES)) / haste
        # Uneven waits keep nodes from stepping together, or in a fixed cycle that could ring.
        jitter = Random(f"{name} {self.refits}").uniform(0.5, 1.5)
        self.refits += 1
        wait = max(growth * samples, _LEAST_MEAN_WAIT) * jitter
        self.refit_at, self.is_step_due = self.samples + max(LEAST_GROUP, round(wait)), True

    def plan_review(self, samples: int, is_watchful: bool, share: float) -> None:
        """`share` is the node's part of the fleet's samples."""
        limit = min(max(_USUAL_BLOCK, _STEADY_BLOCK_SHARE * samples), _LONGEST_BLOCK)
        if is_watchful:
            limit = max(_CORRECTING_BLOCK, _USUAL_BLOCK * share)
        rows = max(LEAST_GROUP, int(min(_BLOCK_SHARE * samples, limit)))
        self.reviewed, self.has_news, self.settling_steps = self.samples, True, 0
        wait = self.refit_at - self.samples
        self.review_at = self.samples + (wait if wait < rows + LEAST_GROUP else rows)

    def follow(self, fleet: Report) -> None:
        """A fleet that loses an origin, or gains much at once, has to settle anew."""
        if not 0.9 * self.fleet_weight <= fleet.weight <= _SUDDEN_GROWTH * self.fleet_weight:
            self.settled_at = 0
        self.fleet_weight = fleet.weight

    def occasion(self, samples: int, stepped: int, paused: bool) -> Occasion | None:
        """`samples` are behind the site vector that is wanted, and `stepped` the published one."""
        fresh = samples - stepped
        if self.is_step_due and fresh >= LEAST_GROUP:
            self.is_step_due = False
            # A pause may have brought the step forward.
            if not (self.settled_at == stepped and fresh < _GROWTH_ON_PAUSING * samples):
                return Occasion.PAUSED if paused else Occasion.STREAMING
        if not paused:
            return None
        if self.is_catching_up:
            return Occasion.SETTLING
        if samples >= (1 + _GROWTH_ON_PAUSING) * self.settled_at:
            self.settled_at, self.settling_steps = samples, _MOST_SETTLING_STEPS
            if fresh >= max(_GROWTH_ON_PAUSING * samples, LEAST_GROUP):
                return Occasion.PAUSED
        if not self.settling_steps or not stepped:
            return None
        self.settling_steps -= 1
        return Occasion.SETTLING
