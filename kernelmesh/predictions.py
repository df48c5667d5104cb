"""Estimates as users see them: one for each row that they gave, in their own spelling."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from kernelmesh.arrays import Integers
from kernelmesh.learners.base import ALARM_SCORE, Estimate
from kernelmesh.schema.encoding import Rejection
from kernelmesh.schema.schema import Job, Schema

Value = float | bool | int | str
T = TypeVar("T")
# Short enough for a reader that holds JSON numbers as doubles.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


@dataclass(frozen=True, slots=True)
class Prediction:
    """Unpacks as `value, interval, probabilities`."""

    value: Value | None  # None if the row was rejected
    interval: tuple[float, float] | None = None  # 90%, if the method gives one
    probabilities: dict[Value, float] | None = None  # by class, if the method gives them
    warnings: tuple[str, ...] = ()
    # With several targets or horizons: each one's prediction by name. `value` is the first one's.
    outputs: dict[str, "Prediction"] | None = None
    # When watching, `value` is the reading's score, and `input` is most to blame for it.
    alarm: bool | None = None
    input: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.value, self.interval, self.probabilities))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]

    def to_dict(self) -> dict[str, object]:
        """The form that HTTP and MQTT send as JSON."""
        result: dict[str, object] = {}
        if self.alarm is not None:
            result = {"score": self.value, "alarm": int(self.alarm), "input": self.input}
        else:
            for name, each in (self.outputs or {"": self}).items():
                result[_key("prediction", name)] = each.value
                if each.interval:
                    result[_key("lower", name)], result[_key("upper", name)] = each.interval
        if self.probabilities:
            result["probabilities"] = {spelling(c): p for c, p in self.probabilities.items()}
        return result | {"warnings": list(self.warnings)}


@dataclass(frozen=True, repr=False)
class Predictions:
    estimate: Estimate  # for the accepted rows only
    rows: Integers  # where each of those stood
    rejections: list[Rejection]
    classes: Sequence[Value]
    schema: Schema | None = None  # needed unless it `has_one_prediction`

    def __len__(self) -> int:
        return len(self.rows) + len(self.rejections)

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self._placed(self._accepted(), Prediction(None)))

    def __repr__(self) -> str:
        return f"<Predictions for {len(self)} rows, {len(self.rejections)} rejected>"

    @property
    def values(self) -> list[Value | None]:
        """Each row's `value`, which is None for a rejected one."""
        return self._placed(self._values(), None)

    def _values(self) -> list[Value | None]:
        if self.schema and self.schema.outputs:
            return [each.value for each in self._accepted()]
        values = self.estimate.values.tolist()
        return [self.classes[int(index)] for index in values] if self.classes else values

    def _accepted(self) -> list[Prediction]:
        estimate, schema = self.estimate, self.schema
        warnings = [tuple(map(str, doubts)) for doubts in estimate.row_doubts()]
        bounds, chances = (
            [None] * len(warnings) if part is None else part.tolist()
            for part in (estimate.interval, estimate.probabilities)
        )
        if schema and estimate.culprits is not None:
            inputs, culprits = schema.names, estimate.culprits.tolist()
            return [
                Prediction(score, warnings=texts, alarm=score > ALARM_SCORE, input=inputs[culprit])
                for score, culprit, texts in zip(
                    estimate.values.tolist(), culprits, warnings, strict=True
                )
            ]
        if schema and (names := schema.outputs):
            rows = zip(estimate.values.tolist(), bounds, warnings, strict=True)
            return [_of_outputs(names, *row) for row in rows]
        return [
            Prediction(
                value,
                ends and tuple(ends),
                odds and dict(zip(self.classes, odds, strict=True)),
                texts,
            )
            for value, ends, odds, texts in zip(
                self._values(), bounds, chances, warnings, strict=True
            )
        ]

    def _placed(self, accepted: list[T], rejected: T) -> list[T]:
        if not self.rejections:
            return accepted
        by_row = dict(zip(self.rows.tolist(), accepted, strict=True))
        return [by_row.get(row, rejected) for row in range(len(self))]


def keys(schema: Schema, intervals: bool = True) -> list[str]:
    """The keys of `Prediction.to_dict` that make a table's columns, other than `warnings`."""
    if schema.job == Job.WATCH:
        return ["score", "alarm", "input"]
    parts = ("prediction", "lower", "upper") if intervals else ("prediction",)
    return [_key(part, name) for name in schema.outputs or [""] for part in parts]


def _key(part: str, output: str) -> str:
    return f"{part}_{output}" if output else part


def _of_outputs(
    names: Sequence[str], values: list[float], bounds: list[Any] | None, warnings: tuple[str, ...]
) -> Prediction:
    """A site that has never had a value has no forecast."""
    outputs = {
        name: Prediction(None) if math.isnan(value) else Prediction(value, ends and tuple(ends))
        for name, value, ends in zip(names, values, bounds or [None] * len(names), strict=True)
    }
    return replace(outputs[names[0]], warnings=warnings, outputs=outputs)


def typed_classes(classes: Sequence[str]) -> tuple[Value, ...]:
    """Classes spelled true and false, or as whole numbers, become those. Others stay text."""
    if set(classes) == {"true", "false"}:
        return tuple(each == "true" for each in classes)
    return tuple(map(int, classes) if all(map(_INTEGER.fullmatch, classes)) else classes)


def spelling(value: Value) -> str:
    """Undo `typed_classes`."""
    return str(value).lower() if isinstance(value, bool) else str(value)
