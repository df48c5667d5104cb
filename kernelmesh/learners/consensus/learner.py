"""A consensus node: it serves rows, reviews them in blocks, and publishes what has changed."""

from dataclasses import replace
from functools import partial

import numpy as np

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.learners.base import (
    Estimate,
    Examples,
    Gauge,
    Learner,
    NodeContext,
    Progress,
    Search,
)
from kernelmesh.learners.consensus.correction import Correction
from kernelmesh.learners.consensus.health import Health
from kernelmesh.learners.consensus.loss import Huber
from kernelmesh.learners.consensus.mixture import EXPERT_NAMES, LAST_RESIDUAL, MEAN_RESIDUAL
from kernelmesh.learners.consensus.monitor import Monitor
from kernelmesh.learners.consensus.pooling import Shared, nothing_shared
from kernelmesh.learners.consensus.predictor import Block, Predictor
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.publisher import Publisher
from kernelmesh.learners.consensus.ranges import Ranges
from kernelmesh.learners.consensus.receipts import keys_of
from kernelmesh.learners.consensus.refitting import better_recipe, is_lost
from kernelmesh.learners.consensus.regimes import Rows
from kernelmesh.learners.consensus.stand_in import statistics_of
from kernelmesh.learners.consensus.state import State
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.wire.update import Contribution, Increment

# Steps come this many times as often while the stream drifts, and up to this many at a site unlike
# the rest, which has the furthest to pull the slow model.
_DRIFT_HASTE, _MOST_HASTE = 2.0, 5.0
# The same while the node's own fit is ahead of the shared model by this share of the variance.
_LAG, _LEAST_LAG = 0.15, 0.005
_USUAL_LOSS = 3.0  # times the fleet's
# A model with fewer entries has short updates, and can afford more of them at first.
_LARGE_MODEL = 300
_WORST_HONEST_LOSS = 4.0  # in the target's variances
_WILD_LOSS = 9.0  # times the mean
_SHORTEST_HALF_LIFE = 4  # of the node's own rows
_LAGGED = (LAST_RESIDUAL + MEAN_RESIDUAL) / 2


