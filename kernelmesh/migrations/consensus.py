"""The consensus learner's state and contributions, from format 1.

Format 1 kept sums of raw features around an anchor, and learned classes by least squares.
"""

import numpy as np

from kernelmesh.arrays import Arrays, Floats
from kernelmesh.learners.consensus.health import Health
from kernelmesh.learners.consensus.intervals import NORMAL_REACH
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.report import Blocks, Report, reach_level, weight_level
from kernelmesh.learners.consensus.schedule import LEAST_GROUP, Schedule
from kernelmesh.learners.consensus.state import State
from kernelmesh.learners.consensus.statistics import SufficientStatistics
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Layout

_FIGURES, _FADING_LEVELS, _MISCALIBRATED = 6, 16, 1
_OWN_RIDGE = 0.7
_FAR_BEHIND = 5.0  # the shared model's loss, over the node's own
# Format 1 kept no ranges. Inputs are taken to have reached about three deviations.
_USUAL_REACH = 2.0


def migrate_contribution(model: Model, origin: str, body: bytes) -> bytes:
    problem = Problem(model)
    blocks = Blocks(problem)
    old_layout = Layout(_FIGURES, (blocks.site.stop,))
    old = old_layout.apply(old_layout.empty, body)
    samples, fading, loss, _, era, fault = old.figures
    report = Report(
        samples=samples,
        # Format 1 did not say when an origin was last heard from, so none is taken for dead.
        clock=MAX_MAGNITUDE >> 10,
        weight_level=weight_level(samples * 2.0 ** (-max(fading, 0) / _FADING_LEVELS)),
        loss_level=loss,
        reach_level=0,
        regime=era,
        vote=0 if origin == CENTRE else era,
        drift=0,
        correcting=0,
        miscalibrated=int(fault == _MISCALIBRATED),
        floor=0,
    )
    report = report._replace(reach_level=reach_level(NORMAL_REACH * report.loss**0.5))
    vector = blocks.layout.empty.vector.copy()
    vector[blocks.site] = (_sharpness(model) * old.vector).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return blocks.layout.encode_whole(old_layout.peek(body)[1], Contribution(report, vector))


def migrate_state(model: Model, arrays: Arrays) -> State:
    problem, sharpness = Problem(model), _sharpness(model)
    state = State.start(problem)
    regime, samples = state.regimes.present, int(arrays["samples"])
    regime.number, regime.statistics = int(arrays["watch.era"]), _statistics(problem, arrays)
    regime.statistics.moment *= sharpness
    regime.statistics.squares *= sharpness**2
    regime.statistics.samples = samples
    regime.admm.dual = sharpness * arrays["site.dual"]
    regime.admm.samples = int(arrays["schedule.stepped_at"])
    regime.variance = loss = float(arrays["watch.health.usual_loss"])
    regime.deviation, regime.deviations = loss**0.5, samples + 1
    zero = np.zeros(problem.shape)
    regime.own = regime.statistics.fit(zero, _OWN_RIDGE * loss**0.5 * problem.prior, zero)
    # The old mixture's experts were filters, whose third entry weighed the node's own fit.
    reliance = arrays["server.personal.weights"] @ arrays["server.personal.experts"][:, 2]
    state.predictor.mixture.prefer("own", float(np.clip(reliance, 0.1, 0.99)))
    state.health = Health(float(arrays["watch.health.loss"]), labels=samples)
    for interval in state.predictor.intervals:
        interval.loss, interval.rows = state.health.loss, samples
    if reliance > 0.5:
        # The node was serving its own fit, and goes on to until the shared model has caught up.
        shared = state.predictor.intervals[0]
        shared.loss, shared.adjustment = _FAR_BEHIND * shared.loss, -np.log(_FAR_BEHIND) / 2
    state.ranges.extremes[:] = _USUAL_REACH if samples else -np.inf
    due = samples + LEAST_GROUP
    state.schedule = Schedule(samples, reviewed=samples, review_at=due, refit_at=due)
    return state


def _sharpness(model: Model) -> float:
    """The factor from a least-squares score to half a logit."""
    classes = len(model.schema.classes)
    return 1.0 if not classes else 2.0 if classes == 2 else 3 * (classes - 1) ** 0.5 / classes


def _statistics(problem: Problem, arrays: Arrays) -> SufficientStatistics:
    """Rows that had yet to be summed were in the evidence, or in the block under review."""
    rows: Floats = arrays["evidence.rows"].astype(float)
    targets: Floats = arrays["evidence.targets"].astype(float)
    weight = float(arrays["evidence.memory"] + arrays["evidence.held"])
    if "server.block.raw" in arrays:
        rows = np.concatenate([rows, arrays["server.block.raw"]])
        targets = np.concatenate([targets, arrays["server.block.targets"]])
        weight += len(arrays["server.block.raw"])
    gram, moment, squares = rows.T @ rows, rows.T @ targets, float(np.vdot(targets, targets))
    if arrays["evidence.gram"].size:
        summed = float(arrays["evidence.fading"]) * arrays["evidence.gram"].astype(float)
        anchor, pull = arrays["evidence.anchor"].astype(float), arrays["evidence.pull"]
        gram, moment = gram + summed, moment + pull + summed @ anchor
        squares += float(arrays["evidence.loss"] + np.vdot(anchor, 2 * pull + summed @ anchor))
    basis = problem.basis.astype(float)
    # Summing in single precision left small negative eigenvalues, which no solver expects.
    energies, directions = np.linalg.eigh(basis.T @ gram @ basis)
    gram = directions * energies.clip(0) @ directions.T
    return SufficientStatistics(gram, basis.T @ moment, squares, weight)
