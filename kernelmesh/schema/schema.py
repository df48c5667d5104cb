"""The names and types of a fleet's inputs and target."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import product

from kernelmesh.errors import InputError
from kernelmesh.limits import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_INPUTS,
    MAX_OUTPUTS,
    MAX_SERIES_INPUTS,
)
from kernelmesh.v1 import model_pb2

# The reserved key by which a label that comes late finds its sample.
SAMPLE_ID = "sample_id"


class Kind(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    TIME = "time"


class Job(StrEnum):
    CALIBRATE = "calibrate"
    FORECAST = "forecast"
    WATCH = "watch"


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    kind: Kind = Kind.NUMBER
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_size(len(self.categories), MAX_CATEGORIES, f"categories of {self.name!r}")


@dataclass(frozen=True, slots=True)
class Schema:
    inputs: tuple[Input, ...]
    target: str  # "" if the fleet only watches
    # In the user's own spelling. Empty for regression.
    classes: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()
    time: str = ""  # the key that holds a sample's time; it may be an input too
    site: str = ""  # the key that holds the name of a sample's site
    step_s: float = 0.0  # between a series' readings, or the period that one label covers
    horizons: tuple[str, ...] = ()  # how far ahead to forecast, as typed: "1h", "6h"
    other_targets: tuple[str, ...] = ()  # numbers to predict too; they travel among the inputs

    def __post_init__(self) -> None:
        _check_size(len(self.inputs), MAX_INPUTS, "inputs")
        _check_size(len(self.classes), MAX_CLASSES, f"classes of {self.target!r}")
        taken = {SAMPLE_ID}
        time = "" if self.time in self.names else self.time
        for name in filter(None, (*self.names, self.target, time, self.site)):
            if name in taken:
                raise InputError(f"the name {name!r} is reserved or used twice; rename it")
            taken.add(name)
        numbers = {each.name for each in self.inputs if each.kind == Kind.NUMBER}
        if self.other_targets and (self.classes or not numbers.issuperset(self.other_targets)):
            raise InputError("with several targets, each must be a column of numbers")
        if self.job != Job.CALIBRATE:
            _check_size(len(self.inputs), MAX_SERIES_INPUTS, f"inputs to {self.job} with")
        outputs = len(self.targets) * max(1, len(self.horizons))
        _check_size(outputs, MAX_OUTPUTS, "targets and horizons to predict")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.inputs)

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, *self.other_targets) if self.target else ()

    @property
    def predictors(self) -> tuple[str, ...]:
        """The inputs that are not targets."""
        return tuple(name for name in self.names if name not in self.other_targets)

    @property
    def outputs(self) -> tuple[str, ...]:
        """Names for what is predicted, such as "6h" or "no2_6h". Empty if it is just the target."""
        targets = self.targets if self.other_targets else ("",)
        pairs = product(targets, self.horizons or ("",))
        return tuple(name for pair in pairs if (name := "_".join(filter(None, pair))))

    @property
    def has_one_prediction(self) -> bool:
        """Whether a row's answer is one function of its inputs, as `explain` and `export` need."""
        return self.job == Job.CALIBRATE and not self.other_targets

    @property
    def job(self) -> Job:
        if self.horizons:
            return Job.FORECAST
        return Job.CALIBRATE if self.target else Job.WATCH

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"

    @property
    def purpose(self) -> str:
        """In words, as in "regression of no2"."""
        if self.job == Job.WATCH:
            return f"watch over {len(self.inputs)} input{'s' * (len(self.inputs) > 1)}"
        targets = " and ".join(self.targets)
        if self.job == Job.FORECAST:
            return f"forecast of {targets} {', '.join(self.horizons)} ahead"
        return f"{self.task} of {targets}"

    @property
    def raw_sample_bytes(self) -> int:
        """What sending a sample would cost, with each input and the label as a float32."""
        return 4 * (len(self.inputs) + 1)

    def pack(self) -> model_pb2.Schema:
        return model_pb2.Schema(
            inputs=[
                model_pb2.Input(name=each.name, kind=each.kind, categories=each.categories)
                for each in self.inputs
            ],
            target=self.target,
            classes=self.classes,
            missing_codes=self.missing_codes,
            time=self.time,
            site=self.site,
            step_s=self.step_s,
            horizons=self.horizons,
            other_targets=self.other_targets,
        )

    @classmethod
    def unpack(cls, message: model_pb2.Schema) -> "Schema":
        inputs = (Input(i.name, Kind(i.kind), tuple(i.categories)) for i in message.inputs)
        return cls(
            tuple(inputs),
            message.target,
            tuple(message.classes),
            tuple(message.missing_codes),
            message.time,
            message.site,
            message.step_s,
            tuple(message.horizons),
            tuple(message.other_targets),
        )


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"there are {count:,} {what}, and the limit is {limit:,}")
