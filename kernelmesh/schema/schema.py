"""The names and types of a fleet's inputs and target."""

from dataclasses import dataclass
from enum import StrEnum

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_INPUTS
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

    def __post_init__(self) -> None:
        _check_size(len(self.inputs), MAX_INPUTS, "inputs")
        _check_size(len(self.classes), MAX_CLASSES, f"classes of {self.target!r}")
        taken = {SAMPLE_ID}
        time = "" if self.time in self.names else self.time
        for name in filter(None, (*self.names, self.target, time, self.site)):
            if name in taken:
                raise InputError(f"the name {name!r} is reserved or used twice; rename it")
            taken.add(name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.inputs)

    @property
    def job(self) -> Job:
        if self.horizons:
            return Job.FORECAST
        return Job.CALIBRATE if self.target else Job.WATCH

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"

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
        )


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"there are {count:,} {what}, and the limit is {limit:,}")
