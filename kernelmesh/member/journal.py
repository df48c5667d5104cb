"""A message of samples as the journal keeps it, and how a node learns one, live or in a replay."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from kernelmesh.member.node import Node
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.pending import Windows
from kernelmesh.model.scaling import Mask
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert
from kernelmesh.schema.schema import Schema


class Entry(Struct, array_like=True, frozen=True):
    batch: Batch
    producer: str = ""
    sequence: int = 0
    bookmark: bytes = b""
    windows: Windows | None = None
    accepted: tuple[str, ...] = ()  # watched sites whose change a person has called normal

    def checksum(self) -> int:
        """Tells a retry from other rows under the same number."""
        batch = self.batch
        checksum = zlib.crc32("\n".join((*batch.ids, *batch.sites)).encode())
        return zlib.crc32(batch.labels.tobytes(), zlib.crc32(batch.inputs.tobytes(), checksum))

    def converted(self, source: Schema, target: Schema) -> "Entry":
        return replace(self, batch=convert(self.batch, source, target))

    def without(self, rows: Mask) -> "Entry":
        kept = np.flatnonzero(~rows)
        windows = None if self.windows is None else self.windows[kept]
        return replace(self, batch=self.batch[kept], windows=windows)

    @staticmethod
    def joined(entries: Iterable[tuple["Entry", Schema]]) -> Iterator[tuple["Entry", Schema]]:
        """Runs of entries that hold only rows, as one each. They are learned alike, and faster."""
        for (is_plain, schema), run in groupby(entries, lambda each: (each[0]._is_plain, each[1])):
            if is_plain:
                yield Entry(Batch.join([entry.batch for entry, _ in run])), schema
            else:
                yield from run

    @property
    def _is_plain(self) -> bool:
        return self.windows is None and not self.accepted

    def learn(self, node: Node, clock: Callable[[], float]) -> Iterator[Outcome]:
        """Learn a slice at a time, and yield each one's outcome. There is at least one."""
        if self.accepted:
            node.accept_sites(self.accepted, clock())
        for rows in node.slices(len(self.batch)):
            windows = None if self.windows is None else self.windows[rows]
            yield node.learn(self.batch[rows], clock(), windows)
