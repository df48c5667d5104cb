"""Estimates as users see them: one for each row that they gave, in their own spelling."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernelmesh.arrays import Integers
from kernelmesh.learners.base import Estimate
from kernelmesh.schema.encoding import Rejection

Value = float | bool | int | str
# Short enough for a reader that holds JSON numbers as doubles.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


@dataclass(frozen=True, slots=True)
class Prediction:
    """Unpacks as `value, interval, probabilities`."""

    value: Value | None  # None if the row was rejected
    interval: tuple[float, float] | None = None  # 90%, if the method gives one
    probabilities: dict[Value, float] | None = None  # by class, if the method gives them
    warnings: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.value, self.interval, self.probabilities))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]

    def to_dict(self) -> dict[str, object]:
        """The form that HTTP and MQTT send as JSON."""
        result: dict[str, object] = {"prediction": self.value}
        if self.interval:
            result["lower"], result["upper"] = self.interval
        if self.probabilities:
            result["probabilities"] = {spelling(c): p for c, p in self.probabilities.items()}
        return result | {"warnings": list(self.warnings)}


@dataclass(frozen=True, repr=False)
class Predictions:
    estimate: Estimate  # for the accepted rows only
    rows: Integers  # where each of those stood
    rejections: list[Rejection]
    classes: Sequence[Value]

    def __len__(self) -> int:
        return len(self.rows) + len(self.rejections)

    def __iter__(self) -> Iterator[Prediction]:
        interval, chances = self.estimate.interval, self.estimate.probabilities
        bounds = None if interval is None else iter(interval.tolist())
        odds = None if chances is None else iter(chances.tolist())
        doubts = iter(self.estimate.row_doubts())
        for value in self.values:
            if value is None:
                yield Prediction(None)
            else:
                by_class = dict(zip(self.classes, next(odds), strict=True)) if odds else None
                warnings = tuple(map(str, next(doubts)))
                yield Prediction(value, tuple(next(bounds)) if bounds else None, by_class, warnings)

    def __repr__(self) -> str:
        return f"<Predictions for {len(self)} rows, {len(self.rejections)} rejected>"

    @property
    def values(self) -> list[Value | None]:
        """A number or a class for each row, and None for a rejected one."""
        accepted = self.estimate.values.tolist()
        if self.classes:
            accepted = [self.classes[int(index)] for index in accepted]
        if not self.rejections:
            return accepted
        by_row = dict(zip(self.rows.tolist(), accepted, strict=True))
        return [by_row.get(row) for row in range(len(self))]


def typed_classes(classes: Sequence[str]) -> tuple[Value, ...]:
    """Classes spelled true and false, or as whole numbers, become those. Others stay text."""
    if set(classes) == {"true", "false"}:
        return tuple(each == "true" for each in classes)
    return tuple(map(int, classes) if all(map(_INTEGER.fullmatch, classes)) else classes)


def spelling(value: Value) -> str:
    """Undo `typed_classes`."""
    return str(value).lower() if isinstance(value, bool) else str(value)
