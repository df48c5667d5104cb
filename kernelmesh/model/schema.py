"""The names and types of a fleet's inputs and target."""

from dataclasses import dataclass
from enum import StrEnum

from kernelmesh.v1 import model_pb2


class Kind(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    TIME = "time"


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    kind: Kind = Kind.NUMBER
    categories: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Schema:
    inputs: tuple[Input, ...]
    target: str
    # In the user's own spelling. Empty for regression.
    classes: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"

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
