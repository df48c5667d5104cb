"""The server behind `--http`: who may call it, and how it answers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from kernelmesh.errors import InputError, KernelmeshError, OverloadError, StorageError
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.security.tls import (
    Action,
    ForbiddenError,
    Identity,
    require_tls_off_loopback,
)
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.messages import status_to_dict
from kernelmesh.service.web.listener import Listener

log = logging.getLogger(__name__)

_IDLE_S, _SHUTDOWN_S = 75.0, 2.0
_BACKLOG = 1024
_STATUSES = {InputError: 400, ForbiddenError: 403, OverloadError: 503, StorageError: 507}


class WebServer:
    """Plain on loopback, where only this device can connect, and mutual TLS elsewhere."""

    def __init__(self, address: Address, service: Service) -> None:
        require_tls_off_loopback(address, service.config.credentials)
        credentials = None if address.is_loopback else service.config.credentials
        self._address = address
        self._service = service
        self._has_tls = credentials is not None
        self._listener = Listener(credentials.server_context() if credentials else None)
        self._app = web.Application(middlewares=[self._errors_as_json, self._listener.note_use])
        self._api: list[str] = []
        self.route("GET", "/v1/status", Action.READ, self._status)

    def route(self, method: str, path: str, action: Action, handler: Handler) -> None:
        """Serve `path` to callers that may do `action`."""

        async def guarded(request: web.Request) -> web.StreamResponse:
            self._admit(request, action)
            return await handler(request)

        self._app.router.add_route(method, path, guarded)
        self._api.append(f"{method} {path}")

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        log.addFilter(_is_our_fault)
        runner = web.AppRunner(
            self._app,
            access_log=None,
            logger=log,
            auto_decompress=False,
            keepalive_timeout=_IDLE_S,
            shutdown_timeout=_SHUTDOWN_S,
        )
        await runner.setup()
        assert runner.server
        with _listen(self._address) as listening:
            accepting = asyncio.create_task(self._listener.accept(listening, runner.server))
            try:
                yield
            finally:
                accepting.cancel()
                await asyncio.wait([accepting])
                await runner.cleanup()

    async def _status(self, request: web.Request) -> web.Response:
        caller = _caller(request) if self._has_tls else None
        return reply(status_to_dict(self._service.status(caller=caller)))

    def _admit(self, request: web.Request, action: Action) -> None:
        # A page cannot remove or forge these. "none" is an address that the user typed in.
        if "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none":
            raise ForbiddenError("requests from web pages are refused")
        if self._has_tls:
            self._service.authorise(_caller(request), action)
        elif not _names_loopback(request.headers.get("Host", "localhost")):
            # A page whose own name has been pointed at 127.0.0.1 sends no Origin with a GET.
            raise ForbiddenError("the Host header must be localhost or a loopback address")

    @web.middleware
    async def _errors_as_json(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except KernelmeshError as error:
            statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
            answer = reply({"error": str(error)}, next(statuses, 500))
            if isinstance(error, OverloadError):
                answer.headers["Retry-After"] = "1"
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            answer = reply({"error": f"this address serves {', '.join(self._api)}"}, error.status)
            if "Allow" in error.headers:
                answer.headers["Allow"] = error.headers["Allow"]
        except web.HTTPError as error:
            answer = reply({"error": error.text}, error.status)
        return answer


def reply(document: Any, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(document) + b"\n",
        status=status,
        content_type="application/json",
        headers={"X-Content-Type-Options": "nosniff"},
    )


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listening = socket.create_server(tuple(address), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(f"cannot serve HTTP on {address}: {error.strerror}") from error
    listening.setblocking(False)
    return listening


def _caller(request: web.Request) -> Identity:
    if not (certificate := request.get_extra_info("peercert")):
        raise ForbiddenError("the connection has closed")
    subject = dict(pair for part in certificate["subject"] for pair in part)
    uris = (name for kind, name in certificate.get("subjectAltName", ()) if kind == "URI")
    return Identity.of(subject.get("commonName", ""), uris)


def _names_loopback(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return Address(name.lower(), 0).is_loopback


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each caller that hangs up, or does not speak HTTP."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | ConnectionError | web.RequestPayloadError)
