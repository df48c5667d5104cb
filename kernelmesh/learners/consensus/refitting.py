"""Whether other features would predict better. See docs/design/generations.md."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.draws import Draws
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.consensus.ranges import LEVELS_PER_INPUT, RANGE_SCALE
from kernelmesh.learners.consensus.tryout import Tryout, wants_relevance
from kernelmesh.model.features import Features, fit_features
from kernelmesh.model.file import Model
from kernelmesh.model.marginal import Marginal
from kernelmesh.model.recipe import Recipe
from kernelmesh.model.scaling import without_faults
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Kind

_DRAWN_ROWS = 500
_BLOCKS = 16
_FEWEST_DESCRIBED = 50  # rows, below which a column's description is a guess
# A column has moved, or its description is wrong, if it is off by this many whole ranges.
_MOVED, _WRONG = 0.5, 1.5
# A spell of a column that wanders by this many percent shows little of its range. The whole may be
# this many times as wide, or what the spell would reach at its pace in this many rows.
_WANDERING, _LEAST_UNSEEN, _LONG_SPELL = 25, 16, 4000
_LOST = 1.0  # a loss, in the target's variances
_SAME_RELEVANCE = 0.9  # a cosine
_LEAST_COVERED = 0.5  # of the fleet's range, for a node's rows to stand for it


class _Gain(NamedTuple):
    share: float  # of the error
    evidence: float  # in standard errors

    def exceeds(self, other: "_Gain") -> bool:
        return self.share > other.share and self.evidence > other.evidence


# What a candidate must gain. One node's rows understate what right scales are worth to the whole
# fleet, so it is enough that those do no clear harm.
_TO_CORRECT, _TO_ADD_RELEVANCE, _TO_CHANGE = _Gain(-np.inf, -3.5), _Gain(0, 0), _Gain(0.2, 3.5)
_TO_SHOW_EFFECT = _Gain(0, 2)  # over the labels' mean


def is_lost(shared: Shared) -> bool:
    """Whether most nodes would do better to ignore the shared model."""
    return not shared.fleet.weight or shared.fleet.loss > _LOST


def better_recipe(model: Model, shared: Shared, rows: Batch) -> Recipe | None:
    """The recipe for a next generation, if one is worth its cost.

    `rows` are this node's latest labelled ones, in time order.
    """
    problem, recipe = Problem.of(model), Recipe.of_model(model)
    features, tryout = problem.features, Tryout(problem.schema, rows)
    sample = _fleet_sample(recipe, features, shared, rows)
    described = recipe.revised(problem.schema, sample | {problem.schema.target: rows.labels})
    inputs, target = _misfits(recipe, described)
    # One site's labels may be a small part of the fleet's, so the fleet's loss must bear them out.
    is_target_wrong = is_lost(shared) and target > _WRONG
    is_correction = is_target_wrong or 2 * np.count_nonzero(inputs > _WRONG) > len(inputs)
    if is_correction:
        candidate, needed = described, _TO_CORRECT
    elif described.unscaled != recipe.unscaled:
        candidate, needed = recipe.with_scales_from(described), _TO_CORRECT
    else:
        candidate = replace(described, target=recipe.target)
        has_news, needed = bool((inputs > _MOVED).any()), _TO_CHANGE
        if wants_relevance(problem.schema, len(rows)):
            old, new = recipe.relevance, features.relevance(tryout.inputs, shared.slow_weights)
            candidate = candidate.with_relevance(new)
            has_news |= old @ new <= _SAME_RELEVANCE * np.linalg.norm(old) * np.linalg.norm(new)
            needed = needed if old.any() else _TO_ADD_RELEVANCE
        if not has_news:
            return None
    after = _errors(candidate, problem, tryout)
    # A fast sensor's first rows may differ only by its noise, which says nothing of its range.
    if is_correction and not _gain(tryout.errors_of_mean(), after).exceeds(_TO_SHOW_EFFECT):
        return None
    return candidate if _gain(_errors(recipe, problem, tryout), after).exceeds(needed) else None


def _errors(recipe: Recipe, problem: Problem, tryout: Tryout) -> Floats:
    schema, drawn = problem.schema, recipe.draw(_DRAWN_ROWS)
    # Every recipe gets the same random draws, so that luck cancels.
    arrays = fit_features(schema, drawn, Draws(0), problem.settings.kernels, recipe.hints(schema))
    return tryout.held_out_errors(Features(schema, arrays))


def _gain(before: Floats, after: Floats) -> _Gain:
    gains = before - after
    # Neighbours in time err alike, so the evidence is counted in blocks.
    blocks = np.array([each.mean() for each in np.array_split(gains, _BLOCKS)])
    error = blocks.std(ddof=1) / _BLOCKS**0.5 + 1e-12
    return _Gain(gains.mean() / (before.mean() + 1e-12), gains.mean() / error)


def _fleet_sample(
    recipe: Recipe, features: Features, shared: Shared, rows: Batch
) -> dict[str, Floats]:
    """This node's inputs, stretched where other sites have seen much more, by name."""
    schema = recipe.schema
    # The quantiles of a few values would give those values away.
    sample = {
        name: column
        for name, column in zip(schema.names, rows.inputs.T, strict=True)
        if np.count_nonzero(~np.isnan(column)) >= _FEWEST_DESCRIBED
    }
    (per_unit, *_), zero = RANGE_SCALE
    # Ranges are rounded outward, so a level less is surely covered. The lowest says nothing.
    levels = shared.ranges.reshape(LEVELS_PER_INPUT, -1)[:2]
    reaches = np.where(levels > 1, (levels - 1 - zero) / per_unit, -np.inf)
    for column, at in enumerate(features.scaler.numbers):
        name, old = schema.names[at], recipe.columns[at].marginal
        # With no scale yet, the fleet's range includes its estimates for the older rows.
        if name not in sample or not old.rows:
            continue
        values = without_faults(sample[name])
        if values[0] == values[-1] or _has_levels_for(old, values):
            del sample[name]
            continue
        median = features.medians[column]
        gain = features.gains[column] * features.standard_gains[column]
        low, high = np.arcsinh((values[[0, -1]] - median) * gain)
        ends = np.array([min(low, -reaches[0, column]), max(high, reaches[1, column])])
        if high - low < _LEAST_COVERED * np.ptp(ends):
            stretched = median + np.sinh(ends.clip(-70, 70)) / gain
            sample[name] = np.interp(sample[name], values[[0, -1]], stretched)
    return sample


