"""A Store in memory, whose writes can be cut short."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kernelmesh.errors import StorageError

Fate = Literal["lost", "kept"]


@dataclass
class Disk:
    snapshot: bytes | None = None
    journal: tuple[bytes, ...] = ()
    # The next write reports failure, and this is what becomes of it.
    next_write: Fate | None = None
    # The samples that the checks expect of this disk. A copy or a rollback takes them along.
    acknowledged: frozenset[int] = field(default_factory=frozenset)

    def load(self) -> tuple[bytes | None, tuple[bytes, ...]]:
        return self.snapshot, self.journal

    def append(self, entries: Sequence[bytes]) -> None:
        self._write(self.snapshot, (*self.journal, *entries))

    def checkpoint(self, snapshot: bytes) -> None:
        self._write(snapshot, ())

    def copy(self) -> "Disk":
        return replace(self, next_write=None)

    def _write(self, snapshot: bytes | None, journal: tuple[bytes, ...]) -> None:
        fate, self.next_write = self.next_write, None
        if fate != "lost":
            self.snapshot, self.journal = snapshot, journal
        if fate:
            raise StorageError("the write was cut short")
