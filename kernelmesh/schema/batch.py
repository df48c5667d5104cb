"""Samples in the one form that every part of the core takes."""

from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.v1 import node_pb2


@dataclass(frozen=True, slots=True)
class Batch:
    """Rows that have passed a schema. NaN means missing, and every other value is finite.

    A category or class is its index, and a time is seconds since 1970 on the sensor's own clock.
    """

    inputs: Floats  # (rows, inputs)
    labels: Floats  # (rows,)
    # One per row, or none. A label that comes later finds its sample by this; "" is no id.
    ids: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Integers) -> "Batch":
        ids = (
            self.ids[rows]
            if isinstance(rows, slice)
            else self.ids and tuple(self.ids[row] for row in rows)
        )
        return Batch(self.inputs[rows], self.labels[rows], ids)

    def pack(self) -> node_pb2.PackedRows:
        return node_pb2.PackedRows(
            inputs=self.inputs.tobytes(), labels=self.labels.tobytes(), ids=self.ids
        )

    @classmethod
    def unpack(cls, rows: node_pb2.PackedRows, width: int) -> "Batch":
        """Check the lengths only. Rows from outside must still pass the schema."""
        inputs, labels = rows.inputs, rows.labels
        count, spare = divmod(len(inputs), 8 * width)
        if spare:
            raise InputError(f"packed inputs must be whole rows of {width} float64 values")
        if len(labels) not in (0, 8 * count) or len(rows.ids) not in (0, count):
            raise InputError(f"packed labels and ids must be empty or match the {count} rows")
        return cls(
            np.frombuffer(inputs).reshape(count, width),
            np.frombuffer(labels) if labels else np.full(count, np.nan),
            tuple(rows.ids),
        )
