"""Accepts HTTP connections, and keeps silent ones from using up the process's descriptors."""

import asyncio
import logging
import resource
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from kernelmesh.service.observe.logs import Complaints

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 512
# A caller has this long to speak before its place may go to another.
_GRACE_S = 1.0
_HANDSHAKE_S, _RETRY_S = 10.0, 0.05


@dataclass
class _Connection:
    protocol: web.RequestHandler
    opening: asyncio.Task[None]
    request: web.BaseRequest | None = None
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_open(self) -> bool:
        return not self.opening.done() or self.protocol.transport is not None

    @property
    def awaits_caller(self) -> bool:
        return self.request is None or not self.request.content.is_eof()

    def close(self) -> None:
        self.opening.cancel()
        if self.protocol.transport:
            self.protocol.transport.abort()


class Listener:
    """At its limit, it closes the connection that has kept it waiting longest."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._connections: dict[web.RequestHandler, _Connection] = {}
        # The other descriptors are for links, gRPC clients and the state.
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = min(_MAX_CONNECTIONS, descriptors // 4)
        self._complaints = Complaints(log)

    async def accept(self, listening: socket.socket, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._make_room()
            try:
                accepted, _ = await loop.sock_accept(listening)
            except OSError as error:
                self._complaints.warn("accept", f"Cannot accept HTTP callers: {error.strerror}.")
                await asyncio.sleep(_RETRY_S)
                continue
            protocol = server()
            opening = asyncio.create_task(self._open(accepted, protocol))
            self._connections[protocol] = _Connection(protocol, opening)

    @web.middleware
    async def note_use(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not (connection := self._connections.get(request.protocol)):
            raise web.HTTPRequestTimeout
        connection.request, connection.used_at = request, time.monotonic()
        try:
            return await handler(request)
        finally:
            connection.request, connection.used_at = None, time.monotonic()

    async def _open(self, accepted: socket.socket, protocol: web.RequestHandler) -> None:
        with suppress(OSError):  # the caller hung up, or its certificate was refused
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol,
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=_HANDSHAKE_S if self._tls else None,
            )

    async def _make_room(self) -> None:
        while len(self._connections) >= self._limit:
            self._connections = {
                protocol: each for protocol, each in self._connections.items() if each.is_open
            }
            if len(self._connections) < self._limit:
                return
            waiting = (each for each in self._connections.values() if each.awaits_caller)
            oldest = min(waiting, key=lambda each: each.used_at, default=None)
            if oldest and time.monotonic() - oldest.used_at > _GRACE_S:
                self._connections.pop(oldest.protocol).close()
                self._complaints.warn(
                    "limit",
                    f"HTTP is at its limit of {self._limit} connections; closing idle ones.",
                )
                await asyncio.sleep(0)  # in which the descriptor is released
            else:
                await asyncio.sleep(_RETRY_S)
