"""Reads the request of a gRPC call for its handler."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

# gRPC leaves a message with its sender until the call asks for it. So calls that bring samples take
# turns to ask, and a crowd of them cannot fill the memory before the first is looked at.
_BRING_SAMPLES = ("Learn", "LearnStream", "Predict")
_READERS = 4
# A slow or silent sender loses its turn, and is read alongside the others.
_TURN_S = 1.0


class RequestReader(grpc.aio.ServerInterceptor):
    def __init__(self) -> None:
        self._turns = {name: asyncio.Semaphore(_READERS) for name in _BRING_SAMPLES}

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        turns = self._turns.get(handler_call_details.method.rpartition("/")[2])
        if handler is None or (handler.request_streaming and not turns):
            return handler
        end_turn = await _take_turn(turns) if turns else lambda: None

        def decode(data: bytes) -> Any:
            """A lone request that is undecodable becomes None, where gRPC would log a traceback."""
            end_turn()
            try:
                return handler.request_deserializer(data)
            except DecodeError:
                if handler.request_streaming:
                    raise
                return None

        return handler._replace(request_deserializer=decode)


async def _take_turn(turns: asyncio.Semaphore) -> Callable[[], None]:
    """Returns a function that ends the turn, and may be called again."""

    is_over = False

    def end() -> None:
        nonlocal is_over
        if not is_over:
            is_over = True
            timer.cancel()
            turns.release()

    await turns.acquire()
    timer = asyncio.get_running_loop().call_later(_TURN_S, end)
    return end
