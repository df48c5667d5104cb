"""Which origins count, and how far. It is judged from the ledger alone, so all members agree."""

from collections import Counter
from collections.abc import Sequence

from kernelmesh.learners.consensus.report import CLOCK_TICK, Report

# An origin is taken for dead once the fleet's samples have doubled without a word from it, and
# grown by at least this many. Its site vector still counts, but not its vote.
_LEAST_SILENCE = 5000
# A loss this many times the fleet's may be an unusual site: it is flagged, and still counts.
_UNUSUAL_LOSS = 4.0
# Beyond both of these, in the target's variances and the fleet's losses, labels are nonsense.
_WILD_LOSS, _WILD_EXCESS = 25.0, 10.0
_FEWEST_SAMPLES_TO_JUDGE = 40
VOTING_RULES = _LEAST_SILENCE, _WILD_LOSS, _WILD_EXCESS


def silence(report: Report, fleet_samples: int) -> float:
    """How far an origin is on its way to being taken for dead, at 1."""
    sent_at = CLOCK_TICK * report.clock
    return (fleet_samples - sent_at) / max(sent_at, _LEAST_SILENCE)


class Vote:
    def __init__(self, reports: Sequence[Report], miscalibrated_loss: float) -> None:
        self.reports, self._miscalibrated_loss = reports, miscalibrated_loss
        self.samples = sum([report.samples for report in reports if report.samples > 0])
        labelled = [report for report in reports if report.samples > 0]
        self.live = [each for each in labelled if silence(each, self.samples) <= 1] or labelled
        votes = Counter([report.vote for report in self.live])
        # Without a majority the regime that most site vectors are in stands, or the oldest such.
        held = Counter([report.regime for report in self.live])
        standing = min(held, key=lambda regime: (-held[regime], regime), default=0)
        majority = [regime for regime, count in votes.items() if 2 * count > len(self.live)]
        self.regime = majority[0] if majority else standing
        self.against = 1 - votes[self.regime] / len(self.live) if self.live else 0.0
        # Until a site vector comes in a new regime, the old model is still served.
        has_vectors = any(each.regime == self.regime and each.weight_level > 0 for each in labelled)
        self.served = self.regime if has_vectors else standing
        self.counted = [each for each in self.live if self._counts(each)]
        losses = sorted([report.loss for report in self.counted]) or [1.0]
        self.loss = losses[(len(losses) - 1) // 2]
        self.weights = [self._trust(report) * report.weight for report in reports]

    def suspicion(self, report: Report) -> str:
        """Why an origin is suspect, or nothing."""
        if report.samples > 0 and report.vote != self.regime:
            is_behind = report.vote < self.regime
            return "it has not seen the fleet's change" if is_behind else "its labels changed"
        if report.loss / self.loss > _UNUSUAL_LOSS and report.samples >= _FEWEST_SAMPLES_TO_JUDGE:
            is_offset = report.miscalibrated
            return "its labels have an offset or gain" if is_offset else "its error is high"
        return ""

    def _trust(self, report: Report) -> float:
        if report.samples <= 0 or not self._counts(report):
            return 0.0
        trust = min(1.0, max(_WILD_LOSS, _WILD_EXCESS * self.loss) / report.loss) ** 2
        if report.miscalibrated and self._miscalibrated_loss:
            # This weight keeps the pull of an offset below the noise, however large the offset is.
            trust *= min(1.0, self._miscalibrated_loss * self.loss / report.loss)
        return trust

    def _counts(self, report: Report) -> bool:
        return report.regime == self.served and report.weight_level > 0
