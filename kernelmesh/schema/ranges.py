"""A schema and a stand-in sample, from typed names and ranges."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.schema.values import LARGEST, Values, show, show_all, spell

_ROWS = 2000
# A typed range is taken to hold 95% of readings.
_DEVIATIONS_IN_RANGE = 4
_YEAR_2026 = (1_767_225_600, 1_798_761_600)
_FORMS = 'a range such as [0, 100], a list such as ["open", "closed"], or "time"'


def sample_from_ranges(
    columns: Mapping[str, object],
    target: str,
    *,
    missing: Sequence[str] = (),
    task: str | None = None,
) -> tuple[Schema, Batch]:
    """The draws are independent and seeded. They set scales, and no node learns from them."""
    if target not in columns:
        raise InputError(f"the target {target!r} is not among the columns {show_all(columns, 40)}")
    if len(columns) < 2:
        raise InputError(f"no column is left to predict {target!r} from")
    values = Values(missing)
    fields = {
        name: _field(name, form, values, name == target and task == "classification")
        for name, form in columns.items()
    }
    output = fields.pop(target)
    if output.kind == Kind.TIME or (output.categories and task == "regression"):
        raise InputError(f"for regression, the target {target!r} needs a range such as [0, 100]")
    schema = Schema(tuple(fields.values()), target, output.categories, tuple(missing))
    rng = np.random.default_rng(0)
    inputs = np.column_stack([_draw(each, columns[each.name], rng) for each in schema.inputs])
    return schema, Batch(inputs, _draw(output, columns[target], rng))


def _field(name: str, form: object, values: Values, is_listed: bool) -> Input:
    if form == "time":
        return Input(name, Kind.TIME)
    if not isinstance(form, list) or len(form) < 2 or any(isinstance(e, list | dict) for e in form):
        raise InputError(f"{name!r} is {show(form)}, and must be {_FORMS}")
    if len(form) == 2 and not is_listed and all(type(end) in (int, float) for end in form):
        if not -LARGEST < form[0] < form[1] < LARGEST:
            raise InputError(f"the range of {name!r} must be finite, with its lower end first")
        return Input(name)
    listed = tuple(map(spell, form))
    keys = [text if (key := values.key(text)) is None else key for text in listed]
    if len(set(keys)) < len(keys) or "" in listed:
        raise InputError(f"{name!r} lists an empty value, or the same one twice")
    return Input(name, Kind.CATEGORY, listed)


def _draw(field: Input, form: Any, rng: np.random.Generator) -> Floats:
    if field.kind == Kind.TIME:
        return rng.uniform(*_YEAR_2026, _ROWS)
    if field.kind == Kind.CATEGORY:
        return rng.integers(len(field.categories), size=_ROWS).astype(np.float64)
    low, high = form
    return np.clip(
        rng.normal((low + high) / 2, (high - low) / _DEVIATIONS_IN_RANGE, _ROWS), low, high
    )
