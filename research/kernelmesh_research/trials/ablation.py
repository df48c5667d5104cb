"""What gets worse when each of the learner's mechanisms is turned off."""

from collections.abc import Iterator

from kernelmesh_research.trials import TRIALS
from kernelmesh_research.trials.gate import GATE
from kernelmesh_research.trials.trial import Check, Setting

# Each setting that turns a mechanism off at 0, and the trials that should then fail.
SHOWN_BY = {
    "kernels": ("a steady stream",),
    "refits": ("few inputs matter",),
    "early_ridge": ("a wide stream",),
    "early_growth": ("a steady stream",),
    "relaxation": ("a steady stream",),
    "dominant_share": ("the centre is away",),
    "huber": ("one wild label",),
    "half_life": ("a drifting level",),
    "change_evidence": ("one of two references: flip",),
    "miscalibrated_loss": ("one of three has an offset",),
    "mixture_rate": ("one of five shifts",),
    "widening": ("no labels, far in every input",),
}


def losses_without(mechanism: str) -> Iterator[tuple[str, Check, Check]]:
    """Each check that holds only with the mechanism: its trial, and it with and without."""
    for name in SHOWN_BY[mechanism]:
        trial = (TRIALS | GATE)[name]
        for on, off in zip(trial(Setting()), trial(Setting(0, {mechanism: 0})), strict=True):
            if on.holds and not off.holds:
                yield name, on, off
