"""The one path from a user's samples to a Batch, whichever way they came in."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_NAME_LENGTH
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.payload import flatten, is_flat
from kernelmesh.schema.schema import SAMPLE_ID, Input, Kind, Schema
from kernelmesh.schema.values import (
    Choices,
    Column,
    UnlistedError,
    Values,
    as_numbers,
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
    """Each field has a slot: the inputs in the schema's order, then the target, then the id."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._values = Values(schema.missing_codes)
        self._names = (*schema.names, schema.target, SAMPLE_ID)
        self._target, self._id = len(schema.inputs), len(schema.inputs) + 1
        self._exact = {name: slot for slot, name in enumerate(self._names)}
        folded = Counter(map(fold, self._names))
        self._folded = {fold(n): slot for n, slot in self._exact.items() if folded[fold(n)] == 1}
        self._readers = [self._reader(each) for each in schema.inputs]
        self._readers.append(
            Choices(schema.classes, self._values, "classes").index
            if schema.classes
            else self._values.number
        )
        self._is_number = np.array([each.kind == Kind.NUMBER for each in schema.inputs], bool)
        self._category_counts = [
            (slot, len(each.categories))
            for slot, each in enumerate(schema.inputs)
            if each.kind == Kind.CATEGORY
        ]
        self.takes_only_numbers = bool(self._is_number.all())
        self._input_names = frozenset(schema.names)
        # With one name, itemgetter would give no tuple.
        has_tuples = self.takes_only_numbers and len(schema.inputs) > 1
        self._pick = itemgetter(*schema.names) if has_tuples else None
        self._has_paths = any("." in name for name in self._names)
        self._no_inputs = f"no input is named; the model expects {show_all(schema.names)}"

    def _reader(self, field: Input) -> Callable[[object], float]:
        if field.kind == Kind.CATEGORY:
            return Choices(field.categories, self._values, "categories").index
        return self._values.time if field.kind == Kind.TIME else self._values.number

    def match(self, keys: Iterable[str], labels: bool = True) -> dict[str, str]:
        """Map each of the schema's names, and SAMPLE_ID, to the key that stands for it, if any."""
        return {self._names[slot]: key for slot, key in self._slots(keys, labels).items()}

    def with_paths(self, record: Mapping[str, object]) -> Mapping[str, object]:
        """A model made from nested JSON has names such as `fields.co2`, and finds them there."""
        if self._has_paths and not is_flat(record):
            return {**dict(flatten(record)), **record}
        return record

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
        table, ids, rows, rejections, unknown = [], [], [], [], 0
        readers = self._readers
        for row, record in enumerate(records):
            if type(record) is not dict and not isinstance(record, Mapping):
                rejections.append(Rejection(row, "", "a sample must be an object of named values"))
                continue
            record = self.with_paths(record)
            if plain := self.plain_inputs(record):
                others = self._slots(filterfalse(self._input_names.__contains__, record), labels)
                slots = {slot: key for slot, key in others.items() if slot >= self._target}
            elif not self._is_sample(slots := self._slots(record, labels)):
                rejections.append(Rejection(row, "", self._no_inputs))
                continue
            cells = [*plain, math.nan] if plain else [math.nan] * self._id
            sample_id, unlisted = "", 0
            for slot, key in slots.items():
                try:
                    if slot == self._id:
                        sample_id = _read_id(record[key])
                    else:
                        cells[slot] = readers[slot](record[key])
                except ValueError as error:
                    if not self._is_unknown_category(slot, error):
                        rejections.append(self._refuse(row, slot, record[key], error))
                        break
                    unlisted += 1
            else:
                table.append(cells)
                ids.append(sample_id)
                rows.append(row)
                unknown += unlisted
        targets = np.array([cells.pop() for cells in table])
        inputs = np.array(table, float) if table else np.empty((0, self._target))
        batch = Batch(inputs, targets, tuple(ids) if any(ids) else ())
        return Encoded(batch, np.array(rows, np.int64), rejections, unknown)

    def numbers(self, inputs: Floats, targets: Column | None) -> Encoded:
        """What `columns` gives for (rows, inputs) numbers, if it `takes_only_numbers`."""
        refused: dict[int, Rejection] = {}
        labels = np.full(len(inputs), np.nan)
        if targets is not None:
            labels = self._read_column(self._target, targets, refused, [])
        return _without(Batch(self._values.blank_missing(inputs), labels), refused, [])

    def columns(self, columns: Mapping[str, Column], labels: bool = True) -> Encoded:
        """Encode a table given as named columns, with the same result as `records`."""
        lengths = {len(column) for column in columns.values()} or {0}
        if len(lengths) > 1:
            raise InputError(f"columns must be of one length, not {min(lengths)} to {max(lengths)}")
        (count,) = lengths
        inputs, targets = np.full((count, self._target), np.nan), np.full(count, np.nan)
        slots = self._slots(columns, labels)
        if not self._is_sample(slots):
            refused = {row: Rejection(row, "", self._no_inputs) for row in range(count)}
            return _without(Batch(inputs, targets), refused, [])
        refused, ids = {}, [""] * count
        unlisted: list[int] = []
        for slot, key in slots.items():
            column = columns[key]
            if slot == self._id:
                ids = self._read_ids(column, refused)
            elif slot == self._target:
                targets = self._read_column(slot, column, refused, unlisted)
            else:
                inputs[:, slot] = self._read_column(slot, column, refused, unlisted)
        return _without(Batch(inputs, targets, tuple(ids) if any(ids) else ()), refused, unlisted)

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
            self._read_ids(batch.ids, refused)
        if inputs is not batch.inputs or targets is not batch.labels:
            batch = Batch(inputs, targets, batch.ids)
        return _without(batch, refused, unlisted)

    def _slots(self, keys: Iterable[str], labels: bool) -> dict[int, str]:
        slots = {}
        exact = self._exact
        for key in keys:
            if key in exact:
                slots[exact[key]] = key
            elif (slot := self._folded.get(fold(str(key)))) is not None:
                slots.setdefault(slot, key)
        if not labels:
            slots.pop(self._target, None)
        return slots

    def _is_sample(self, slots: Mapping[int, str]) -> bool:
        """It names an input, or is a late label: the target and the id."""
        return len(slots) > 1 or (bool(slots) and min(slots) < self._target)

    def _is_unknown_category(self, slot: int, error: ValueError) -> bool:
        return slot < self._target and isinstance(error, UnlistedError)

    def _refuse(self, row: int, slot: int, value: object, error: ValueError) -> Rejection:
        name = self._names[slot]
        return Rejection(row, name, f"{name!r} is {show(value)}, which {error}")

    def _read_column(
        self, slot: int, column: Column, refused: dict[int, Rejection], unlisted: list[int]
    ) -> Floats:
        read = self._readers[slot]
        if read == self._values.number and (numbers := as_numbers(column)) is not None:
            return self._values.blank_missing(numbers)
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "fiubU":
            distinct, places = np.unique(column, return_inverse=True)
            with suppress(ValueError):
                return np.array([read(value) for value in distinct])[places]
        cells = [math.nan] * len(column)
        known: dict[str, float] = {}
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
        return np.array(cells)

    def _read_ids(self, column: Column, refused: dict[int, Rejection]) -> list[str]:
        ids = [""] * len(column)
        for row, value in enumerate(column):
            try:
                ids[row] = _read_id(value)
            except ValueError as error:
                refused.setdefault(row, self._refuse(row, self._id, value, error))
        return ids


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
