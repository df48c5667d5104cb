"""A service's work on generations: revising, forgetting, and refitting from the archive."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from kernelmesh.errors import InputError, StorageError
from kernelmesh.member.forgetting import Forgetting
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.member.refit import Refit
from kernelmesh.member.revision import Revision
from kernelmesh.service.storage.writer import Writer

log = logging.getLogger(__name__)

_RETRY_S = 5.0
_TRACE = (
    "a trace may remain, if the fleet's features changed after these samples came: a node whose "
    "archive was not whole then took a prior from the shared model, which fades as its samples come"
)


class GenerationService:
    def __init__(self, member: Member, writer: Writer, pump: Callable[[], None]) -> None:
        # Each is called once the member's model has been replaced.
        self.observers: list[Callable[[], None]] = []
        self._member, self._writer, self._pump = member, writer, pump
        self._archive = writer.store.archive
        self._has_changed, self._is_current = asyncio.Event(), asyncio.Event()
        member.generations.observers.append(self._note_change)

    async def run(self) -> None:
        while True:
            await self._has_changed.wait()
            self._has_changed.clear()
            if not isinstance(self._member, Node):
                self._note_current()
            elif not self._member.needs_refit:
                self._is_current.set()
            else:
                try:
                    await self._refit(self._member)
                except StorageError as error:
                    log.warning("The refit will be tried again: %s.", error)
                    await asyncio.sleep(_RETRY_S)
                    self._has_changed.set()

    async def revise(self, revision: Revision, dry_run: bool) -> list[str]:
        """Returns what changes, in words."""
        changes = self._member.generations.revise(revision, time.monotonic(), dry_run)
        if not dry_run:
            self._pump()
            try:
                await self._writer.checkpoint()
            except StorageError as error:
                raise StorageError(
                    f"the revision is made, but is not saved yet: {error}"
                ) from error
        return changes

    async def forget(self, since: float, until: float, drop_older: bool) -> list[str]:
        """Returns what was done, in words, once the node holds nothing more of the samples."""
        node, writer = self._member, self._writer
        if not isinstance(node, Node):
            raise InputError("a fusion centre holds no samples; ask the node that has them")
        if not since < until:
            raise InputError("the end of the time to forget must be after its start")
        is_whole = await writer.read(writer.store.is_archive_whole)
        if not (is_whole or drop_older):
            raise InputError(
                f"{node.name} has learned samples that its archive no longer holds, so it cannot "
                "learn all but these again; --drop-older forgets those older samples too"
            )
        found = Forgetting(since, until)
        await writer.read(self._archive.look_for, found)
        if is_whole and not found.rows:
            raise InputError(f"{node.name} has no samples from that time{_span(found)}")
        await asyncio.shield(self._erase(node, forgetting := Forgetting(since, until)))
        await self._is_current.wait()
        await writer.checkpoint()  # which raises if the disk has refused the refit's
        await writer.empty_log()
        done = [f"forgot {forgetting.rows:,} of the rows that {node.name} had taken"]
        if not is_whole:
            done.append("forgot the samples that were older than its archive")
        if node.running.recipe:
            done.append(_TRACE)
        return done

    async def _erase(self, node: Node, forgetting: Forgetting) -> None:
        """The archive and the node's mark change in one commit, before any refit can begin."""
        async with self._writer.lock:
            node.forget(time.monotonic())
            await self._writer.save(forgetting)
        self._pump()

    async def _refit(self, node: Node) -> None:
        async with self._writer.lock:
            refit, last = Refit(node), 0
        while not self._has_changed.is_set():
            if refit.needs_archive and last < self._writer.store.last_entry:
                last = await self._replay_some(refit, last)
                if last < self._writer.store.last_entry:
                    continue
            async with self._writer.lock:
                while refit.needs_archive and last < self._writer.store.last_entry:
                    last = await self._replay_some(refit, last)
                if self._has_changed.is_set():
                    return
                has_forgotten = node.has_forgotten
                refit.finish(time.monotonic())
                for participant in node.participants:
                    participant.history.record()
                self._note_current()
                self._pump()
                with suppress(StorageError):  # samples are refused until a later try succeeds
                    await self._writer.save()
            if has_forgotten:  # the call that asked for it may not have outlived a crash
                await self._writer.empty_log()
            return

    async def _replay_some(self, refit: Refit, after: int) -> int:
        """Returns the number of the last entry that has been dealt with."""
        end = self._writer.store.last_entry
        entries, last = await self._writer.read(self._archive.read_some, after, end)
        await asyncio.to_thread(refit.learn, entries)
        return last

    def _note_change(self) -> None:
        self._has_changed.set()
        self._is_current.clear()

    def _note_current(self) -> None:
        log.info("%s runs generation %d.", self._member.name, self._member.generation)
        self._is_current.set()
        for observe in self.observers:
            observe()


def _span(found: Forgetting) -> str:
    if found.earliest > found.latest:
        return ""
    with suppress(ValueError, OverflowError, OSError):
        first, last = (datetime.fromtimestamp(each, UTC) for each in (found.earliest, found.latest))
        return f"; it has them from {first:%Y-%m-%dT%H:%MZ} to {last:%Y-%m-%dT%H:%MZ}"
    return ""
