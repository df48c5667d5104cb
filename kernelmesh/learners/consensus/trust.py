"""How far each origin counts, judged from the ledger alone so that all members agree."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelmesh.learners.consensus.report import MISCALIBRATED, SOUND, STUCK, Report, ratio_of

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


_TRUSTED = Verdict(1.0, False)
# Stands in for a fleet that has yet to report.
_NEUTRAL = Report.of(1, 1.0, 1.0, 1.0, 0, SOUND)


class Fleet:
    def __init__(self, reports: Sequence[Report]) -> None:
        reports = [report for report in reports if report.samples > 0] or [_NEUTRAL]
        # When a third of the fleet has forgotten, the world has changed for all of it.
        self.era = sorted([report.era for report in reports], reverse=True)[len(reports) // 3]
        current = [report for report in reports if report.era >= self.era]
        _, _, losses, rises, _, faults = zip(*current, strict=True)
        middle = (len(current) - 1) // 2
        self.loss = ratio_of(sorted(losses)[middle])
        self._rise = ratio_of(sorted(rises)[middle])
        self._mostly_stuck = 2 * faults.count(STUCK) > len(current)

    def judge(self, report: Report) -> Verdict:
        if report.era < self.era or report.samples <= 0:
            return Verdict(0.0, False)
        excess = ratio_of(report.loss_level) / self.loss
        if excess <= SUSPECT_RATIO and report.fault == SOUND:
            return _TRUSTED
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
