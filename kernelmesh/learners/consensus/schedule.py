"""When a node takes a step. On a steady stream, steps grow with the logarithm of its length."""

from enum import Enum, auto
from random import Random

from kernelmesh.learners.consensus.evidence import LEAST_GROUP
from kernelmesh.learners.consensus.report import SOUND, STUCK, Report
from kernelmesh.learners.consensus.trust import SUSPECT_RATIO
from kernelmesh.stateful import Stateful

# A step is due when a node's memory has grown by this share.
_GROWTH = 0.25
_GROWTH_IN_TIME = 0.03
_GROWTH_ON_PAUSING = 0.1
# At first, steps come so close together that they can afford a larger share. Mistakes among
# classes rise with it sooner than a squared error does.
_EARLY_GROWTH = 0.5
_EARLY_GROWTH_OF_CLASSES = 0.3
_EARLY_SAMPLES = 200
# A model with fewer coordinates has short updates, and can afford more of them.
_LARGE_MODEL = 300
_MOST_HASTE = 5
_LEAST_MEAN_WAIT = 4.6
_MOST_SETTLING_STEPS = 30
_SUDDEN_GROWTH = 1.25


class Occasion(Enum):
    STREAMING = auto()  # on new samples, while the others take their own turns
    PAUSED = auto()  # on new samples, perhaps together with all the others
    SETTLING = auto()  # only toward agreement, and only if it would change much


class Schedule(Stateful):
    STATE = ("rng", "due_at", "stepped_at", "settled_at", "settling_steps", "fleet_samples")

    def __init__(self, rng: Random, detail: float, has_classes: bool, coordinates: int) -> None:
        self.rng = rng
        self._detail = detail
        self._early_growth = _EARLY_GROWTH_OF_CLASSES if has_classes else _EARLY_GROWTH
        self._early_growth *= min(coordinates / _LARGE_MODEL, 1.0)
        # Each of these is a count of the node's samples.
        self.due_at = LEAST_GROUP
        self.stepped_at = self.settled_at = 0
        self.settling_steps = 0
        self.fleet_samples = 0

    def follow(self, fleet: Report) -> None:
        """A fleet that loses an origin, or gains much at once, has to settle anew."""
        if not self.fleet_samples <= fleet.samples <= _SUDDEN_GROWTH * self.fleet_samples:
            self.settling_steps = _MOST_SETTLING_STEPS
        self.fleet_samples = fleet.samples

    def occasion(self, old: Report, new: Report, samples: int, paused: bool) -> Occasion | None:
        """`old` is what the fleet holds, and `new` what a step would report."""
        fresh = new.samples - self.stepped_at
        has_group = fresh >= LEAST_GROUP
        if not paused:
            is_due = samples >= self.due_at or _is_urgent(old, new)
            return Occasion.STREAMING if has_group and is_due else None
        if new.samples > self.settled_at:
            self.settled_at, self.settling_steps = new.samples, _MOST_SETTLING_STEPS
        has_grown = fresh >= _GROWTH_ON_PAUSING * new.memory
        is_lost = new.samples >= LEAST_GROUP and old.samples < self.stepped_at
        if is_lost or (has_group and (has_grown or _is_urgent(old, new))):
            return Occasion.PAUSED
        if not self.settling_steps or not old.samples:
            return None
        self.settling_steps -= 1
        return Occasion.SETTLING

    def note_step(self, report: Report, fleet: Report, samples: int, in_time: bool) -> None:
        growth = _GROWTH + self._early_growth / (1 + report.memory / _EARLY_SAMPLES)
        if report.rise < SUSPECT_RATIO and report.fault == SOUND:
            # A site unlike the rest has the furthest to pull the shared model.
            growth /= min(max(report.loss / fleet.loss / 3, 1), _MOST_HASTE)
        growth = (_GROWTH_IN_TIME if in_time else growth) / self._detail**0.5
        # Random waits keep nodes from stepping together, or in a fixed cycle that could ring.
        wait = max(growth * report.memory, _LEAST_MEAN_WAIT) * self.rng.uniform(0.5, 1.5)
        self.stepped_at, self.due_at = report.samples, samples + max(LEAST_GROUP, round(wait))


def _is_urgent(old: Report, new: Report) -> bool:
    """Whether the fleet would weigh this node differently if it knew."""
    has_risen = new.rise > max(2 * old.rise, SUSPECT_RATIO)
    has_recovered = old.rise > SUSPECT_RATIO and new.rise < old.rise / 3
    has_stuck = (new.fault == STUCK) != (old.fault == STUCK)
    return new.era != old.era or has_risen or has_recovered or has_stuck
