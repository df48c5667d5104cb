"""Drives a member from the event loop: frames in, frames out, and one timer."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from kernelmesh.errors import PeerError
from kernelmesh.member.member import Member
from kernelmesh.replication.link.handshake import LINK_TO_SELF
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.replica import RefusedError
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.transports.meter import WireMeter
from kernelmesh.v1.link_pb2 import Frame

log = logging.getLogger(__name__)

# How long a refusal may take to reach the peer.
_FAREWELL_S = 1.0
_UNDECODABLE = "a frame could not be decoded"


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

    def __init__(self, member: Member, meter: WireMeter, fail: Callable[[Exception], None]) -> None:
        """`fail` is told of a fault in the core, after which the member cannot be trusted."""
        self.member = member
        self.meter = meter
        self.failures: Counter[str] = Counter()  # links that ended badly, by cause
        self.complaints = Complaints(log)
        self._fail = fail
        self._is_closed = False
        self._signals: dict[Link, _Signals] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def pump(self) -> None:
        """Call after anything that may have given the member something to send."""
        member = self.member
        for link in list(member.replica.ready):
            signals = self._signals.get(link)
            if signals is None:
                del member.replica.ready[link]
                continue
            signals.has_frame.set()
            if link.closed and not signals.closed.done():
                signals.closed.set_result(None)
        if (deadline := member.replica.deadline) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = deadline
            delay_s = max(0.001, deadline - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._tick)

    def close(self) -> None:
        self._is_closed = True
        for link in list(self._signals):
            self.member.replica.disconnect(link, time.monotonic())
        self.pump()

    async def carry(
        self,
        stream: FrameStream,
        dialled: bool,
        certified_name: str | None,
        on_hello: Callable[[], None] = lambda: None,
    ) -> None:
        """Run a link until it ends. Raises PeerError if either end refused the other."""
        if self._is_closed:
            return
        member = self.member
        link = member.replica.connect(time.monotonic(), dialled, certified_name)
        signals = self._signals[link] = _Signals()
        self.pump()
        # Two writes at once would kill the stream, and a timeout on a read would cancel the call.
        reader = asyncio.create_task(self._read(stream, link, on_hello))
        writer = asyncio.create_task(self._write(stream, link, signals))
        try:
            await asyncio.wait([reader, writer, signals.closed], return_when="FIRST_COMPLETED")
            # Before any further wait: a caller that hangs up on its refusal cancels this task.
            self._report(
                link, reader.exception() if reader.done() and not reader.cancelled() else None
            )
            if link.reason:
                await asyncio.wait([writer], timeout=_FAREWELL_S)
                # Cancelling the call now could discard the refusal, so let the peer hang up.
                await asyncio.sleep(_FAREWELL_S / 10 if dialled else 0)
        finally:
            reader.cancel()
            writer.cancel()
            self.meter.read()
            member.replica.disconnect(link, time.monotonic())
            del self._signals[link]
            self.pump()
            outcomes = await asyncio.gather(reader, writer, return_exceptions=True)
        _raise_cause(link, outcomes)

    async def _read(self, stream: FrameStream, link: Link, on_hello: Callable[[], None]) -> None:
        while (frame := await _read_frame(stream)) is not grpc.aio.EOF:
            self.meter.note_traffic()
            try:
                if frame is None:
                    self.member.replica.disconnect(link, time.monotonic(), _UNDECODABLE)
                    raise PeerError(_UNDECODABLE)
                was_named = bool(link.name)
                self.member.replica.receive(link, frame, time.monotonic())
                if link.name and not was_named:
                    on_hello()
            finally:
                self.pump()

    async def _write(self, stream: FrameStream, link: Link, signals: _Signals) -> None:
        while not link.closed or link.refusal:
            await signals.has_frame.wait()
            signals.has_frame.clear()
            frame = self.member.replica.next_frame(link, time.monotonic())
            if link in self.member.replica.ready or self.member.replica.deadline < self._timer_at:
                self.pump()
            if frame is not None:
                await stream.write(frame)
                self.meter.note_traffic(frame)

    def _tick(self) -> None:
        self._timer, self._timer_at = None, math.inf
        try:
            self.member.replica.tick(time.monotonic())
        except Exception as error:
            self._fail(error)
        else:
            self.pump()

    def _report(self, link: Link, error: BaseException | None) -> None:
        if not isinstance(error, PeerError):
            if link.reason:
                self.failures["closed"] += 1
                message = f"Closed the link to {link.name or 'a peer'}: {link.reason}."
                self.complaints.warn(message, message)
        elif str(error) != LINK_TO_SELF:
            self.failures["refused_by_peer" if isinstance(error, RefusedError) else "rejected"] += 1
            if not link.dialled:  # a dialler has its own say, with the address
                self.complaints.warn(str(error), f"A link was refused: {error}.")


def _raise_cause(link: Link, outcomes: tuple[BaseException | None, ...]) -> None:
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    for error in errors:
        if isinstance(error, PeerError):
            raise error
    for error in errors:
        if isinstance(error, grpc.RpcError):
            if not link.name:
                raise error
        elif not isinstance(error, grpc.aio.BaseError | asyncio.InvalidStateError):
            log.error("A link failed unexpectedly; please report this.", exc_info=error)


async def _read_frame(stream: FrameStream) -> Any:
    """Return a frame, EOF, or None for bytes that are not a frame."""
    try:
        return await stream.read()
    except DecodeError:
        return None
