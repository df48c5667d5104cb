"""Samples in the one form that every part of the core takes."""

from collections.abc import Sequence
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
    # When each row was taken, in seconds since 1970: UTC where its zone was given.
    times: Floats | None = None
    # One per row, or none. "" is the node's own site.
    sites: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Integers) -> "Batch":
        times = None if self.times is None else self.times[rows]
        ids, sites = _take(self.ids, rows), _take(self.sites, rows)
        return Batch(self.inputs[rows], self.labels[rows], ids, times, sites)

    def row_sites(self) -> tuple[str, ...]:
        return self.sites or ("",) * len(self)

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """One or more batches, end to end."""
        ids = tuple(each for batch in batches for each in batch.ids or [""] * len(batch))
        sites = tuple(each for batch in batches for each in batch.row_sites())
        times = [np.full(len(b), np.nan) if b.times is None else b.times for b in batches]
        return cls(
            np.concatenate([batch.inputs for batch in batches]),
            np.concatenate([batch.labels for batch in batches]),
            ids if any(ids) else (),
            np.concatenate(times) if any(b.times is not None for b in batches) else None,
            sites if any(sites) else (),
        )

    def pack(self) -> node_pb2.PackedRows:
        return node_pb2.PackedRows(
            inputs=self.inputs.tobytes(),
            labels=self.labels.tobytes(),
            ids=self.ids,
            times=b"" if self.times is None else self.times.tobytes(),
            sites=self.sites,
        )

    @classmethod
    def unpack(cls, rows: node_pb2.PackedRows, width: int) -> "Batch":
        """Check the lengths only. Rows from outside must still pass the schema."""
        inputs, labels, times = rows.inputs, rows.labels, rows.times
        count = len(inputs) // (8 * width) if width else len(labels) // 8
        if len(inputs) != 8 * width * count:
            raise InputError(f"packed inputs must be whole rows of {width} float64 values")
        if {len(labels) / 8, len(times) / 8, len(rows.ids), len(rows.sites)} - {0, count}:
            raise InputError(
                f"packed times, sites, labels and ids must be empty or match the {count} rows"
            )
        return cls(
            np.frombuffer(inputs).reshape(count, width),
            np.frombuffer(labels) if labels else np.full(count, np.nan),
            tuple(rows.ids),
            np.frombuffer(times) if times else None,
            tuple(rows.sites),
        )


def _take(names: tuple[str, ...], rows: slice | Integers) -> tuple[str, ...]:
    return names[rows] if isinstance(rows, slice) else names and tuple(names[row] for row in rows)
