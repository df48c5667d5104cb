"""All that a consensus learner keeps. The rest is derived from it and from the ledger."""

from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.correction import Correction
from kernelmesh.learners.consensus.health import Health
from kernelmesh.learners.consensus.predictor import PredictorState
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.ranges import RangesState
from kernelmesh.learners.consensus.regimes import RegimesState
from kernelmesh.learners.consensus.report import Report
from kernelmesh.learners.consensus.schedule import Schedule


class EarlierLife(Struct):
    """What the fleet holds under this node's name, from before its disk was wiped."""

    report: Report
    site: Floats


class State(Struct, tag="consensus 2"):
    predictor: PredictorState
    ranges: RangesState
    regimes: RegimesState
    correction: Correction
    health: Health
    schedule: Schedule
    earlier_life: EarlierLife | None = None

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
