"""A service's work on generations: revising, and refitting from the archive."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kernelmesh.errors import StorageError
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.member.refit import Refit
from kernelmesh.member.revision import Revision
from kernelmesh.service.storage.writer import Writer

log = logging.getLogger(__name__)

_RETRY_S = 5.0


class GenerationService:
    def __init__(self, member: Member, writer: Writer, pump: Callable[[], None]) -> None:
        # Each is called once the member's model has been replaced.
        self.observers: list[Callable[[], None]] = []
        self._member, self._writer, self._pump = member, writer, pump
        self.is_current = asyncio.Event()  # while it has no refit to do
        self._has_changed = asyncio.Event()
        member.generations.observers.append(self._note_change)

    async def run(self) -> None:
        if isinstance(self._member, Node) and self._member.needs_refit:
            self._note_change()
        while True:
            with suppress(StorageError):  # for a `forget` that a crash has cut short
                await self._writer.empty_log()
            await self._has_changed.wait()
            self._has_changed.clear()
            if not isinstance(self._member, Node):
                self._note_current()
            elif not self._member.needs_refit:
                self.is_current.set()
            else:
                try:
                    await self._refit(self._member)
                except StorageError as error:
                    log.warning("The refit will be tried again: %s.", error)
                    await asyncio.sleep(_RETRY_S)
                    self._has_changed.set()

    async def revise(self, revision: Revision, dry_run: bool) -> list[str]:
        """Returns what changes, in words."""
        revise = partial(self._member.generations.revise, revision)
        # A dry run derives the model, which would keep predictions waiting if it were done here.
        changes = await asyncio.to_thread(revise, time.monotonic(), dry_run=True)
        if not dry_run:
            changes = revise(time.monotonic())
            self._pump()
            try:
                await self._writer.checkpoint()
            except StorageError as error:
                raise StorageError(
                    f"the revision is made, but is not saved yet: {error}"
                ) from error
        return changes

    async def _refit(self, node: Node) -> None:
        """Gives up if a later generation comes."""
        store, lock = self._writer.store, self._writer.lock
        async with lock:
            refit, end = Refit(node), store.last_entry
        last = await self._replay(refit, 0, end)
        end = store.last_entry
        while not self._has_changed.is_set():
            # Intake now takes turns with the refit, which so gains on it at any rate of samples.
            async with lock:
                arrived, end = store.last_entry - end, store.last_entry
                last = await self._replay(refit, last, min(last + 2 * arrived + 1, end))
                if last == end and not self._has_changed.is_set():
                    await self._finish(node, refit)
                    return

    async def _finish(self, node: Node, refit: Refit) -> None:
        refit.finish(time.monotonic())
        for participant in node.participants:
            participant.history.record()
        self._note_current()
        self._pump()
        with suppress(StorageError):  # samples are refused until a later try succeeds
            await self._writer.save()

    async def _replay(self, refit: Refit, last: int, goal: int) -> int:
        """Learn the entries after `last`, up to `goal` at least. Returns the new last."""
        store = self._writer.store
        if not refit.needs_archive:
            return store.last_entry
        while last < goal and not self._has_changed.is_set():
            entries, last = await self._writer.read(store.archive.read_some, last, store.last_entry)
            await asyncio.to_thread(refit.learn, entries)
        return last

    def _note_change(self) -> None:
        self._has_changed.set()
        self.is_current.clear()

    def _note_current(self) -> None:
        log.info("%s runs generation %d.", self._member.name, self._member.generation)
        self.is_current.set()
        for observe in self.observers:
            observe()
