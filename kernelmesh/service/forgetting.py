"""Takes a node's samples off its disk and out of its fleet's model, and says what may remain."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from kernelmesh.errors import InputError, StorageError
from kernelmesh.member.forgetting import Forgetting, Span
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.service.generations import GenerationService
from kernelmesh.service.storage.directory import StateDirectory
from kernelmesh.service.storage.erasure import Erasure
from kernelmesh.service.storage.writer import Writer

_TRACE = (
    "a trace may remain, if the fleet's features changed after these samples came: a node whose "
    "archive was not whole then took a prior from the shared model, which fades as its samples come"
)


class ForgettingService:
    def __init__(
        self,
        member: Member,
        directory: StateDirectory,
        writer: Writer,
        generations: GenerationService,
    ) -> None:
        # Each is called once samples have been erased, to drop any copy of them.
        self.observers: list[Callable[[], None]] = []
        self._member, self._directory = member, directory
        self._writer, self._generations = writer, generations
        self._erasures = 0

    async def forget(
        self, since: float, until: float, drop_older: bool, dry_run: bool
    ) -> list[str]:
        """Returns what was done, in words, once the node holds nothing more of the samples."""
        node, writer, erasures = self._member, self._writer, self._erasures
        if not isinstance(node, Node):
            raise InputError("a fusion centre holds no samples; ask the node that has them")
        if not since < until:
            raise InputError("the end of the time to forget must be after its start")
        node.generations.forget(time.monotonic(), dry_run=True)
        await self._check_reach(drop_older)
        erasure = Erasure(writer.store, found := Forgetting(since, until))
        while await writer.read(erasure.look_further):
            pass
        if await self._check_reach(drop_older) and not found.picked.rows:
            raise InputError(f"{node.name} has no samples from that time{_holdings(found.seen)}")
        if dry_run:
            return self._report("would forget", found, await self._check_reach(drop_older))
        # A caller that gives up must not release the lock while the write goes on.
        was_whole = await asyncio.shield(self._erase(node, erasure, drop_older, erasures))
        await self._generations.is_current.wait()
        await writer.checkpoint()  # which raises if the disk has refused the refit's
        await writer.empty_log()
        spread = f"each other member drops them once it runs generation {node.generation}"
        return [*self._report("forgot", found, was_whole), spread]

    async def _check_reach(self, drop_older: bool) -> bool:
        """Returns whether the archive has all that the node has learned."""
        is_whole = await self._writer.read(self._writer.store.is_archive_whole)
        if not (is_whole or drop_older):
            raise InputError(
                f"{self._member.name} has learned samples that its archive no longer holds, so it "
                "cannot learn all but these again; --drop-older forgets those older samples too"
            )
        return is_whole

    async def _erase(self, node: Node, erasure: Erasure, drop_older: bool, erasures: int) -> bool:
        """The archive and the node's mark change in one commit, before any refit can begin."""
        async with self._writer.lock:
            if erasures != self._erasures:
                raise InputError("other samples were forgotten meanwhile; ask again")
            was_whole = await self._check_reach(drop_older)
            self._erasures += 1
            node.forget()
            try:
                await self._writer.save(erasure.apply)
            except StorageError as error:
                raise StorageError(f"the samples were not forgotten: {error}") from error
        for observe in self.observers:
            observe()
        return was_whole

    def _report(self, verb: str, found: Forgetting, was_whole: bool) -> list[str]:
        picked, name = found.picked, self._member.name
        report = [f"{verb} {picked.rows:,} of {name}'s {found.seen.rows:,} rows{_times(picked)}"]
        if not was_whole:
            report.append(f"{verb} the samples that are older than its archive")
        if self._member.generations.latest.recipe:
            report.append(_TRACE)
        for path in self._directory.set_aside():
            report.append(f"the files in {path} are left as they are; delete them if they have any")
        return report


def _holdings(seen: Span) -> str:
    return f"; it has {seen.rows:,} rows{_times(seen)}"


def _times(span: Span) -> str:
    with suppress(ValueError, OverflowError, OSError):  # there is none, or it is no date
        first, last = (datetime.fromtimestamp(each, UTC) for each in (span.first, span.last))
        return f", from {first:%Y-%m-%dT%H:%M:%S} to {last:%Y-%m-%dT%H:%M:%S}"
    return ""
