"""How far each origin counts, judged from the ledger alone so that all members agree."""

from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from kernelmesh.learners.consensus.report import MISCALIBRATED, SOUND, STUCK, Report

# An origin is suspect while its loss, and the rise in its loss, are this many times the fleet's.
# Its weight falls from there, and is gone at the second ratio.
SUSPECT_RATIO = 3.0
BROKEN_RATIO = 5.0
# With a high loss that has not risen, it may be an unusual site: it is flagged, and still counts.
_UNUSUAL_RATIO = 4.0
_FEWEST_SAMPLES_TO_JUDGE = 40


class Verdict(NamedTuple):
    trust: float  # from 0 to 1
    suspect: bool


class Fleet:
    def __init__(self, reports: Sequence[Report]) -> None:
        reports = [report for report in reports if report.samples > 0]
        # When a third of the fleet has forgotten, the world has changed for all of it.
        eras = sorted((report.era for report in reports), reverse=True)
        self.era = eras[len(eras) // 3] if eras else 0
        current = [report for report in reports if report.era >= self.era]
        self.loss = median_low([report.loss for report in current] or [1.0])
        self._rise = median_low([report.rise for report in current] or [1.0])
        self._mostly_stuck = 2 * sum(report.fault == STUCK for report in current) > len(current)

    def judge(self, report: Report) -> Verdict:
        if report.era < self.era or report.samples <= 0:
            return Verdict(0.0, False)
        excess = report.loss / self.loss
        is_stuck = report.fault == STUCK and not self._mostly_stuck
        if is_stuck:
            return Verdict(0.0, True)
        if (ratio := min(excess, report.rise / self._rise)) > SUSPECT_RATIO:
            return Verdict(max(BROKEN_RATIO - ratio, 0) / (BROKEN_RATIO - SUSPECT_RATIO), True)
        # This weight keeps the pull of an offset below the noise, however large the offset is.
        trust = min(1.0, 1.5 / excess) if report.fault == MISCALIBRATED else 1.0
        is_unusual = excess > _UNUSUAL_RATIO and report.samples >= _FEWEST_SAMPLES_TO_JUDGE
        return Verdict(trust, is_unusual)


def is_surely_trusted(report: Report, fleet: Report) -> bool:
    """Whether an origin has full weight, as far as the fleet's summary can tell."""
    has_risen = min(report.loss / fleet.loss, report.rise) > SUSPECT_RATIO
    return report.era >= fleet.era and report.fault == SOUND and not has_risen
