"""Decides what a node tells the fleet: its figures, site vector, correction and ranges."""

from dataclasses import replace

import numpy as np

from kernelmesh.learners.consensus import quantizer
from kernelmesh.learners.consensus.admm import Admm, Occasion
from kernelmesh.learners.consensus.intervals import NORMAL_REACH
from kernelmesh.learners.consensus.pooling import Shared, ridge_for
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.quantizer import NO_CHANGE, Change
from kernelmesh.learners.consensus.regimes import Regime
from kernelmesh.learners.consensus.report import (
    CLOCK_TICK,
    Blocks,
    Report,
    loss_level,
    reach_level,
    weight_level,
)
from kernelmesh.learners.consensus.schedule import LEAST_GROUP
from kernelmesh.learners.consensus.stand_in import StandIn
from kernelmesh.learners.consensus.state import State
from kernelmesh.learners.consensus.statistics import SufficientStatistics
from kernelmesh.learners.consensus.vote import silence
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Increment

# A change in the evidence of drift by this many standard errors is worth an update of its own.
_DRIFT_NEWS = 3
_RARE_ERRORS = 3.0  # the long-run loss over the recent one, from which there are such
_FEWEST_FOR_RARE, _LARGEST_RARE_LOSS = 100, 24.0  # the latter is just short of a wild origin's
_FIRST_RANGES = 32  # samples