class Consensus(Learner):
    def __init__(self, model: Model, context: NodeContext) -> None:
        self._model, self._problem = model, Problem.of(model)
        self._settings, self._name = self._problem.settings, context.name
        self._shared = nothing_shared(self._problem)
        self._adopt(State.start(self._problem))

    def save(self) -> bytes:
        return stored.encode(self.state)

    def load(self, state: bytes) -> None:
        self._adopt(stored.decode(state, State))

    def follow(self, shared: Shared) -> None:
        self._shared = shared
        self.predictor.follow(shared)

    def predict(self, inputs: Floats) -> Estimate:
        return self.predictor.predict(inputs)

    def predict_value(self, row: Floats) -> float:
        return self.predictor.predict_value(row)

    def observe(self, inputs: Floats) -> Estimate:
        return self.predictor.observe(inputs)

    def stride(self) -> int:
        return self.state.schedule.review_at - self.state.schedule.samples

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        estimate = self.predictor.keep(inputs, labels, served)
        self._count(len(labels))
        return estimate

    def learn_row(self, row: Floats, label: float) -> None:
        self.predictor.keep_row(row, label)
        self._count(1)

    def unlearn(self, row: Floats, label: float) -> None:
        problem = self._problem
        features = problem.whiten(problem.features.raw(row[None]))
        targets = problem.loss.targets(np.array([label]))
        [key] = keys_of(features, targets)
        if self.predictor.unlearn(key) or not (regime := self._monitor.unlearn(key, features[0])):
            return
        # The fleet has its share of the row, and the next step may be far off.
        self.state.schedule.settled_at = 0
        error = problem.loss.noise(features.dot(regime.own), targets).item()
        is_wild = error > _WILD_LOSS * regime.statistics.mean_loss(regime.own)
        if is_wild and regime is self.state.regimes.present:
            # What follows recent errors has followed this one.
            self._monitor.refit(self._shared)
            regime.variance = min(regime.variance, regime.statistics.mean_loss(regime.own))
            self._start_afresh()
            self._adopt(self.state)

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        if not (paused or self.state.schedule.has_news):
            return None
        self._monitor.meet_fleet(self._shared)
        return self._publisher.propose(self._shared, published, paused)

    @property
    def is_catching_up(self) -> bool:
        return self.state.schedule.is_catching_up

    def progress(self) -> Progress:
        fleet, stand_in = self._shared.fleet, self.state.stand_in
        own = max(self.state.schedule.samples, stand_in.statistics.samples if stand_in else 0)
        loss = fleet.loss * self._problem.loss.scale**2
        return Progress(fleet.samples if fleet.weight else 0, loss, own, fleet.drift > 0)

    def ignore_drift(self) -> None:
        self.predictor.follow(replace(self._shared, weights=self._shared.slow_weights))

    def rejoin(self, afresh: bool) -> None:
        state = self.state
        if afresh:
            state.restart_from_own_samples(self._problem, self._shared.fleet.regime)
            self._adopt(state)
        state.schedule.catch_up()

    def discount(self) -> None:
        self.state.discount(self._problem, self._shared.fleet.regime)

    def make_up(self, samples: int, examples: Examples) -> None:
        if (missing := samples - self.state.schedule.samples) > 0:
            state, statistics = self.state, statistics_of(self._problem, examples)
            state.skip(missing)
            self.ranges.note_labelled(self._problem.features.columns(examples.inputs))
            stand_in = statistics.scaled(missing / statistics.samples, missing)
            state.add_stand_in(stand_in, regime=0, lasting=1)
            state.health = Health(examples.fleet.loss / self._problem.loss.scale**2)
            state.schedule.catch_up()

    def search(self, rows: Batch) -> Search | None:
        state, fleet = self.state, self._shared.fleet
        # A broken sensor must not set the fleet's scales, and a disputed change must be decided.
        is_usual = state.health.loss <= _USUAL_LOSS * fleet.loss
        is_agreed = fleet.vote <= 0 and 2 * state.regimes.present.statistics.samples > len(rows)
        # Wrong scales can themselves keep nodes from ever agreeing.
        may_search = is_usual and (is_agreed or is_lost(self._shared))
        if not self._settings.refits or (fleet.weight and not may_search):
            return None
        return partial(better_recipe, self._model, self._shared, rows)

    def gauges(self) -> list[Gauge]:
        regimes, fleet = self.state.regimes, self._shared.fleet
        counted = regimes.find(fleet.regime)
        remembered = counted.statistics.samples if counted else 0
        kept = sum(regime.statistics.samples for regime in regimes.kept)
        weights = zip(EXPERT_NAMES, self.state.predictor.mixture.weights[1].tolist(), strict=True)
        return [
            *(Gauge("expert_weight", name, weight) for name, weight in weights),
            Gauge("remembered_samples", "", remembered),
            Gauge("set_aside_samples", "", kept - remembered),
            Gauge("downweighted_labels", "", regimes.downweighted),
            Gauge("references_disagree", "", float(fleet.vote > 0)),
        ]

    def problems(self) -> list[str]:
        if (against := self._shared.fleet.vote) <= 0:
            return []
        return [
            f"the references disagree: the labels of {against}% of them do not follow the fleet's "
            "model, which stands until more than half agree on a change; check the suspect "
            "origins, and mend or retire those that are broken"
        ]

    def _adopt(self, state: State) -> None:
        self.state, problem = state, self._problem
        self.ranges = Ranges(problem, state.ranges)
        self.predictor = Predictor(problem, state.predictor, self.ranges)
        self._monitor = Monitor(problem, state.regimes)
        self._publisher = Publisher(problem, state)
        self._own_weights = problem.weights(state.regimes.present.own)
        self.predictor.follow(self._shared)
        self._serve_own_fit()

    def _count(self, rows: int) -> None:
        self.state.schedule.samples += rows
        if self.stride() <= 0:
            self._review()

    def _review(self) -> None:
        state, fleet, schedule = self.state, self._shared.fleet, self.state.schedule
        block, before, limit = self.predictor.review(), state.regimes.present, self._monitor.limit
        rows = Rows(self._problem.whiten(block.raw), block.targets, block.shared, block.widening)
        was_surprised = self._monitor.review(rows, self._shared)
        share = schedule.samples / max(fleet.samples, schedule.samples)
        if was_surprised or schedule.samples >= schedule.refit_at:
            self._refit(share)
        regime = state.regimes.present
        if regime is not before:
            self._start_afresh()
        elif regime.number == fleet.regime and (fleet.weight or len(state.regimes.kept) == 1):
            # With no weight, the rows were served by the model of the regime before.
            self._review_drift(rows, block, limit, share)
            if self._monitor.is_calm:
                self._review_health(block)
        is_watchful = state.correction.is_wanted or not self._monitor.is_calm
        # After a change of regime the fleet may need this node's site vector at once.
        schedule.plan_review(regime.statistics.samples * (regime is before), is_watchful, share)
        self._serve_own_fit()

    def _start_afresh(self) -> None:
        """What was learned about the shared model's errors held for the last regime only."""
        state, problem = self.state, self._problem
        state.predictor.mixture = state.predictor.mixture.afresh()
        state.correction = Correction.start(problem)
        state.schedule.settled_at = 0
        is_known = state.regimes.present.admm.samples > 0
        state.health = Health(state.regimes.present.variance if is_known else 1.0)

    def _review_drift(self, rows: Rows, block: Block, limit: float, share: float) -> None:
        if self._settings.half_life:
            half_life = max(share * self._settings.half_life, _SHORTEST_HALF_LIFE)
            weights, targets = self._problem.loss.linearise(rows.shared, rows.targets, limit)
            lagged = block.terms.dot(_LAGGED)
            self.state.correction.review(
                rows.features, weights, targets, lagged, self._shared, half_life
            )

    def _review_health(self, block: Block) -> None:
        # A node is not to blame for a shared model that is worse than none.
        unmodelled = np.maximum(self._problem.loss.squares(block.targets), _WORST_HONEST_LOSS)
        self.state.health.review(np.minimum(self.predictor.shared_errors(block), unmodelled))
        if isinstance(self._problem.loss, Huber):
            self.state.health.count_signs(block.labels)
            self.state.health.judge(self.state.predictor.mixture.line(), self._shared.fleet.loss)

    def _refit(self, share: float) -> None:
        """Refit the node's own model, and make a step of ADMM due."""
        state, settings, (coordinates, outputs) = self.state, self._settings, self._problem.shape
        self._monitor.refit(self._shared)
        self._own_weights = self._problem.weights(state.regimes.present.own)
        regime = state.regimes.present
        unusual = state.health.loss / self._shared.fleet.loss / _USUAL_LOSS
        haste = min(
            max(unusual, regime.own_advantage / (_LAG * regime.variance + _LEAST_LAG), 1),
            _MOST_HASTE,
        )
        if regime.admm.was_isolated:
            # Steps that the others cannot answer add up, and overshoot once they all meet.
            haste = 1.0
        is_drifting = state.correction.is_wanted or state.stand_in is not None
        haste = max(haste, _DRIFT_HASTE * is_drifting) * settings.detail**0.5
        early_growth = settings.early_growth * min(coordinates * outputs / _LARGE_MODEL, 1)
        early_growth *= 1 - share  # no other node's steps make up for the wait
        samples = state.regimes.present.statistics.samples
        state.schedule.plan_refit(f"{settings.seed} {self._name}", samples, early_growth, haste)

    def _serve_own_fit(self) -> None:
        regime = self.state.regimes.present
        own = self._own_weights if regime.statistics.samples else None
        self.predictor.use_own(own, self._monitor.limit)
