"""From inputs to answers. Labelled rows wait in a block, and nothing adapts until it is full."""

from typing import Any, NamedTuple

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
from kernelmesh.learners.consensus.receipts import find, keys_of, without
from kernelmesh.learners.consensus.sharpness import Sharpness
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
# Rows without a label anywhere in the fleet, after which a squared reach has grown by half.
_STALE_ROWS = 150
_FLEET_ROWS = 8  # the fleet's reach counts for as much as this many of the node's rows
_FEWEST_FOR_FLOOR = 200  # until then, the model file's sample says whether labels pile up at zero

# The models that score each row: the fleet's with its correction and without, and the node's own.
_MODELS = _SHARED, _SLOW, _OWN = range(3)
# Where a row stands to the last labelled one. Each situation has its own mixture and interval.
_SITUATIONS = _FAR, _NEARBY, _FOLLOWING = range(3)


class _Scored(NamedTuple):
    """What the models make of some rows, whatever the labels before them."""

    check: Check
    raw: Singles
    shared: Floats  # (rows, outputs) scores
    means: Floats  # (rows, outputs, models)
    widening: Floats  # (rows,) added to the squared reach


class _Mixed(NamedTuple):
    """What the mixtures make of some rows, given the labels before them."""

    steps: Floats  # (rows,) squared, from the last labelled row
    is_near: Mask
    terms: Floats
    means: Floats  # (rows, outputs, situations)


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
    answers: Floats  # (rows, outputs, situations) means
    widening: Floats


class PredictorState(Struct):
    mixture: Mixture
    intervals: tuple[Conformal, Conformal, Conformal]  # by situation
    sharpness: Sharpness
    block: list[Block]
    last_labelled: Floats  # (1, columns) tamed
    last_unlabelled: Floats
    usual_step: float = _FIRST_STEP  # squared, from one labelled row to the next
    unheard: int = 0  # rows without a label since the fleet last had one
    fleet_samples: int = 0
    unlabelled: int = 1  # rows since the last label, or more if that came late

    @classmethod
    def start(cls, problem: Problem) -> "PredictorState":
        intervals = Conformal(_SHARED_WINDOW), Conformal(_OWN_WINDOW), Conformal(_OWN_WINDOW)
        width = problem.features.scaler.width
        labelled, unlabelled = np.zeros((1, width)), np.zeros(width)
        return cls(
            Mixture.start(problem.loss.outputs), intervals, Sharpness(), [], labelled, unlabelled
        )