class Publisher:
    def __init__(self, problem: Problem, state: State) -> None:
        self._problem, self._settings, self._state = problem, problem.settings, state
        self._blocks = Blocks(problem)
        self._admm = Admm(problem.settings, self._blocks)

    def propose(self, shared: Shared, published: Contribution, paused: bool) -> Increment | None:
        state, schedule, old = self._state, self._state.schedule, Report._make(published.figures)
        has_news, schedule.has_news = schedule.has_news, False
        schedule.follow(shared.fleet)
        regime = state.regimes.find(shared.fleet.regime)
        if regime and old.samples > max(schedule.samples, self._earlier_samples()):
            self._inherit(regime, shared, published)
        samples = max(schedule.reviewed, self._earlier_samples())
        if not samples:
            return None
        fleet_samples = max(shared.fleet.samples - old.samples, 0) + samples
        report = old._replace(
            samples=samples,
            clock=min(fleet_samples, MAX_MAGNITUDE) // CLOCK_TICK,
            vote=state.regimes.present.number,
            # A median of corrections would miss rare errors, and so be biased.
            drift=0 if self._has_rare_errors() else state.correction.drift,
            correcting=int(state.correction.is_wanted),
        )
        site = ranges = correction = NO_CHANGE
        step = self._step(regime, shared, published, report, paused) if regime else None
        if step:
            report, site = step
            ranges = self._ranges(shared, published)
        if has_news and report.correcting:
            correction = self._correction(published)
        seems_dead_soon = has_news and silence(old, shared.fleet.samples) > 0.5
        has_drifted = abs(report.drift - old.drift) >= _DRIFT_NEWS
        has_switched = (report.vote, report.correcting) != (old.vote, old.correcting)
        if step or correction.step or has_switched or seems_dead_soon or has_drifted:
            return quantizer.increment(report, site, correction, ranges)
        return None

    def _step(
        self, regime: Regime, shared: Shared, published: Contribution, report: Report, paused: bool
    ) -> tuple[Report, Change] | None:
        """A step of ADMM on the node's samples in the fleet's regime, if one is due."""
        state, samples = self._state, regime.statistics.samples
        if state.stand_in and state.stand_in.left(state.schedule.reviewed) <= 0:
            state.stand_in = None
        has_stand_in = state.stand_in and state.stand_in.regime == regime.number
        if samples < LEAST_GROUP and not (has_stand_in and state.schedule.is_catching_up):
            return None
        occasion = state.schedule.occasion(samples, regime.admm.samples, paused)
        if occasion is None and (report.regime != regime.number or not report.weight):
            occasion = Occasion.PAUSED
        if occasion is None:
            return None
        statistics = self._with_stand_in(regime, shared)
        loss, reach = state.health.loss, state.predictor.intervals[0].reach
        fitted_loss = statistics.mean_loss(shared.slow)
        if occasion is not Occasion.STREAMING:
            # Without new samples, only the old ones can show how far the loss has fallen.
            loss = min(loss, max(2 * fitted_loss, regime.variance))
        if self._has_rare_errors():
            # Rare large errors hardly show in the recent loss, yet they make the fit noisy.
            loss = max(loss, min(state.correction.loss, _LARGEST_RARE_LOSS))
        if regime.admm.was_isolated and shared.fleet.weight > 1.5 * statistics.weight:
            # The errors seen in isolation were those of this node's own model.
            loss = max(loss, min(fitted_loss, 1.0))
            reach = max(reach, NORMAL_REACH * loss**0.5)
        report = report._replace(
            weight_level=weight_level(statistics.weight),
            loss_level=loss_level(loss),
            reach_level=reach_level(reach),
            regime=regime.number,
            miscalibrated=int(state.health.is_miscalibrated),
            floor=state.health.floor or report.floor,
        )
        if shared.fleet.samples and not shared.fleet.weight:
            # The first site vector in a regime will be the whole of its model.
            shared = replace(shared, ridge=ridge_for(self._problem, report))
            regime.admm.dual = shared.ridge[:, None] * shared.slow
        change = self._admm.step(regime.admm, statistics, shared, published, report, occasion)
        if change is None:
            return None
        state.schedule.note_step()
        return report, change

    def _correction(self, published: Contribution) -> Change:
        correction = self._state.correction
        held = self._blocks.read(published, self._blocks.correction)
        step = correction.step(self._state.health.loss / self._settings.detail)
        return quantizer.quantize(held, correction.fit, step, self._blocks.layout)

    def _ranges(self, shared: Shared, published: Contribution) -> Change:
        """Only what goes beyond the fleet's, and rarely unless it goes far beyond."""
        schedule = self._state.schedule
        held, own = self._blocks.read_ranges(published), self._state.ranges.levels()
        is_due = schedule.reviewed >= 2 * schedule.ranges_at
        if schedule.reviewed < _FIRST_RANGES or not (is_due or (own > shared.ranges + 1).any()):
            return NO_CHANGE
        schedule.ranges_at = schedule.reviewed
        if self._state.stand_in:
            own = np.maximum(own, held)
        return quantizer.exact(held, np.where((own > shared.ranges) | (own < held), own, held))

    def _has_rare_errors(self) -> bool:
        """Whether labels pile up at zero, and the few others make up most of the loss."""
        health, lasting = self._state.health, self._state.correction
        is_known = health.floor > 0 and lasting.rows > _FEWEST_FOR_RARE
        return is_known and lasting.loss > _RARE_ERRORS * health.loss

    def _earlier_samples(self) -> int:
        return self._state.stand_in.statistics.samples if self._state.stand_in else 0

    def _inherit(self, regime: Regime, shared: Shared, published: Contribution) -> None:
        report = Report._make(published.figures)
        site = self._blocks.read(published, self._blocks.site)
        # A node may have been wiped to be rid of what a miscalibrated sensor taught it.
        if report.regime == regime.number and not report.miscalibrated:
            self._state.stand_in = StandIn.of_earlier_life(report, site, shared.slow)
            regime.admm.dual = report.curvature * (site - shared.slow)

    def _with_stand_in(self, regime: Regime, shared: Shared) -> SufficientStatistics:
        state = self._state
        if state.stand_in is None or state.stand_in.regime != regime.number:
            return regime.statistics
        left = state.stand_in.left(state.schedule.reviewed)
        left *= state.stand_in.credence(regime.statistics, shared.slow)
        return regime.statistics + state.stand_in.statistics.scaled(left, samples=0)
