"""Decides which regime each of a node's labels belongs to.

A CUSUM test weighs each label as evidence for every regime that the node keeps, and for a new one.
The latest rows are held back while any such evidence stands, to keep a fault from earlier samples.
"""

from copy import deepcopy

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.consensus.averages import blend
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.receipts import Receipts, find, keys_of, without
from kernelmesh.learners.consensus.regimes import Regime, RegimesState, Rows
from kernelmesh.wire.update import MAX_MAGNITUDE

_MOST_HELD_ROWS = 128
_OWN_RIDGE = 6.0
_USUAL_ROWS = 600
_VARIANCE_CAP = _DEVIATION_CAP = 20.0  # no row counts for more than this many usual ones
_MOST_EVIDENCE = 3.0  # nats a row, so that no single label is a change
# Nats a row in favour of the fleet's regime, so that a node rejoins it when both fit.
_FLEET_BIAS = 0.3
_PRIOR_ROWS = 4
# Labels that are merely noisier are no change, up to about this share of the target's variance.
_HARMLESS_VARIANCE = 0.15
_FEWEST_TO_RECONCILE = 16
_RECONCILABLE = 1.0  # variances a sample, that a joint fit may add
_FEWEST_SAMPLES = 16  # with fewer, a node takes the fleet's word for the regime


