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
    target: str
    # In the user's own spelling. Empty for regression.
    classes: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_size(len(self.inputs), MAX_INPUTS, "inputs")
        _check_size(len(self.classes), MAX_CLASSES, f"classes of {self.target!r}")
        taken = {SAMPLE_ID}
        for name in (*self.names, self.target):
            if name in taken:
                raise InputError(f"the name {name!r} is reserved or used twice; rename it")
            taken.add(name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.inputs)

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
        )

    @classmethod
    def unpack(cls, message: model_pb2.Schema) -> "Schema":
        inputs = (Input(i.name, Kind(i.kind), tuple(i.categories)) for i in message.inputs)
        return cls(
            tuple(inputs), message.target, tuple(message.classes), tuple(message.missing_codes)
        )


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"there are {count:,} {what}, and the limit is {limit:,}")
