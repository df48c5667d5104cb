"""Writes a member's journal and snapshots, off the event loop and sparing the disk."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from kernelmesh.errors import StorageError
from kernelmesh.mesh.journal import Store
from kernelmesh.mesh.member import Member

log = logging.getLogger(__name__)

# These bound the journal, and so the time that replaying it takes.
_MAX_ENTRIES = 4_000
_MAX_ROWS = 100_000
_MAX_BYTES = 16 << 20
_SNAPSHOT_PERIOD_S = 1800.0
_CHECK_PERIOD_S = 5.0


class Keeper:
    def __init__(self, member: Member, store: Store) -> None:
        # Held from a journal write until its samples are learned: a snapshot empties the journal.
        self.lock = asyncio.Lock()
        self.problem = ""
        self._member = member
        self._store = store
        self._thread = ThreadPoolExecutor(1, "store")
        self._entries = self._rows = self._bytes = 0
        self._saved_at = 0.0
        self._saved_revision = -1
        self._saved_milestones: object = None

    @property
    def journal_is_full(self) -> bool:
        return self._entries >= _MAX_ENTRIES or self._rows >= _MAX_ROWS or self._bytes >= _MAX_BYTES

    async def append(self, entries: list[bytes], rows: int) -> None:
        await self._write(self._store.append, entries)
        self._entries += len(entries)
        self._rows += rows
        self._bytes += sum(map(len, entries))

    async def checkpoint(self) -> None:
        async with self.lock:
            member = self._member
            revision, milestones = member.ledger.revision, member.milestones()
            await self._write(self._store.checkpoint, member.save().SerializeToString())
            self._entries = self._rows = self._bytes = 0
            self._saved_at = asyncio.get_running_loop().time()
            self._saved_revision, self._saved_milestones = revision, milestones

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_PERIOD_S)
            if self._snapshot_is_due():
                with suppress(StorageError):
                    await self.checkpoint()

    def _snapshot_is_due(self) -> bool:
        if self.problem or self._member.milestones() != self._saved_milestones:
            return True
        has_changed = self._entries > 0 or self._member.ledger.revision != self._saved_revision
        age_s = asyncio.get_running_loop().time() - self._saved_at
        return has_changed and age_s >= _SNAPSHOT_PERIOD_S

    async def _write(self, write: Callable[[Any], None], data: object) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, write, data)
        except StorageError as error:
            if not self.problem:
                log.error("%s. Samples are refused until the disk has room and is writable.", error)
            self.problem = str(error)
            raise
        if self.problem:
            log.info("The disk is writable again.")
            self.problem = ""
