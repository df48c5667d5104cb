"""All that a consensus learner keeps. The rest is derived from it and from the ledger."""

import math

from msgspec import Struct
from msgspec.structs import replace

from kernelmesh.learners.consensus.admm import AdmmState
from kernelmesh.learners.consensus.correction import Correction
from kernelmesh.learners.consensus.health import Health
from kernelmesh.learners.consensus.predictor import PredictorState
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.ranges import RangesState
from kernelmesh.learners.consensus.regimes import RegimesState
from kernelmesh.learners.consensus.schedule import Schedule
from kernelmesh.learners.consensus.stand_in import StandIn
from kernelmesh.learners.consensus.statistics import SufficientStatistics

# Samples that lack an input still say much about the others.
_LASTING_WITHOUT_INPUT = 1.6


class State(Struct, tag="consensus 2"):
    predictor: PredictorState
    ranges: RangesState
    regimes: RegimesState
    correction: Correction
    health: Health
    schedule: Schedule
    stand_in: StandIn | None = None

    @classmethod
    def start(cls, problem: Problem) -> "State":
        return cls(
            PredictorState.start(problem),
            RangesState.start(len(problem.features.scaler.numbers)),
            RegimesState.start(problem.shape),
            Correction.start(problem),
            Health(),
            Schedule(),
        )

    def restart_from_own_samples(self, problem: Problem, fleets_regime: int) -> None:
        """Drop what ties it to the last shared model. The next one starts in regime 0."""
        numbers = {0: fleets_regime, fleets_regime: 0}
        for regime in self.regimes.kept:
            regime.number = numbers.get(regime.number, regime.number)
            regime.admm = replace(AdmmState.start(problem.shape), samples=regime.admm.samples)
        if self.stand_in:
            self.stand_in.regime = numbers.get(self.stand_in.regime, self.stand_in.regime)
        self.health = Health(self.regimes.present.variance)

    def discount(self, problem: Problem, fleets_regime: int) -> None:
        """Make the samples of the fleet's regime a stand-in."""
        regime = self.regimes.find(fleets_regime)
        if regime and regime.statistics.samples:
            self.add_stand_in(regime.statistics, regime.number, _LASTING_WITHOUT_INPUT)
            regime.statistics = SufficientStatistics.empty(problem.shape)
            regime.admm.samples = self.schedule.settled_at = 0
            self.schedule.refit_at = self.schedule.review_at

    def add_stand_in(self, statistics: SufficientStatistics, regime: int, lasting: float) -> None:
        """It is gone after `lasting` times as many new samples as it stands for."""
        reviewed, earlier = self.schedule.reviewed, self.stand_in
        if earlier and earlier.regime == regime and (left := earlier.left(reviewed)) > 0:
            statistics += earlier.statistics.scaled(left, round(left * earlier.statistics.samples))
        until = reviewed + math.ceil(lasting * statistics.samples)
        self.stand_in = StandIn(statistics, regime, reviewed, until)

    def skip(self, samples: int) -> None:
        """Count samples that were learned in an earlier generation only."""
        schedule = self.schedule
        schedule.samples += samples
        schedule.reviewed += samples
        schedule.review_at += samples
        schedule.refit_at += samples
        if self.stand_in:
            self.stand_in.since += samples
            self.stand_in.until += samples
