"""Works a member's store from the event loop: in another thread, and with snapshots kept rare."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from kernelmesh.errors import OverloadError, StorageError
from kernelmesh.member.journal import Entry
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.service.observe.logs import Complaints, sentence
from kernelmesh.service.storage.database import DamagedError
from kernelmesh.service.storage.store import Admission, Checkpoint, Store

log = logging.getLogger(__name__)

T = TypeVar("T")

# An idle member also saves now and then, since that is when old samples are deleted.
_PERIOD_S, _IDLE_PERIOD_S = 7200.0, 86_400.0
# Early checkpoints, and attempts on a disk that is failing, are at least this far apart.
_SPACING_S = 5.0


class Writer:
    def __init__(self, member: Member, store: Store) -> None:
        # Held from a journal write until its samples are learned, so no checkpoint falls between.
        self.lock = asyncio.Lock()
        self.problem = ""
        self.store = store
        self._member = member
        self._thread = ThreadPoolExecutor(1)
        self._complaints = Complaints(log, logging.ERROR)
        self._has_complained = self._is_copying = False
        self._tried_at = self._saved_at = -math.inf
        self._saved_revision = -1
        self._saved_retirements = 0
        self._saved_milestones: object = None

    def read(self, call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Calls run one at a time, in order."""
        return asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    async def write(self, call: Callable[..., T], *arguments: Any) -> T:
        try:
            result = await self.read(call, *arguments)
        except StorageError as error:
            self.problem = str(error)
            if not isinstance(error, DamagedError):
                self.problem += "; samples are refused until the disk has room and is writable"
            self._has_complained |= self._complaints.warn("disk", sentence(self.problem))
            raise StorageError(self.problem) from error
        if self._has_complained:
            log.info("The disk is writable again.")
        self.problem, self._has_complained = "", False
        return result

    async def append(
        self, node: Node, entries: Sequence[Entry], gateway_state: Mapping[str, bytes]
    ) -> list[Admission]:
        """Call with the lock, and keep it until the entries that are taken have been learned."""
        # A disk may have room for samples and none for a checkpoint.
        if self.problem and self.store.is_full:
            raise StorageError(self.problem)
        if self.store.is_outdated:
            await self.save()
        history = node.take_history()
        admissions, waiting = await self.write(self.store.append, entries, history, gateway_state)
        node.pending.recall(waiting)
        return admissions

    async def save_budget(self) -> None:
        await self.write(self.store.save_spent, self._member.replica.save().spent)

    async def checkpoint(self, only_if_due: bool = False) -> None:
        # A caller that gives up must not release the lock while the write goes on.
        await asyncio.shield(self._checkpoint(only_if_due))

    async def save(self, erase: Callable[[], None] | None = None) -> None:
        """Take a checkpoint. Call with the lock."""
        member = self._member
        saving = member.ledger.revision, len(member.ledger.retired), member.replica.milestones()
        self._tried_at = time.monotonic()
        expired = await self.write(self.store.checkpoint, Checkpoint.of(member), None, erase)
        self.store.note_saved(expired)
        self._saved_at = self._tried_at
        self._saved_revision, self._saved_retirements, self._saved_milestones = saving
        if erase and isinstance(member, Node):
            member.pending.count = await self.read(self.store.waiting.check)

    async def empty_log(self) -> None:
        """The write-ahead log holds earlier versions of what has been deleted."""
        while self._is_copying:
            await asyncio.sleep(_SPACING_S)
        await self.read(self.store.database.empty_log)

    async def checkpoint_if_due(self) -> None:
        if self._is_due(time.monotonic()):
            with suppress(StorageError):
                await self.checkpoint(only_if_due=True)

    async def copy(self) -> AsyncGenerator[bytes, None]:
        """Yield the database in pieces, with every sample that has a receipt. Intake goes on."""
        if self._is_copying:
            raise OverloadError("another backup is under way")
        self._is_copying, pieces = True, self.store.database.pieces()
        try:
            await self.checkpoint()
            while piece := await self.read(next, pieces, b""):
                yield piece
        finally:
            self._is_copying = False
            self._thread.submit(pieces.close)

    def close(self) -> None:
        """Wait for a write that is under way."""
        self._thread.shutdown()

    async def _checkpoint(self, only_if_due: bool) -> None:
        async with self.lock:
            if only_if_due and not self._is_due(time.monotonic()):
                return  # another was taken while this one waited
            await self.save()

    def _is_due(self, now: float) -> bool:
        ledger, store = self._member.ledger, self.store
        if not self.problem and (store.is_full or len(ledger.retired) > self._saved_retirements):
            return True
        if now - self._tried_at < _SPACING_S:
            return False
        has_milestone = self._member.replica.milestones() != self._saved_milestones
        if self.problem or has_milestone or store.is_slow_to_replay:
            return True
        has_changed = store.journal.entries or ledger.revision != self._saved_revision
        return now - self._saved_at >= (_PERIOD_S if has_changed else _IDLE_PERIOD_S)
