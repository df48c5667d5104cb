"""The real database, in memory, with writes that can be cut short."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from kernelmesh.errors import StorageError
from kernelmesh.member.member import Member
from kernelmesh.service.storage.database import Database
from kernelmesh.service.storage.recovery import recover
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.store import Checkpoint, Store

Fate = Literal["lost", "kept"]


class Disk(Database):
    def __init__(self) -> None:
        super().__init__(Path("disk"))
        self.memory = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        # The next write reports failure, and this is what becomes of it.
        self.next_write: Fate | None = None
        # The samples that the checks expect of this disk. A copy or a rollback takes them along.
        self.acknowledged: frozenset[int] = frozenset()
        self.added_inputs: frozenset[str] = frozenset()  # the same, of revisions

    def __del__(self) -> None:
        self.memory.close()

    @classmethod
    def of(cls, member: Member) -> "Disk":
        """A disk that holds the member as it is now."""
        disk = cls()
        Store(disk, member, Retention()).create(Checkpoint.of(member))
        return disk

    def recover(self, member: Member, now: float = 0.0) -> Store:
        if self.run("PRAGMA user_version") == [(0,)]:
            new = Disk.of(member)
            new.memory.backup(self.memory)
        store = Store(self, member, Retention())
        recover(member, store, now)
        return store

    def copy(self) -> "Disk":
        copy = Disk()
        self.memory.backup(copy.memory)
        copy.acknowledged, copy.added_inputs = self.acknowledged, self.added_inputs
        return copy

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        fate, self.next_write = self.next_write, None
        with super().transaction() as connection:
            yield connection
            if fate == "lost":
                raise StorageError("the write was cut short")
        if fate:
            raise StorageError("the write was cut short")

    def close(self) -> None:
        pass

    def _connect(self) -> sqlite3.Connection:
        return self.memory
