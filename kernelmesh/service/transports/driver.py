"""Drives a member from the event loop: frames in, frames out, and one timer."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from kernelmesh.errors import PeerError, StorageError
from kernelmesh.member.member import Member
from kernelmesh.member.roster import Roster
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.handshake import Closure
from kernelmesh.replication.link.heartbeat import Heartbeat
from kernelmesh.replication.link.link import Link
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.transports.meter import WireMeter
from kernelmesh.v1.link_pb2 import REASON_BAD_FRAME, REASON_OWN_ADDRESS, Frame
from kernelmesh.v1.node_pb2 import ContributionStatus, Status

log = logging.getLogger(__name__)

# How long a refusal may take to reach the peer.
_FAREWELL_S = 1.0
# How long a status waits for a fusion centre's list of the fleet, and how long that list is kept.
_ROSTER_WAIT_S, _ROSTER_AGE_S, _METERED_ROSTER_AGE_S = 2.0, 1.0, 600.0


class FrameStream(Protocol):
    """Either end of a gRPC stream."""

    async def read(self) -> Any: ...

    async def write(self, frame: Frame, /) -> None: ...


@dataclass
class _Signals:
    has_frame: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Driver:
    FAILURES = ("rejected", "refused_by_peer", "closed")

    def __init__(
        self,
        member: Member,
        meter: WireMeter,
        save_budget: Callable[[], Coroutine[Any, Any, None]],
        fail: Callable[[Exception], None],
    ) -> None:
        """`fail` is told of a fault in the core, after which the member cannot be trusted."""
        self.replica = member.replica
        self.meter = meter
        self.failures: Counter[str] = Counter()  # links that ended badly, by cause
        self.complaints = Complaints(log)
        self.on_pump: list[Callable[[], None]] = []
        self._save_budget = save_budget
        self._saving: asyncio.Task[None] | None = None
        self._fail = fail
        self._is_closed = False
        self._signals: dict[Link, _Signals] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._roster = Roster(member, self._note_fleet)
        self._fleet: list[ContributionStatus] = []
        self._fleet_asked_at = -math.inf
        self._fleet_is_known = asyncio.Event()

    def pump(self) -> None:
        """Call after anything that may have given the member something to send."""
        replica = self.replica
        for wake in self.on_pump:
            wake()
        for link in list(replica.ready):
            signals = self._signals.get(link)
            if signals is None:
                del replica.ready[link]
                continue
            signals.has_frame.set()
            if link.closed and not signals.closed.done():
                signals.closed.set_result(None)
        if (deadline := replica.deadline) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = deadline
            delay_s = max(0.001, deadline - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._tick)

    def step(self, event: Callable[[float], None]) -> None:
        """Give the member an event, with the time."""
        try:
            event(time.monotonic())
        except Exception as error:
            self._fail(error)
        else:
            self.pump()

    def close(self) -> None:
        self._is_closed = True
        for link in list(self._signals):
            self.replica.disconnect(link, time.monotonic())
        self.pump()

    async def add_fleet(self, status: Status) -> None:
        """Under a fusion centre, list the whole fleet in a status, if the centre answers."""
        if CENTRE not in self.replica.last_heard(time.monotonic()):
            return
        now, is_metered = time.monotonic(), self.replica.budget.bytes_per_hour
        if now - self._fleet_asked_at > (_METERED_ROSTER_AGE_S if is_metered else _ROSTER_AGE_S):
            self._fleet_asked_at = now
            self._fleet_is_known.clear()
            self._roster.ask_centre(now)
            self.pump()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._fleet_asked_at + _ROSTER_WAIT_S - now):
                await self._fleet_is_known.wait()
            del status.contributions[:]
            status.contributions.extend(self._fleet)

    async def keep_budget(self) -> None:
        """Wait until what is about to be sent is on disk as spent, so that no crash forgets it."""
        if self.replica.budget.renew_advance():
            self._saving = asyncio.create_task(self._save_budget())
        if self._saving:
            with suppress(StorageError):  # it is among the problems, and links need no disk
                await asyncio.shield(self._saving)

    async def carry(
        self,
        stream: FrameStream,
        dialled: bool,
        certified_name: str | None,
        heartbeat: Heartbeat | None = None,
        on_hello: Callable[[], None] = lambda: None,
    ) -> Closure | None:
        """Run a link until it ends. If either end refused the other, return why."""
        if self._is_closed:
            return None
        link = self.replica.connect(time.monotonic(), dialled, certified_name, heartbeat)
        signals = self._signals[link] = _Signals()
        self.pump()
        # Two writes at once would kill the stream, and a timeout on a read would cancel the call.
        reader = asyncio.create_task(self._read(stream, link, on_hello))
        writer = asyncio.create_task(self._write(stream, link, signals))
        try:
            await asyncio.wait([reader, writer, signals.closed], return_when="FIRST_COMPLETED")
            # Before any further wait: a caller that hangs up on its refusal cancels this task.
            error = reader.exception() if reader.done() and not reader.cancelled() else None
            is_refused = isinstance(error, PeerError)
            self._report(link, is_refused)
            if link.closure.words and not link.closure.by_peer:
                await asyncio.wait([writer], timeout=_FAREWELL_S)
                # Cancelling the call now could discard the refusal, so let the peer hang up.
                await asyncio.sleep(_FAREWELL_S / 10 if dialled else 0)
        finally:
            reader.cancel()
            writer.cancel()
            self.meter.read()
            self.replica.disconnect(link, time.monotonic())
            del self._signals[link]
            self.pump()
            outcomes = await asyncio.gather(reader, writer, return_exceptions=True)
        if is_refused:
            return link.closure
        _raise_cause(link, outcomes)
        return None

    async def _read(self, stream: FrameStream, link: Link, on_hello: Callable[[], None]) -> None:
        while (frame := await _read_frame(stream)) is not grpc.aio.EOF:
            self.meter.note_traffic()
            try:
                if frame is None:
                    closure = Closure(REASON_BAD_FRAME, "a frame could not be decoded")
                    self.replica.disconnect(link, time.monotonic(), closure)
                    raise PeerError(closure.words)
                was_named = bool(link.name)
                self.replica.receive(link, frame, time.monotonic())
                if link.name and not was_named:
                    on_hello()
            finally:
                self.pump()

    async def _write(self, stream: FrameStream, link: Link, signals: _Signals) -> None:
        replica = self.replica
        while not link.is_finished:
            await signals.has_frame.wait()
            signals.has_frame.clear()
            frame = replica.next_frame(link, time.monotonic())
            if link in replica.ready or replica.deadline < self._timer_at:
                self.pump()
            if frame is not None:
                await self.keep_budget()
                await stream.write(frame)
                self.meter.note_traffic(frame)

    def _tick(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self.step(self.replica.tick)

    def _note_fleet(self, rows: list[ContributionStatus]) -> None:
        self._fleet = rows
        self._fleet_is_known.set()

    def _report(self, link: Link, is_refused: bool) -> None:
        reason, words, by_peer = link.closure
        if not is_refused:
            if words:
                self.failures["closed"] += 1
                message = f"Closed the link to {link.name or 'a peer'}: {words}."
                self.complaints.warn(message, message)
        elif reason != REASON_OWN_ADDRESS:
            self.failures["refused_by_peer" if by_peer else "rejected"] += 1
            if not link.dialled:  # a dialler has its own say, with the address
                self.complaints.warn(words, f"A link was refused: {words}.")


def _raise_cause(link: Link, outcomes: tuple[BaseException | None, ...]) -> None:
    expected = PeerError | grpc.aio.BaseError | asyncio.InvalidStateError
    for error in outcomes:
        if isinstance(error, grpc.RpcError):
            if not link.name:
                raise error
        elif isinstance(error, Exception) and not isinstance(error, expected):
            log.error("A link failed unexpectedly; please report this.", exc_info=error)


async def _read_frame(stream: FrameStream) -> Any:
    """Return a frame, EOF, or None for bytes that are not a frame."""
    try:
        return await stream.read()
    except DecodeError:
        return None
