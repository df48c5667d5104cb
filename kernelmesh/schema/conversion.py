"""Rows of one schema as rows of another. Inputs, categories and classes are matched by name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema


def convert(batch: Batch, source: Schema, target: Schema) -> Batch:
    """What `target` has no place for is left out, and what only it has is missing."""
    if source == target:
        return batch
    labels = renumber(batch.labels, source.classes, target.classes)
    return replace(batch, inputs=convert_inputs(batch.inputs, source, target), labels=labels)


def convert_inputs(inputs: Floats, source: Schema, target: Schema) -> Floats:
    if source.inputs == target.inputs:
        return inputs
    converted = np.full((len(inputs), len(target.inputs)), np.nan)
    places = {(each.name, each.kind): at for at, each in enumerate(source.inputs)}
    for to, each in enumerate(target.inputs):
        if (at := places.get((each.name, each.kind))) is not None:
            categories = source.inputs[at].categories
            converted[:, to] = renumber(inputs[:, at], categories, each.categories)
    return converted


def renumber(indices: Floats, old: Sequence[str], new: Sequence[str]) -> Floats:
    """Indices into one list of names as indices into another. Numbers have no names."""
    if old == new:
        return indices
    places = {name: at for at, name in enumerate(new)}
    table = np.array([*(places.get(name, np.nan) for name in old), np.nan], float)
    return table[np.nan_to_num(indices, nan=len(old)).astype(np.intp)]


def has_all_inputs(source: Schema, target: Schema) -> bool:
    """Whether rows of `source` have a column for each input of `target`."""
    columns = {(each.name, each.kind) for each in source.inputs}
    return all((each.name, each.kind) in columns for each in target.inputs)