class Predictor:
    """Call `follow` and `use_own` before first use."""

    def __init__(self, problem: Problem, state: PredictorState, ranges: Ranges) -> None:
        self._problem, self._loss, self._features = problem, problem.loss, problem.features
        self.state, self.ranges = state, ranges
        self._weights = np.zeros((len(_MODELS), problem.loss.outputs, problem.features.size))
        self._has_own = False
        # A row is most often learned just after it was predicted, so that work is kept.
        self._predicted: dict[bytes, tuple[_Scored, _Mixed]] = {}

    def follow(self, shared: Shared) -> None:
        settings, fleet = self._problem.settings, shared.fleet
        self._weights[_SHARED], self._weights[_SLOW] = shared.weights.T, shared.slow_weights.T
        if not self._has_own:
            self._weights[_OWN] = self._weights[_SLOW]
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
        self._weights[_OWN] = self._weights[_SLOW] if weights is None else weights.T
        self._sums = SHARED[:, None].repeat(len(_SITUATIONS), axis=1)
        if self._problem.settings.mixture_rate:
            self._sums[:, _NEARBY:] = self.state.mixture.sums()
        if self._is_apart():
            self._sums[:, _FAR] = self._sums[:, _NEARBY]
        self._refresh()

    def predict(self, inputs: Floats) -> Estimate:
        """Answer each row as if it came next."""
        state = self.state
        unheard = state.unheard * (state.fleet_samples == self._fleet.samples)
        return self._answer(self._score(inputs, is_next=False), state.unlabelled, unheard)

    def predict_value(self, row: Floats) -> float:
        scored = self._score(row[None], is_next=False)
        mixed = self._mix(scored)
        if scored.check.holds_if_next:
            self._predicted = {row.tobytes(): (scored, mixed)}
        situation = _situations(mixed.is_near.item(), self.state.unlabelled)
        value = self._loss.values(mixed.means[..., situation]).item()
        if isinstance(self._loss, Logistic):
            return value
        return min(max(value, self.bounds[0]), self.bounds[1])

    def observe(self, inputs: Floats) -> Estimate:
        state, scored = self.state, self._score(inputs, is_next=True)
        self.ranges.advance(scored.check.runs)
        self._predicted = {}
        ages = state.unlabelled + np.arange(len(inputs))
        if len(inputs):
            state.unlabelled += len(inputs)
            state.last_unlabelled = scored.check.columns[-1].copy()
        if state.fleet_samples != self._fleet.samples:
            state.fleet_samples, state.unheard = self._fleet.samples, 0
        unheard = state.unheard + np.arange(len(inputs))
        state.unheard += len(inputs)
        return self._answer(scored, ages, unheard)

    def keep(self, inputs: Floats, labels: Floats, served: Estimate | None) -> Estimate:
        """Answer rows in order, each from the labels before it, and add them to the block."""
        scored = self._score(inputs, is_next=served is None)
        mixed, follows = self._add_to_block(scored, labels.copy(), served)
        situations = _situations(mixed.is_near, ages=1 - follows)
        return self._estimate(scored, mixed, situations, scored.widening)

    def keep_row(self, row: Floats, label: float) -> None:
        predicted = self._predicted.get(row.tobytes())
        scored, mixed = predicted or (self._score(row[None], is_next=True), None)
        self._add_to_block(scored, np.array([label]), None, mixed)

    def unlearn(self, key: Floats) -> bool:
        """Drop a row, and return True, if it is still in the block."""
        for at, part in enumerate(self.state.block):
            if (
                row := find(key, keys_of(self._problem.whiten(part.raw), part.targets))
            ) is not None:
                self.state.block[at] = Block._make(without(row, part))
                return True
        return False

    def review(self) -> Block:
        """Adapt to the block, and hand it over."""
        state, parts = self.state, self.state.block
        block = (
            parts[0]
            if len(parts) == 1
            else Block._make(map(np.concatenate, zip(*parts, strict=True)))
        )
        state.block = []
        if isinstance(self._loss, Logistic):
            self._review_sharpness(self._loss, block)
        rate = self._problem.settings.mixture_rate
        state.mixture.review(block.terms, block.believed, block.follows, self._loss, rate)
        far, nearby, following = state.intervals
        errors = self._loss.squares(block.answers.transpose(2, 0, 1) - block.targets)
        far.review(self.shared_errors(block), block.widening)
        nearby.review(errors[_NEARBY], block.widening)
        following.review(errors[_FOLLOWING][block.follows], block.widening[block.follows])
        self.ranges.note_labelled(block.columns)
        rate = blend(len(block.steps), far.rows - len(block.steps), _SHARED_WINDOW)
        state.usual_step += rate * (float(block.steps.sum()) / len(block.steps) - state.usual_step)
        return block

    def shared_errors(self, block: Block) -> Floats:
        """The shared model's squared errors."""
        return self._loss.squares(block.terms[..., _SHARED] - block.targets)

    def _review_sharpness(self, loss: Logistic, block: Block) -> None:
        sharpness, mixed = self.state.sharpness, block.answers
        means = np.where(block.follows[:, None], mixed[..., _FOLLOWING], mixed[..., _NEARBY])
        served = sharpness.apply(loss.probabilities(means), block.widening)
        sharpness.review(served, loss.values(means) == block.labels)

    def _is_apart(self) -> bool:
        """Whether the shared model is so poor here that even far rows get the node's mixture."""
        far, nearby, _ = self.state.intervals
        return far.loss > _FAR_WORSE * nearby.loss

    def _refresh(self) -> None:
        fleet, (far, nearby, following) = self._fleet, self.state.intervals
        reaches = [nearby.reach if self._is_apart() else fleet.reach, nearby.reach, following.reach]
        confidence = far.rows / (far.rows + _FLEET_ROWS)
        discord = 1 + min(max(fleet.vote, 0), 100) / 100
        borrowed = (1 - confidence) * fleet.reach**2
        self._reaches = np.array(
            [(confidence * each**2 + borrowed) * discord**2 for each in reaches]
        )
        self._doubts = (Doubt("untrained"),) * (not fleet.samples and not far.rows)
        self._doubts += (Doubt("disagreement"),) * (fleet.vote >= _DISAGREEMENT)
        self._predicted = {}

    def _score(self, inputs: Floats, is_next: bool) -> _Scored:
        check = self.ranges.check(self._features.columns(inputs), is_next)
        raw = self._features.of_columns(check.columns)
        scores = _rounded(raw.dot(self._weights.reshape(-1, raw.shape[1]).T))
        doubted = scores = scores.reshape(len(raw), *self._weights.shape[:2])
        per_square = NORMAL_REACH**2 * self._problem.settings.widening
        widening = per_square * check.rarities
        if check.novelties is not None:
            widening += per_square * check.novelties
            if self._trend_weights is not None:
                shares = (check.novelties / (check.novelties + _TREND_NOVELTY))[:, None]
                to_trend = raw.dot(self._trend_weights) - scores[:, _SLOW]
                doubted = scores + (shares * to_trend)[:, None]
        if check.unknown is not None:
            weights = self._weights[_SHARED].T
            variances = self._features.variances(check.columns, check.unknown, weights)
            widening += _rounded(NORMAL_REACH**2 * variances)
        means = self._loss.doubtful_means(doubted, widening).transpose(0, 2, 1)
        return _Scored(check, raw, scores[:, _SHARED], means, widening)

    def _mix(self, scored: _Scored, labels: Floats | None = None) -> _Mixed:
        """With labels, each row follows the one before it. Without, each comes next."""
        state, tamed = self.state, scored.check.tamed
        before = state.last_labelled
        if labels is not None:
            before = np.concatenate([before, tamed[:-1]])
        moves = tamed - before
        steps, terms = np.vecdot(moves, moves), state.mixture.terms(scored.means, labels)
        return _Mixed(steps, steps <= _NEAR * state.usual_step, terms, terms.dot(self._sums))

    def _believed(self, targets: Floats, means: Floats) -> Floats:
        """A label that is wild by every model must not steer the next rows."""
        is_wild = np.abs(means - targets[..., None]).min(axis=2) > self._limit
        return np.where(is_wild, means[..., _SHARED], targets)

    def _add_to_block(
        self, scored: _Scored, labels: Floats, served: Estimate | None, mixed: _Mixed | None = None
    ) -> tuple[_Mixed, Mask]:
        """Also returns which rows follow the label of the row just before."""
        state, loss, (check, raw, shared, means, widening) = self.state, self._loss, scored
        targets = loss.targets(labels)
        believed = self._believed(targets, means)
        steps, is_near, terms, answers = mixed = mixed or self._mix(scored, believed)
        is_latest = served is None or np.array_equal(check.columns[0], state.last_unlabelled)
        follows = is_near.copy()
        if not is_latest or state.unlabelled != (served is not None):
            follows[0] = False
        if served is None:
            self.ranges.advance(check.runs)
        elif isinstance(loss, Huber):
            # Intervals must cover the errors of what was served, before newer labels had come.
            terms[..., _SHARED] = loss.targets(served.shared_values)
            answers = answers.copy()
            answers[..., _FOLLOWING if follows[0] else _NEARBY] = loss.targets(served.values)
        given = check.given, raw, labels, targets, believed
        state.block.append(Block(*given, shared, terms, steps, follows, answers, widening))
        state.mixture.remember(means, believed)
        state.last_labelled, state.unlabelled = check.tamed[-1:], 0 if is_latest else 2
        self._predicted = {}
        return mixed, follows

    def _answer(self, scored: _Scored, ages: Integers | int, unheard: Integers | int) -> Estimate:
        """Before each row, `ages` rows had no label, and `unheard` rows had none in the fleet."""
        widening = scored.widening
        if self._is_corrected:
            # The stream drifts, and the correction that followed it is growing old.
            widening = widening + self._reaches[_FAR] * (unheard / (unheard + _STALE_ROWS))
        mixed = self._mix(scored)
        return self._estimate(scored, mixed, _situations(mixed.is_near, ages), widening)

    def _estimate(
        self, scored: _Scored, mixed: _Mixed, situations: Integers, widening: Floats
    ) -> Estimate:
        loss, doubts, rows = self._loss, scored.check.doubts, len(situations)
        means = mixed.means[np.arange(rows), :, situations]
        if self._doubts:
            doubts = no_doubts(rows) if doubts is None else doubts
            for row, others in enumerate(doubts):
                doubts[row] = self._doubts + others
        values, shared_values = loss.values(means), loss.values(loss.means(scored.shared))
        if isinstance(loss, Logistic):
            probabilities = self.state.sharpness.apply(loss.probabilities(means), scored.widening)
            return Estimate(values, shared_values, None, probabilities, doubts)
        reaches = loss.scale * np.sqrt(self._reaches[situations] + widening)
        parts = np.array([values, shared_values, values - reaches, values + reaches])
        parts = np.minimum(np.maximum(parts, self.bounds[0]), self.bounds[1])
        return Estimate(parts[0], parts[1], parts[2:].T, None, doubts)


def _situations(is_near: Mask | bool, ages: Integers | int) -> Any:
    """For one row or many, which come after `ages` rows without a label."""
    return (is_near & (ages <= _OWN_WINDOW)) * (_NEARBY + (ages == 0))  # or else _FAR


def _rounded(values: Floats) -> Floats:
    """A product's last bits depend on how many rows came together, and learning must not."""
    return values.astype(np.float32).astype(float)
