"""The one path from a user's samples to a Batch, whichever way they came in."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_NAME_LENGTH
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.names import Names
from kernelmesh.schema.schema import SAMPLE_ID, Input, Kind, Schema
from kernelmesh.schema.values import (
    Choices,
    Column,
    UnlistedError,
    Values,
    as_numbers,
    as_seconds,
    fold,
    show,
    show_all,
    spell,
)


class Rejection(NamedTuple):
    row: int
    field: str  # "" if no one field is at fault
    reason: str


class Encoded(NamedTuple):
    batch: Batch  # the rows kept
    rows: Integers  # where each of them stood
    rejections: list[Rejection]  # one for each other row, in order
    unknown_categories: int


class Encoder:
    """Each field has a slot: the inputs in the schema's order, the target, time, id and site."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._values = Values(schema.missing_codes)
        self._names = Names(schema)
        self.with_paths, self.make_a_sample = self._names.with_paths, self._names.make_a_sample
        self._target = len(schema.inputs)
        self._fields = (*schema.names, schema.target, schema.time, SAMPLE_ID, schema.site)
        self._blanks = [*[math.nan] * (self._target + 2), "", ""]
        target = Input(
            schema.target, Kind.CATEGORY if schema.classes else Kind.NUMBER, schema.classes
        )
        self._readers: list[Callable[[object], Any]] = [
            *(self._reader(each, "categories") for each in schema.inputs),
            *(self._reader(target, "classes"), self._values.instant, _read_id, _read_site),
        ]
        # The sample's time may be an input too, and so have two slots.
        self._slots: defaultdict[str, list[int]] = defaultdict(list)
        for slot, name in enumerate(self._fields):
            self._slots[name].append(slot)
        self._is_number = np.array([each.kind == Kind.NUMBER for each in schema.inputs], bool)
        self._category_counts = [
            (slot, len(each.categories))
            for slot, each in enumerate(schema.inputs)
            if each.kind == Kind.CATEGORY
        ]
        self.takes_only_numbers = bool(self._is_number.all())
        self._input_names = frozenset(schema.names)
        # With one name, itemgetter would give no tuple.
        is_plain = self.takes_only_numbers and len(schema.inputs) > 1
        is_plain &= schema.time not in schema.names
        self._pick = itemgetter(*schema.names) if is_plain else None
        expected = show_all(schema.names or [schema.target])
        self._no_inputs = f"no input is named; the model expects {expected}"

    def _reader(self, field: Input, noun: str) -> Callable[[object], float]:
        if field.kind == Kind.CATEGORY:
            return Choices(field.categories, self._values, noun).index
        return self._values.time if field.kind == Kind.TIME else self._values.number

    def match(self, keys: Iterable[str], labels: bool = True) -> dict[str, str]:
        """Map each of the schema's names, and SAMPLE_ID, to the key that stands for it, if any."""
        return self._names.match(keys, labels)

    def plain_inputs(self, record: Mapping[str, object]) -> tuple[float, ...]:
        """A record's inputs, if it names each exactly and gives a sound number, or else nothing."""
        if self._pick and type(record) is dict:
            try:
                inputs: tuple[float, ...] = self._pick(record)
                return inputs if self._values.are_sound(inputs) else ()
            except (KeyError, OverflowError):
                pass
        return ()

    def records(self, records: Sequence[Mapping[str, object]], labels: bool = True) -> Encoded:
        """Encode samples given as named values. With `labels` false the target is not read."""
        table, rows, rejections, unknown = [], [], [], 0
        for row, record in enumerate(records):
            unlisted: list[int] = []
            cells = self._read_record(row, record, labels, unlisted)
            if isinstance(cells, Rejection):
                rejections.append(cells)
            else:
                table.append(cells)
                rows.append(row)
                unknown += len(unlisted)
        width = self._target
        inputs = np.array([cells[:width] for cells in table], float).reshape(len(table), width)
        others = ([cells[slot] for cells in table] for slot in range(width, len(self._fields)))
        return Encoded(self._batch(inputs, *others), np.array(rows, np.int64), rejections, unknown)

    def numbers(self, inputs: Floats, targets: Column | None) -> Encoded:
        """What `columns` gives for (rows, inputs) numbers, if it `takes_only_numbers`."""
        refused: dict[int, Rejection] = {}
        labels = np.full(len(inputs), np.nan)
        if targets is not None:
            labels = np.asarray(self._read_column(self._target, targets, refused, []), float)
        return _without(Batch(self._values.blank_missing(inputs), labels), refused, [])

    def columns(self, columns: Mapping[str, Column], labels: bool = True) -> Encoded:
        """Encode a table given as named columns, with the same result as `records`."""
        lengths = {len(column) for column in columns.values()} or {0}
        if len(lengths) > 1:
            raise InputError(f"columns must be of one length, not {min(lengths)} to {max(lengths)}")
        (count,) = lengths
        inputs = np.full((count, self._target), np.nan)
        others: list[Any] = [[blank] * count for blank in self._blanks[self._target :]]
        refused: dict[int, Rejection] = {}
        unlisted: list[int] = []
        if not self.make_a_sample(keys := self.match(columns, labels)):
            keys, refused = {}, {row: Rejection(row, "", self._no_inputs) for row in range(count)}
        for name, key in keys.items():
            for slot in self._slots[name]:
                cells = self._read_column(slot, columns[key], refused, unlisted)
                if slot < self._target:
                    inputs[:, slot] = cells
                else:
                    others[slot - self._target] = cells
        return _without(self._batch(inputs, *others), refused, unlisted)

    def check(self, batch: Batch) -> Encoded:
        """Validate rows that came already packed. The batch given is never changed."""
        if batch.inputs.shape != (len(batch), self._target):
            raise InputError(
                f"{len(batch)} rows of {self._target} inputs were expected, "
                f"not the shape {batch.inputs.shape}"
            )
        inputs = self._values.blank_missing(batch.inputs, self._is_number)
        targets = self._values.blank_missing(batch.labels, not self.schema.classes)
        refused: dict[int, Rejection] = {}
        unlisted: list[int] = []
        for slot, count in self._category_counts:
            if strays := _strays(inputs[:, slot], count):
                inputs = inputs.copy() if inputs is batch.inputs else inputs
                inputs[strays, slot] = np.nan
                unlisted += strays
        if classes := len(self.schema.classes):
            error = ValueError(f"is not a class index from 0 to {classes - 1}")
            for row in _strays(targets, classes):
                refused[row] = self._refuse(row, self._target, targets[row], error)
        if batch.ids and max(map(len, batch.ids)) > MAX_NAME_LENGTH:
            self._read_column(self._target + 2, batch.ids, refused, [])
        sites = batch.sites and tuple(self._read_column(self._target + 3, batch.sites, refused, []))
        times = None if batch.times is None else self._values.blank_missing(batch.times, False)
        return _without(Batch(inputs, targets, batch.ids, times, sites), refused, unlisted)

    def _batch(self, inputs: Floats, *others: Any) -> Batch:
        labels, times, ids, sites = others
        return Batch(
            inputs,
            np.asarray(labels, float),
            tuple(ids) if any(ids) else (),
            np.asarray(times, float) if self.schema.time else None,
            tuple(sites) if any(sites) else (),
        )

    def _read_record(
        self, row: int, record: Mapping[str, object], labels: bool, unlisted: list[int]
    ) -> list[Any] | Rejection:
        if type(record) is not dict and not isinstance(record, Mapping):
            return Rejection(row, "", "a sample must be an object of named values")
        record = self.with_paths(record)
        if plain := self.plain_inputs(record):
            others = self.match(filterfalse(self._input_names.__contains__, record), labels)
            keys = {name: key for name, key in others.items() if name not in self._input_names}
        elif not self.make_a_sample(keys := self.match(record, labels)):
            return Rejection(row, "", self._no_inputs)
        cells = [*plain, *self._blanks[len(plain) :]]
        for name, key in keys.items():
            for slot in self._slots[name]:
                try:
                    cells[slot] = self._readers[slot](record[key])
                except ValueError as error:
                    if not self._is_unknown_category(slot, error):
                        return self._refuse(row, slot, record[key], error)
                    unlisted.append(row)
        return cells

    def _read_column(
        self, slot: int, column: Column, refused: dict[int, Rejection], unlisted: list[int]
    ) -> Any:
        read = self._readers[slot]
        if read == self._values.number and (numbers := as_numbers(column)) is not None:
            return self._values.blank_missing(numbers)
        reads_time = read in (self._values.time, self._values.instant)
        if reads_time and (seconds := as_seconds(column)) is not None:
            return seconds
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "fiubU":
            distinct, places = np.unique(column, return_inverse=True)
            with suppress(ValueError):
                return np.array([read(value) for value in distinct])[places].tolist()
        cells = [self._blanks[slot]] * len(column)
        known: dict[str, Any] = {}
        for row, value in enumerate(column):
            try:
                if not isinstance(value, str):
                    cells[row] = read(value)
                elif value in known:
                    cells[row] = known[value]
                else:
                    cells[row] = known[value] = read(value)
            except ValueError as error:
                if self._is_unknown_category(slot, error):
                    unlisted.append(row)
                elif row not in refused:
                    refused[row] = self._refuse(row, slot, value, error)
        return cells

    def _is_unknown_category(self, slot: int, error: ValueError) -> bool:
        return slot < self._target and isinstance(error, UnlistedError)

    def _refuse(self, row: int, slot: int, value: object, error: ValueError) -> Rejection:
        name = self._fields[slot]
        return Rejection(row, name, f"{name!r} is {show(value)}, which {error}")


def _read_site(value: object) -> str:
    """As with categories, `Roof` and `roof` are one site."""
    return _read_id(fold(value) if isinstance(value, str) else value)


def _read_id(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | int | float | np.number):
        raise ValueError("is neither text nor a number")
    text = spell(value)
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"is longer than {MAX_NAME_LENGTH} characters")
    if not text.isprintable():
        raise ValueError("holds a character that cannot be printed")
    return text


def _strays(indices: Floats, count: int) -> list[int]:
    """The rows that are neither missing nor a whole number below `count`."""
    return (
        ((indices < 0) | (indices >= count) | (indices > np.floor(indices))).nonzero()[0].tolist()
    )


def _without(batch: Batch, refused: Mapping[int, Rejection], unlisted: Sequence[int]) -> Encoded:
    rows = np.arange(len(batch))
    if not refused:
        return Encoded(batch, rows, [], len(unlisted))
    rows = np.delete(rows, list(refused))
    unknown = sum(row not in refused for row in unlisted)
    return Encoded(batch[rows], rows, sorted(refused.values()), unknown)
