"""Messages from, and answers to, a sender that has another of the fleet's schemas."""

from dataclasses import replace

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Doubt, Estimate
from kernelmesh.member.attribution import Attribution
from kernelmesh.schema.conversion import convert, convert_inputs, renumber
from kernelmesh.schema.encoding import Encoded, Rejection
from kernelmesh.schema.schema import Schema


def convert_message(encoded: Encoded, source: Schema, target: Schema) -> Encoded:
    """A row is rejected if its class is gone, as when its revision has lost to another."""
    if source is target:
        return encoded
    batch, rows, rejections, unknown_categories = encoded
    converted = convert(batch, source, target)
    is_lost = np.isnan(converted.labels) & ~np.isnan(batch.labels)
    reason = f"its class of {target.target!r} is no longer one of the fleet's"
    lost = [Rejection(row, target.target, reason) for row in rows[is_lost].tolist()]
    kept = np.flatnonzero(~is_lost)
    return Encoded(converted[kept], rows[kept], sorted(rejections + lost), unknown_categories)


def convert_estimate(estimate: Estimate, source: Schema, target: Schema) -> Estimate:
    """For a class that `target` lacks, give the likeliest that it has, with a warning."""
    if estimate.culprits is not None and source.names != target.names:
        culprits = renumber(estimate.culprits.astype(float), source.names, target.names)
        estimate = _warn(estimate, np.isnan(culprits), estimate.culprits, source.names)
        return replace(estimate, culprits=np.nan_to_num(culprits).astype(np.int64))
    if estimate.probabilities is None or source.classes == target.classes:
        return estimate
    probabilities = _columns(estimate.probabilities, source.classes, target.classes)
    values, shared = (
        renumber(each, source.classes, target.classes)
        for each in (estimate.values, estimate.shared_values)
    )
    likeliest = probabilities.argmax(axis=1)
    return replace(
        _warn(estimate, np.isnan(values), estimate.values, source.classes),
        values=np.where(np.isnan(values), likeliest, values),
        shared_values=np.where(np.isnan(shared), likeliest, shared),
        probabilities=probabilities,
    )


def convert_attribution(attribution: Attribution, source: Schema, target: Schema) -> Attribution:
    """The effects of inputs that `target` lacks join the baseline, so that all still adds up."""
    estimate, inputs, baselines, effects = attribution
    unnamed = [name not in target.names for name in source.names]
    return Attribution(
        convert_estimate(estimate, source, target),
        convert_inputs(inputs, source, target),
        baselines + effects[:, unnamed].sum(axis=1),
        _columns(effects, source.names, target.names),
    )


def _columns(table: Floats, old: tuple[str, ...], new: tuple[str, ...]) -> Floats:
    """A column that only `new` names is zero."""
    places = {name: at for at, name in enumerate(old)}
    return np.pad(table, ((0, 0), (0, 1)))[:, [places.get(name, -1) for name in new]]


def _warn(
    estimate: Estimate, is_unnamed: np.ndarray, answers: np.ndarray, names: tuple[str, ...]
) -> Estimate:
    doubts = estimate.row_doubts().copy()
    for row in np.flatnonzero(is_unnamed):
        doubts[row] += (Doubt("revised", names[int(answers[row])]),)
    return replace(estimate, doubts=doubts)
