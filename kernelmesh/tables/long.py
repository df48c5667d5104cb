"""Tables with one quantity a row, as Home Assistant, InfluxDB and OpenAQ export them.

Each reading of the target becomes a row, with the other quantities as they stood at its time.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.schema.columns import Contents
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.schema import Kind, Schema
from kernelmesh.schema.values import Column, Values, fold, show_all, spell
from kernelmesh.tables.block import Block, SkippedRow

# Names of columns, in order of preference.
_VALUES = ("value", "state", "reading", "val", "sample measurement", "wert", "valeur", "valor")
_SUMMARIES = ("mean", "concentration")
_QUANTITIES = (
    "entity id",
    "field",
    "parameter",
    "parameter name",
    "variable",
    "quantity",
    "metric",
    "statistic id",
    "pollutant",
)
_UNITS = ("unit", "units", "unit of measurement")
# These may name a quantity, or one of several like devices.
_LABELS = ("name", "key", "type", "topic", "sensor", "sensor id", "channel", "measurement", "tag")
_PLACES = ("site", "station", "location", "location id", "location name", "host", "device", "room")

Texts = Mapping[str, Sequence[str]]


class Layout(NamedTuple):
    quantity: str
    value: str


def _named(names: Collection[str], words: Sequence[str]) -> list[str]:
    return [name for word in words for name in names if fold_name(name) == word]


def is_value(name: str) -> bool:
    return fold_name(name) in _VALUES


def has_long_names(names: Collection[str]) -> bool:
    return bool(_named(names, _VALUES) and _named(names, _QUANTITIES + _LABELS))


def column_naming(columns: Mapping[str, Column], quantities: Collection[str]) -> str | None:
    """The column that has the most of these among its cells, if any has one."""
    wanted = set(map(fold_name, quantities))
    found = {
        name: len(wanted & {fold_name(cell) for cell in set(cells) if isinstance(cell, str)})
        for name, cells in columns.items()
    }
    best = max(found, key=found.__getitem__, default="")
    return best if found.get(best) else None


def find_layout(
    columns: Texts, lacking: Sequence[str], times: Collection[str], file: str
) -> Layout:
    """`lacking` are names that no column has, and so should be quantities."""
    if (quantity := column_naming(columns, lacking)) is None:
        quantity = _named(columns, _QUANTITIES + _LABELS)[0]
        found = dict.fromkeys(columns[quantity])
        raise InputError(
            f"{file} has no column or quantity {show_all(lacking)}; its columns are "
            f"{show_all(columns)}, and {quantity!r} has {show_all(found, 40)}"
        )
    others = [name for name in columns if name != quantity and name not in times]
    values = _named(others, _VALUES)[:1] or [n for n in others if _may_be_values(columns[n])]
    if len(values) != 1:
        raise InputError(
            f"{file} names quantities in {quantity!r}; name the column of their values too, "
            f'with --long "{quantity},COL"'
        )
    return Layout(quantity, values[0])


def _may_be_values(cells: Sequence[str]) -> bool:
    distinct = set(cells)
    return len(distinct) > 1 and any(cell.lstrip("+-−.,")[:1].isdigit() for cell in distinct)


def pivot(
    columns: Texts,
    lines: Sequence[int],
    layout: Layout,
    times: Floats,
    time_names: Sequence[str],
    target: str,
) -> Block:
    """Without readings of `target`, every distinct time becomes a row."""
    _refuse_mixed_units(columns, layout)
    quantities = np.array(columns[layout.quantity])
    names = [name for name in dict.fromkeys(quantities.tolist()) if name]
    is_target = np.isin(quantities, [n for n in names if fold_name(n) == fold_name(target)])
    spare = {name: columns[name] for name in columns if name not in (*layout, *time_names)}
    places = [name for name in spare if _is_place(name, spare[name], quantities, times)]
    by_place = defaultdict(list)
    for row in np.argsort(times, kind="stable")[: np.isfinite(times).sum()].tolist():
        by_place[tuple(columns[name][row] for name in places)].append(row)

    heads: list[int] = []  # the row that gives each new row its time, place and line
    sources: dict[str, list[int]] = {name: [] for name in names}
    for rows in map(np.array, by_place.values()):
        own = rows[is_target[rows]]
        own = own if len(own) else rows[np.unique(times[rows], return_index=True)[1]]
        heads += own.tolist()
        for name in names:
            found = _latest(rows[quantities[rows] == name], own, times)
            sources[name] += np.where(quantities[own] == name, own, found).tolist()

    order = np.lexsort((np.array(heads), times[heads])).tolist()
    values = [*columns[layout.value], ""]
    cells = [[columns[name][heads[at]] for at in order] for name in (*time_names, *places)]
    cells += [[values[sources[name][at]] for at in order] for name in names]
    faults = [
        SkippedRow(lines[row], "it has no time") for row in np.isnan(times).nonzero()[0].tolist()
    ]
    starts = [lines[heads[at]] for at in order]
    return Block([*time_names, *places, *names], starts, faults, cells.__getitem__)


def _refuse_mixed_units(columns: Texts, layout: Layout) -> None:
    spare = [name for name in columns if name not in layout]
    for name in [n for n in spare if fold_name(n) in _UNITS or _has_degrees(columns[n])]:
        units: dict[str, str] = {}
        pairs = zip(columns[layout.quantity], columns[name], strict=True)
        for quantity, unit in dict.fromkeys(pairs):
            if unit and fold_name(units.setdefault(quantity, unit)) != fold_name(unit):
                raise InputError(
                    f"{quantity!r} is in both {units[quantity]!r} and {unit!r}; convert or "
                    "remove the rows in one of these units"
                )


def _has_degrees(cells: Collection[str]) -> bool:
    """Which shows a column of units, whatever its name."""
    return any(fold(cell) in ("°c", "°f") for cell in set(cells))


def _latest(readings: Integers, heads: Integers, times: Floats) -> Integers:
    """The reading in force at each head, or -1. Both are rows in time order."""
    found = np.append(readings, -1)[np.searchsorted(times[readings], times[heads], "right") - 1]
    is_exact = (found >= 0) & (times[found] == times[heads])
    # One that is logged in step has gaps. One that is logged as it changes holds until the next.
    is_in_step = 2 * is_exact.sum() > len(heads)
    return np.where(is_exact, found, -1) if is_in_step else found


def _is_place(name: str, cells: Sequence[str], quantities: Column, times: Floats) -> bool:
    """Whether a column tells sites apart, unlike a unit or an id, which goes with the quantity."""
    distinct, pairs = set(cells), set(zip(cells, quantities, strict=True))
    if len(distinct) < 2 or len(pairs) <= max(len(distinct), len(set(quantities))):
        return False
    readings = list(zip(times.tolist(), quantities, strict=True))
    tells_apart = len(set(zip(readings, cells, strict=True))) > 1.1 * len(set(readings))
    return tells_apart or bool(_named([name], _PLACES))


def _has_readings(columns: Mapping[str, Column], schema: Schema) -> bool:
    """Whether an input is a number that says more than which series its row is in."""
    labels = [columns[each.name] for each in schema.inputs if each.kind == Kind.CATEGORY]
    series = len(set(zip(*labels, strict=True)))
    return any(
        len(set(zip(columns[each.name], *labels, strict=True))) > series
        for each in schema.inputs
        if each.kind == Kind.NUMBER
    )


def refuse_pooling(columns: Mapping[str, Column], schema: Schema) -> None:
    """One column of values must not be taken for one quantity, if another says that it is not."""
    values = _named([schema.target] if schema.target else columns, _VALUES + _SUMMARIES)
    labels = [*_QUANTITIES, *_UNITS]
    if values and not _has_readings(columns, schema):
        labels += _LABELS
    for value in values:
        for label in _named(columns, labels):
            kinds = dict.fromkeys(spell(cell) for cell in columns[label] if cell)
            if len(kinds) > 1 and len(Contents.of(columns[value], Values()).numbers):
                raise InputError(
                    f"{value!r} mixes quantities, as {label!r} has {show_all(kinds, 6)}; give one "
                    f'quantity as --target, or add --long "{label},{value}". If they are one '
                    f'quantity at several places, add --ignore "{label}" or --site "{label}"'
                )


def pooling_doubts(columns: Mapping[str, Column], schema: Schema, has_time: bool) -> list[str]:
    """Under names that say nothing, several quantities look just like one at several places."""
    labels = [each for each in schema.inputs if len(each.categories) > 1]
    notes = [
        f"{each.name!r} has {show_all(each.categories, 6)}; units are not converted, so write all "
        "readings in one"
        for each in labels
        if _has_degrees(each.categories)
    ]
    numbers = [each.name for each in schema.inputs if each.kind == Kind.NUMBER]
    if schema.target:
        numbers = [] if schema.classes or _has_readings(columns, schema) else [schema.target]
    has_time |= any(each.kind == Kind.TIME for each in schema.inputs)
    if has_time and labels and len(numbers) == 1:
        label, value = labels[0], numbers[0]
        notes.append(
            f"{value!r} is read as one quantity; if {label.name!r} names several, as in "
            f'{show_all(label.categories, 4)}, add --long "{label.name},{value}"'
            + " and give one as --target"
            * bool(schema.target)
        )
    return notes
