"""From inputs to answers. Labelled rows wait in a block, and nothing adapts until it is full."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats, Integers, Singles
from kernelmesh.learners.base import Doubt, Estimate, no_doubts
from kernelmesh.learners.consensus.averages import blend
from kernelmesh.learners.consensus.intervals import NORMAL_REACH, Conformal
from kernelmesh.learners.consensus.loss import Huber, Logistic
from kernelmesh.learners.consensus.mixture import SHARED, Mixture
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.ranges import Check, Ranges
from kernelmesh.model.scaling import Mask

_OWN_WINDOW, _SHARED_WINDOW = 60, 400  # rows
# A row is near the last labelled one within this many of the stream's usual squared steps. Other
# rows may be from anywhere, so they get the shared model, unless it has this many times the loss of
# the node's own answers.
_NEAR, _FAR_WORSE = 4.0, 4.0
_FIRST_STEP = 100.0  # squared: every row is near, until the stream's own steps are known
# This far beyond the labelled range, a row is answered half by the trend.
_TREND_NOVELTY = 0.02
_DISAGREEMENT = 30  # percent of the references, from which every answer warns
_STALE_ROWS = (
    150  # without a label anywhere in the fleet, after which a squared reach has grown by half
)
_FLEET_ROWS = 8  # the fleet's reach counts for as much as this many of the node's rows
_FEWEST_FOR_FLOOR = 200  # until then, the model file's sample says whether labels pile up at zero


class Block(NamedTuple):
    """Labelled rows, and what was known when each was served."""

    columns: Floats
    raw: Singles
    labels: Floats
    targets: Floats
    believed: Floats  # the targets, with the shared model's mean in place of a wild one
    shared: Floats  # scores
    terms: Floats
    steps: Floats  # squared, from the row before
    follows: Mask
    errors: Floats  # (rows, 3) squared: of the shared model, and of both mixtures
    widening: Floats


class PredictorState(Struct):
    mixture: Mixture
    # For the shared model, for a row that follows no label, and for one that does.
    intervals: tuple[Conformal, Conformal, Conformal]
    block: list[Block]
    last_labelled: Floats  # tamed columns
    last_unlabelled: Floats
    usual_step: float = _FIRST_STEP  # squared, from one labelled row to the next
    unheard: int = 0  # rows without a label since the fleet last had one
    fleet_samples: int = 0
    unlabelled: int = 1  # rows since the last label, or more if that came late

    @classmethod
    def start(cls, problem: Problem) -> "PredictorState":
        intervals = Conformal(_SHARED_WINDOW), Conformal(_OWN_WINDOW), Conformal(_OWN_WINDOW)
        labelled, unlabelled = np.zeros((2, problem.features.scaler.width))
        return cls(Mixture.start(problem.loss.outputs), intervals, [], labelled, unlabelled)


class Predictor:
    """Call `follow` and `use_own` before first use."""

    def __init__(self, problem: Problem, state: PredictorState, ranges: Ranges) -> None:
        self._problem, self._loss, self._features = problem, problem.loss, problem.features
        self.state, self.ranges = state, ranges
        self._weights = np.zeros((problem.features.size, problem.loss.outputs, 3))
        self._has_own = False

    def follow(self, shared: Shared) -> None:
        settings, fleet = self._problem.settings, shared.fleet
        self._weights[..., 0], self._weights[..., 1] = shared.weights, shared.slow_weights
        if not self._has_own:
            self._weights[..., 2] = shared.slow_weights
        self._trend_weights = shared.trend_weights
        self.ranges.follow(shared.ranges)
        is_young = fleet.samples < _FEWEST_FOR_FLOOR and fleet.floor >= 0
        has_floor = fleet.floor > 0 or (self._problem.sample_piles_at_zero and is_young)
        lowest = settings.lowest if settings.lowest is not None else 0.0 if has_floor else -np.inf
        self.bounds = lowest, np.inf if settings.highest is None else settings.highest
        self._fleet, self._is_corrected = fleet, bool(shared.correction.any())
        self._refresh()

    def use_own(self, weights: Floats | None, limit: float) -> None:
        """Take the node's own fit, if it has one, and Huber's limit. Called after each review."""
        self._has_own, self._limit = weights is not None, limit
        self._weights[..., 2] = self._weights[..., 1] if weights is None else weights
        shared, timeless, _ = self.state.intervals
        sums = np.column_stack([SHARED] * 3)
        if self._problem.settings.mixture_rate:
            sums[:, 1:] = self.state.mixture.sums()
        if shared.loss > _FAR_WORSE * timeless.loss:
            sums[:, 0] = sums[:, 1]
        self._sums = sums
        self._refresh()

    def _refresh(self) -> None:
        fleet, (shared, timeless, following) = self._fleet, self.state.intervals
        fleet_reach = fleet.reach
        is_apart = shared.loss > _FAR_WORSE * timeless.loss
        reaches = [timeless.reach if is_apart else fleet_reach, timeless.reach, following.reach]
        confidence = shared.rows / (shared.rows + _FLEET_ROWS)
        self._reaches = confidence * np.square(reaches) + (1 - confidence) * fleet_reach**2
        self._reaches *= (1 + min(max(fleet.vote, 0), 100) / 100) ** 2
        self._doubts = (Doubt("untrained"),) * (not fleet.samples and not shared.rows)
        self._doubts += (Doubt("disagreement"),) * (fleet.vote >= _DISAGREEMENT)

    def predict(self, inputs: Floats) -> Estimate:
        """Answer each row as if it came next."""
        check = self.ranges.check(self._features.columns(inputs), is_next=False)
        state, rows = self.state, len(inputs)
        unheard = state.unheard * (state.fleet_samples == self._fleet.samples)
        return self._answer(check, np.full(rows, state.unlabelled), np.full(rows, unheard))

    def observe(self, inputs: Floats) -> Estimate:
        state = self.state
        check = self.ranges.check(self._features.columns(inputs), is_next=True)
        ages = state.unlabelled + np.arange(len(inputs))
        if len(inputs):
            state.unlabelled += len(inputs)
            state.last_unlabelled = check.columns[-1].copy()
        if state.fleet_samples != self._fleet.samples:
            state.fleet_samples, state.unheard = self._fleet.samples, 0
        unheard = state.unheard + np.arange(len(inputs))
        state.unheard += len(inputs)
        return self._answer(check, ages, unheard)

    def keep(self, inputs: Floats, labels: Floats, served: Estimate | None) -> Estimate:
        """Answer rows in order, each from the labels before it, and add them to the block."""
        state, loss = self.state, self._loss
        columns = self._features.columns(inputs)
        check = self.ranges.check(columns, is_next=served is None)
        raw, shared, means, widening = self._score(check)
        targets = loss.targets(labels)
        # A label that is wild by every model must not steer the next rows.
        is_wild = np.abs(means - targets[..., None]).min(axis=2) > self._limit
        believed = np.where(is_wild, means[..., 0], targets)
        tamed = check.tamed
        steps = _squared_steps(np.concatenate([state.last_labelled[None], tamed[:-1]]), tamed)
        is_near = steps <= _NEAR * state.usual_step
        is_latest = served is None or np.array_equal(check.columns[0], state.last_unlabelled)
        follows = is_near.copy()
        follows[0] &= is_latest and state.unlabelled == (served is not None)
        state.last_labelled, state.unlabelled = tamed[-1], 0 if is_latest else 2
        terms = state.mixture.terms(means, believed)
        mixed = terms.dot(self._sums)
        mixed[..., 0] = means[..., 0]
        if served is not None and isinstance(loss, Huber):
            # Intervals must cover the errors of what was served, before newer labels had come.
            mixed[..., 0] = terms[..., 0] = loss.targets(served.shared_values)
            mixed[..., 1 + follows[0]] = loss.targets(served.values)
        errors = loss.squares(mixed.transpose(0, 2, 1) - targets[:, None])
        state.block.append(
            Block(
                columns,
                raw,
                labels.copy(),
                targets,
                believed,
                shared,
                terms,
                steps,
                follows,
                errors,
                widening,
            )
        )
        return self._estimate(check, mixed, shared, is_near * (1 + follows), widening)

    def review(self) -> Block:
        """Adapt to the block, and hand it over."""
        state, parts = self.state, self.state.block
        block = (
            parts[0]
            if len(parts) == 1
            else Block._make(map(np.concatenate, zip(*parts, strict=True)))
        )
        state.block = []
        rate = self._problem.settings.mixture_rate
        state.mixture.review(block.terms, block.believed, block.follows, self._loss, rate)
        shared, timeless, following = state.intervals
        shared.review(block.errors[:, 0], block.widening)
        timeless.review(block.errors[:, 1], block.widening)
        following.review(block.errors[block.follows, 2], block.widening[block.follows])
        self.ranges.note_labelled(block.columns)
        rate = blend(len(block.steps), shared.rows - len(block.steps), _SHARED_WINDOW)
        state.usual_step += rate * (float(block.steps.mean()) - state.usual_step)
        return block

    def _score(self, check: Check) -> tuple[Singles, Floats, Floats, Floats]:
        """Raw features, the shared scores, the three models' means, and the squared widening."""
        raw = self._features.of_columns(check.columns)
        scores = _rounded(raw.dot(self._weights.reshape(raw.shape[1], -1)))
        scores = scores.reshape(len(raw), self._loss.outputs, 3)
        variances = self._problem.settings.widening * (check.rarities + check.novelties)
        doubted = scores
        if self._problem.has_trend and np.count_nonzero(check.novelties):
            shares = (check.novelties / (check.novelties + _TREND_NOVELTY))[:, None, None]
            doubted = scores + shares * (raw.dot(self._trend_weights) - scores[..., 1])[..., None]
        if check.unknown is not None:
            variances += self._features.variances(
                check.columns, check.unknown, self._weights[..., 0]
            )
        widening = _rounded(NORMAL_REACH**2 * variances)
        return raw, scores[..., 0].copy(), self._loss.doubtful_means(doubted, widening), widening

    def _answer(self, check: Check, ages: Integers, unheard: Integers) -> Estimate:
        """Before each row, `ages` rows had no label, and `unheard` rows had none in the fleet."""
        steps = _squared_steps(self.state.last_labelled, check.tamed)
        is_near = (steps <= _NEAR * self.state.usual_step) & (ages <= _OWN_WINDOW)
        kinds = is_near * (1 + (ages == 0))
        _, shared, means, widening = self._score(check)
        if self._is_corrected:
            # The stream drifts, and the correction that followed it is growing old.
            staleness = unheard / (unheard + _STALE_ROWS)
            widening += self._reaches[0] * staleness
        mixed = self.state.mixture.terms(means).dot(self._sums)
        return self._estimate(check, mixed, shared, kinds, widening)

    def _estimate(
        self, check: Check, mixed: Floats, shared: Floats, kinds: Integers, widening: Floats
    ) -> Estimate:
        loss, doubts = self._loss, check.doubts
        means = mixed[np.arange(len(kinds)), :, kinds]
        if self._doubts:
            doubts = no_doubts(len(kinds)) if doubts is None else doubts
            for row, others in enumerate(doubts):
                doubts[row] = self._doubts + others
        values, shared_values = loss.values(means), loss.values(loss.means(shared))
        if isinstance(loss, Logistic):
            return Estimate(values, shared_values, None, loss.probabilities(means), doubts)
        reaches = loss.scale * np.sqrt(self._reaches[kinds] + widening)
        parts = np.array([values, shared_values, values - reaches, values + reaches])
        parts = np.minimum(np.maximum(parts, self.bounds[0]), self.bounds[1])
        return Estimate(parts[0], parts[1], parts[2:].T, None, doubts)


def _squared_steps(before: Floats, after: Floats) -> Floats:
    steps = after - before
    return np.vecdot(steps, steps)


def _rounded(values: Floats) -> Floats:
    """A product's last bits depend on how many rows came together, and learning must not."""
    return values.astype(np.float32).astype(float)