def _has_levels_for(old: Marginal, values: Floats) -> bool:
    """A node that gets every twentieth hour sees six of them, and must not hide the others."""
    lowest, highest = old.quantiles[[0, -1]]
    margin = (highest - lowest) / 4
    return old.levels > 0 and lowest - margin < values[0] and values[-1] < highest + margin


def _misfits(old: Recipe, new: Recipe) -> tuple[Floats, float]:
    """Of each number that is described anew, and of the target."""
    inputs = [
        _misfit(before.marginal, after.marginal)
        for field, before, after in zip(old.schema.inputs, old.columns, new.columns, strict=True)
        if field.kind == Kind.NUMBER and before.marginal != after.marginal and not after.is_ignored
    ]
    return np.array(inputs), 0.0 if old.schema.classes else _misfit(old.target, new.target)


def _misfit(old: Marginal, new: Marginal) -> float:
    """How far the old description is too wide, too narrow or off centre."""
    if min(old.rows, new.rows) < _FEWEST_DESCRIBED:
        return np.inf if new.rows >= _FEWEST_DESCRIBED else 0.0
    too_wide = _distance(old, new)
    if new.wander_percent > _WANDERING:
        too_wide /= max(_LEAST_UNSEEN, _LONG_SPELL / new.rows)
    return max(too_wide, _distance(new, old))


def _distance(one: Marginal, other: Marginal) -> float:
    """From one's quartiles to the other's median, in that other's whole ranges."""
    distance = np.abs(one.quartiles - np.median(other.quantiles)).max()
    return float(distance / (np.ptp(other.quantiles) or np.inf))
