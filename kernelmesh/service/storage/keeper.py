"""Writes a member's journal and snapshots, off the event loop and sparing the disk."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernelmesh.errors import StorageError
from kernelmesh.member.journal import Store, Submission
from kernelmesh.member.member import Member
from kernelmesh.service.observe.logs import Complaints, sentence
from kernelmesh.service.storage.worker import Worker

log = logging.getLogger(__name__)

# These bound the journal, and so the time that replaying it takes.
_MAX_ENTRIES = 4_000
_MAX_ROWS = 100_000
_MAX_BYTES = 16 << 20
_SNAPSHOT_PERIOD_S = 1800.0
# Early snapshots, and attempts on a disk that is failing, are at least this far apart.
_SPACING_S = 5.0


class Keeper:
    def __init__(self, member: Member, store: Store) -> None:
        # Held from a journal write until its samples are learned: a snapshot empties the journal.
        self.lock = asyncio.Lock()
        self.problem = ""
        self._member = member
        self._store = store
        self._worker = Worker()
        self._complaints = Complaints(log, logging.ERROR)
        self._has_complained = False
        self._entries = self._rows = self._bytes = 0
        self._tried_at = self._saved_at = -math.inf
        self._saved_revision = -1
        self._saved_retirements = 0
        self._saved_milestones: object = None

    async def append(self, submissions: list[Submission]) -> None:
        # A disk may have room for samples, and none for the snapshot that would replace them.
        if self.problem and self._journal_is_full():
            raise StorageError(self.problem)
        entries = [each.to_bytes() for each in submissions]
        await self._write(self._store.append, entries)
        self._entries += len(entries)
        self._rows += sum(len(each.batch) for each in submissions)
        self._bytes += sum(map(len, entries))

    async def checkpoint(self) -> None:
        async with self.lock:
            member = self._member
            saving = member.ledger.revision, len(member.ledger.retired), member.replica.milestones()
            self._tried_at = time.monotonic()
            await self._write(self._store.checkpoint, member.save().SerializeToString())
            self._entries = self._rows = self._bytes = 0
            self._saved_at = self._tried_at
            self._saved_revision, self._saved_retirements, self._saved_milestones = saving

    async def checkpoint_if_due(self) -> None:
        if self._snapshot_is_due(time.monotonic()):
            with suppress(StorageError):
                await self.checkpoint()

    async def checkpoint_if_full(self) -> None:
        # On a failing disk each refused sample would try again, so that is left to the timer.
        if self._journal_is_full() and not self.problem:
            with suppress(StorageError):
                await self.checkpoint()

    def close(self) -> None:
        """Wait for a write that is under way."""
        self._worker.close()

    def _journal_is_full(self) -> bool:
        return self._entries >= _MAX_ENTRIES or self._rows >= _MAX_ROWS or self._bytes >= _MAX_BYTES

    def _snapshot_is_due(self, now: float) -> bool:
        member = self._member
        if len(member.ledger.retired) > self._saved_retirements and not self.problem:
            return True
        if now - self._tried_at < _SPACING_S:
            return False
        if self.problem or member.replica.milestones() != self._saved_milestones:
            return True
        has_changed = self._entries > 0 or member.ledger.revision != self._saved_revision
        return has_changed and now - self._saved_at >= _SNAPSHOT_PERIOD_S

    async def _write(self, write: Callable[[Any], None], data: object) -> None:
        try:
            await self._worker.run(write, data)
        except StorageError as error:
            self.problem = f"{error}; samples are refused until the disk has room and is writable"
            self._has_complained |= self._complaints.warn("disk", sentence(self.problem))
            raise StorageError(self.problem) from error
        if self._has_complained:
            log.info("The disk is writable again.")
        self.problem, self._has_complained = "", False