class Monitor:
    def __init__(self, problem: Problem, state: RegimesState) -> None:
        self._problem, self._loss, self.state = problem, problem.loss, state

    @property
    def present(self) -> Regime:
        return self.state.present

    @property
    def is_calm(self) -> bool:
        return self.present.evidence <= self._problem.settings.change_evidence / 4

    @property
    def limit(self) -> float:
        """Huber's, on residuals."""
        return self._problem.settings.huber * self.present.deviation or np.inf

    def review(self, rows: Rows, shared: Shared) -> bool:
        """Admit rows or hold them back. Returns whether they were a surprise."""
        self.meet_fleet(shared)
        held = self.state.held
        if len(held.targets):
            held = Rows._make(map(np.concatenate, zip(held, rows, strict=True)))
        else:
            held = rows
        doubted = self._weigh(rows, shared)
        cleared = max(len(held.targets) - doubted, 0)
        self.state.held = held.cut(slice(cleared, None))
        self._admit(held.cut(slice(cleared)), shared)
        likeliest = max(self.state.kept, key=lambda regime: regime.evidence)
        if likeliest.evidence > self._problem.settings.change_evidence > 0:
            self._decide(likeliest, shared)
            return True
        return False

    def unlearn(self, key: Floats, features: Floats) -> Regime | None:
        """Drop a row that was reviewed. Returns the regime that had admitted it, if any."""
        held = self.state.held
        if (row := find(key, keys_of(held.features, held.targets))) is not None:
            self.state.held = Rows._make(without(row, held))
            return None
        kept = self.state.kept
        return next((each for each in kept if each.statistics.remove(key, features)), None)

    def refit(self, shared: Shared) -> None:
        """Ridge regression on the slow model's residuals, or from nothing in another regime."""
        self._reconcile(shared)
        regime = self.present
        centre = self._centre(regime, shared)
        regime.own = regime.statistics.fit(centre, self._penalty(regime), centre)

    def _centre(self, regime: Regime, shared: Shared) -> Floats:
        return shared.slow * (regime.number == shared.fleet.regime)

    def _lenient_penalty(self, regime: Regime) -> Floats:
        """The kernels' own prior, once the samples outnumber the coordinates and can resist."""
        coordinates = self._problem.shape[0]
        youth = coordinates / (coordinates + regime.statistics.samples)
        return min(regime.variance, 1.0) * self._problem.prior + youth * self._penalty(regime)

    def _variance(self, regime: Regime, shared: Shared) -> float:
        """A few quiet rows do not show that a site is quieter than the fleet."""
        least = _PRIOR_ROWS / (_PRIOR_ROWS + regime.statistics.samples)
        if regime.number != shared.fleet.regime:
            return max(regime.variance, least)
        if not regime.statistics.samples:
            return max(shared.fleet.loss, least * (regime is self.present))
        return max(regime.variance, least, shared.fleet.loss / 2)

    def _penalty(self, regime: Regime) -> Floats:
        return _OWN_RIDGE * min(regime.variance, 1.0) ** 0.5 * self._problem.prior

    def meet_fleet(self, shared: Shared) -> None:
        number = shared.fleet.regime
        found = self.state.find(number)
        # What was outvoted under this number has nothing to do with the fleet's change.
        is_outvoted = found and found is not self.present and found.is_unshared
        if found is None or is_outvoted:
            if len(self.state.kept) == 1 and self.present.statistics.samples < _FEWEST_SAMPLES:
                self.present.number = number
            else:
                self.state.keep(Regime.start(number, self._problem.shape), 1, shared.fleet.regime)

    def _scores(self, regime: Regime, rows: Rows, shared: Shared) -> Floats:
        """For each row, the own fit's or the shared model's, whichever came closer.

        So a node is never blamed for where others have moved the shared model.
        """
        own = rows.features.dot(regime.own)
        if regime.number != shared.fleet.regime:
            return own
        if not regime.statistics.samples:
            return rows.shared
        noise = self._loss.noise
        is_own = noise(own, rows.targets) < noise(rows.shared, rows.targets)
        return np.where(is_own[:, None], own, rows.shared)

    def _weigh(self, rows: Rows, shared: Shared) -> int:
        """Update the evidence, and return how many of the latest rows it rests on."""
        if not self._problem.settings.change_evidence:
            return 0
        present, loss, targets = self.present, self._loss, rows.targets
        scores = self._scores(present, rows, shared)
        variance = self._variance(present, shared)
        surprise = loss.surprise(scores, targets, variance)
        # A row whose inputs put the prediction in doubt says little about its label.
        credence = variance / (variance + rows.doubts)
        doubted = 0
        for regime in self.state.kept:
            if regime is present:
                other = loss.surprise_if_changed(scores, targets, variance)
            else:
                its_scores = self._scores(regime, rows, shared)
                other = loss.surprise(its_scores, targets, self._variance(regime, shared))
            gains = (surprise - other) * np.where(surprise > other, present.independence, 1.0)
            gains = np.minimum(np.maximum(gains, -_MOST_EVIDENCE), _MOST_EVIDENCE)
            # Nor does it contradict a new model of the fleet's, which has no labels like it yet.
            is_new = regime is not present and not regime.statistics.samples
            gains = credence * gains if is_new else np.minimum(gains, credence * gains)
            if regime is not present:
                gains += _FLEET_BIAS if regime.number == shared.fleet.regime else -_FLEET_BIAS
            sums = gains.cumsum()
            lowest = int(sums.argmin())
            if sums[lowest] <= -regime.evidence:
                regime.evidence = float(sums[-1] - sums[lowest])
                doubted = max(doubted, len(sums) - lowest - 1)
            else:
                regime.evidence += float(sums[-1])
                doubted = _MOST_HELD_ROWS
        return min(doubted, _MOST_HELD_ROWS)

    def _decide(self, likeliest: Regime, shared: Shared) -> None:
        present, number, start = self.present, shared.fleet.regime, self._change_point(shared)
        self._admit(self.state.held.cut(slice(start)), shared)
        held = self.state.held.cut(slice(start, None))
        # A regime that the node knows is a better explanation than an unknown one.
        known = max(self.state.kept[1:], key=lambda regime: regime.evidence, default=None)
        if known and known.evidence > likeliest.evidence / 2:
            self.state.keep(known, 0, shared.fleet.regime)
        elif not self._can_learn(held, shared):
            fleets = self.state.find(number)
            is_behind = present.number != number and fleets and not fleets.statistics.samples
            latest = max([number, *(each.number for each in self.state.kept if each.admm.samples)])
            following = (latest + 1) % MAX_MAGNITUDE  # a peer's may be any that the wire carries
            regime = Regime.start(number if is_behind else following, self._problem.shape)
            regime.deviation = float(np.abs(held.targets).mean()) + 1e-9
            regime.variance = float(self._loss.noise(0 * held.shared, held.targets).mean()) + 1e-9
            self.state.keep(regime, 0, shared.fleet.regime)
        for regime in self.state.kept:
            regime.evidence = 0.0
        self.state.held = held.cut(slice(0))
        self._admit(held, shared)

    def _change_point(self, shared: Shared) -> int:
        """The first held row that is more like the rest of them than like the rows before."""
        held = self.state.held
        noises = self._loss.noise(self._scores(self.present, held, shared), held.targets)
        between = (noises.mean() * self._variance(self.present, shared)) ** 0.5
        excess = np.minimum(noises, 2 * between) - between
        return int((excess.cumsum() - excess).argmin())

    def _can_learn(self, rows: Rows, shared: Shared) -> bool:
        """Whether one fit suits these rows and the earlier ones, as when their inputs are new."""
        regime, loss, targets = self.present, self._loss, rows.targets
        variance = self._variance(regime, shared)
        centre, penalty = self._centre(regime, shared), self._lenient_penalty(regime)
        before = after = regime.statistics.fit(centre, penalty, regime.own)
        if not _is_systematic(loss.means(rows.features.dot(before)), targets):
            variance = max(variance, _HARMLESS_VARIANCE)
        for _ in range(loss.newton_steps):
            weights, working = loss.linearise(rows.features.dot(after), targets, np.inf)
            both = deepcopy(regime.statistics)
            both.add(rows.features, weights, working)
            after = both.fit(centre, penalty, after)
        scores = rows.features.dot(after)
        gains = loss.surprise(scores, targets, variance)
        gains -= loss.surprise_if_changed(scores, targets, variance)
        harm = regime.statistics.squared_distance(before, after, penalty)
        harm /= 2 * loss.unit_variance(scores, variance)
        return bool(np.minimum(gains, _MOST_EVIDENCE).sum() + harm < 0)

    def _reconcile(self, shared: Shared) -> None:
        """Bring back samples that were set aside, once one fit is seen to suit them too.

        This is Chow's test, between the fleet's regime and each other one.
        """
        fleets = self.state.find(shared.fleet.regime)
        for other in self.state.kept:
            if fleets is None or other is fleets:
                continue
            fewer = min(each.statistics.weight for each in (fleets, other))
            if fewer < _FEWEST_TO_RECONCILE:
                continue
            penalty, both = self._lenient_penalty(fleets), fleets.statistics + other.statistics
            joint = both.fit(shared.slow, penalty, shared.slow)
            # What a second fit gains on all the samples together is only what the ridge held back.
            *apart, together = (
                each.squared_distance(joint, each.fit(joint, penalty, joint), penalty)
                for each in (fleets.statistics, other.statistics, both)
            )
            harm = sum(apart) - together
            least, most = sorted([fleets.variance, other.variance])
            variance = self._loss.unit_variance(
                np.zeros((1, 1)), max(least, min(most, _HARMLESS_VARIANCE))
            )
            # If that is much, the shared model suits none of them, and would spoil the node's own.
            if harm < _RECONCILABLE * fewer * variance and together < both.weight * variance:
                fleets.statistics, fleets.own = both, joint
                fleets.variance = max(fleets.variance, other.variance)
                place = int(self.present is not other and self.present is not fleets)
                self.state.kept = [each for each in self.state.kept if each is not other]
                self.state.keep(fleets, place, shared.fleet.regime)
                return

    def _admit(self, rows: Rows, shared: Shared) -> None:
        count = len(rows.targets)
        if not count:
            return
        regime, loss, targets = self.present, self._loss, rows.targets
        own = rows.features.dot(regime.own)
        is_own_better = regime.own_advantage > 0 or regime.number != shared.fleet.regime
        scores = own if is_own_better else rows.shared
        weights, working = loss.linearise(scores, targets, self.limit)
        seen = regime.statistics.samples
        cap = _VARIANCE_CAP * regime.variance
        noises = [np.minimum(loss.noise(each, targets), cap) for each in (own, rows.shared)]
        least = np.minimum(*noises) if regime.number == shared.fleet.regime else noises[0]
        rate = blend(count, seen + 2, _USUAL_ROWS)
        regime.variance += rate * (float(least.sum()) / count + 1e-9 - regime.variance)
        errors = targets - loss.means(scores)
        if count > 1:
            residuals = np.tanh(errors / regime.variance**0.5)
            steps = _mean_square(residuals[1:] - residuals[:-1])
            ratio = steps / (2 * _mean_square(residuals) + 1e-12)
            regime.independence += rate * (min(max(ratio, 0.05), 1.0) - regime.independence)
        advantage = float((noises[1] - noises[0]).sum()) / count
        regime.own_advantage += blend(count, seen, 100) * (advantage - regime.own_advantage)
        regime.statistics.add(rows.features, weights, working)
        if self._problem.schema.step_s:  # only labels that are joined by time can be corrected
            regime.statistics.note(Receipts(keys_of(rows.features, targets), weights, working))
        self._note_spread(np.abs(errors[:, 0]), targets[:, 0])

    def _note_spread(self, sizes: Floats, targets: Floats) -> None:
        """Move Huber's limit, by the sizes of some rows' residuals."""
        state, regime = self.state, self.present
        if not self._problem.schema.classes:
            state.downweighted += int(np.count_nonzero(sizes > 2 * self.limit))
        sizes = np.minimum(sizes, _DEVIATION_CAP * regime.deviation)
        # A label that repeats the last says nothing of the spread, as between two showers of rain.
        sizes = sizes[targets != np.concatenate([[state.last_target], targets[:-1]])]
        state.last_target = targets.item(-1)
        if len(sizes):
            regime.deviations += len(sizes)
            rate = len(sizes) / min(regime.deviations, _USUAL_ROWS + len(sizes))
            regime.deviation += rate * (float(sizes.sum()) / len(sizes) + 1e-9 - regime.deviation)


def _mean_square(values: Floats) -> float:
    return float(np.vdot(values, values)) / values.size


def _is_systematic(means: Floats, targets: Floats) -> bool:
    """Whether an offset and a gain explain most of the errors."""
    errors, line = (targets - means).ravel(), np.column_stack([np.ones(means.size), means.ravel()])
    explained = line.dot(np.linalg.lstsq(line, errors)[0])
    return bool(2 * explained.dot(explained) > errors.dot(errors))
