"""Decodes the request of a gRPC call for its handler."""

from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError


class LenientDecoder(grpc.aio.ServerInterceptor):
    """Passes an undecodable request on as None, where gRPC would log a traceback."""

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or handler.request_streaming:
            return handler

        def decode(data: bytes) -> Any:
            with suppress(DecodeError):
                return handler.request_deserializer(data)
            return None

        return handler._replace(request_deserializer=decode)
