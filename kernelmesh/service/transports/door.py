"""Where every gRPC call comes in, before its handler has its request."""

import asyncio
import os
import time
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

# It takes gRPC this many turns of the event loop to bring a call to the door.
_TURNS_TO_ARRIVE = 7
# Its request is read by another thread, and may also be slow in coming.
_PATIENCE_S = 0.001
# A yield this long went to a busy program, which would take a whole time slice at every yield.
# There is then no more yielding for many times as long.
_COSTLY_YIELD_S = 0.001
_REST_PER_COST = 10


class Door(grpc.aio.ServerInterceptor):
    def __init__(self) -> None:
        self._is_clear = asyncio.Event()
        self._is_clear.set()
        self._may_yield_at = 0.0

    async def give_way(self) -> None:
        """Let calls that have come be answered. Long work awaits this between its steps."""
        for _ in range(_TURNS_TO_ARRIVE):
            self._yield_core()
            await asyncio.sleep(0)
        if not self._is_clear.is_set():
            timer = asyncio.get_running_loop().call_later(_PATIENCE_S, self._is_clear.set)
            await self._is_clear.wait()
            timer.cancel()
            self._yield_core()

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        """Pass an undecodable request to its handler as None, where gRPC would log a traceback."""
        handler = await continuation(handler_call_details)
        if handler is None or handler.request_streaming:
            return handler

        def decode(data: bytes) -> Any:
            self._is_clear.set()
            with suppress(DecodeError):
                return handler.request_deserializer(data)
            return None

        self._is_clear.clear()
        return handler._replace(request_deserializer=decode)

    def _yield_core(self) -> None:
        """gRPC's own threads may be waiting for this very core."""
        if (start := time.monotonic()) >= self._may_yield_at:
            os.sched_yield()
            if (cost_s := time.monotonic() - start) > _COSTLY_YIELD_S:
                self._may_yield_at = start + _REST_PER_COST * cost_s
