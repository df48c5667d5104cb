"""The server behind `--http`: who may call it, and how it answers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from kernelmesh.errors import InputError, KernelmeshError, OverloadError, StorageError
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.security.tls import (
    ROLES,
    Action,
    ForbiddenError,
    Identity,
    require_tls_off_loopback,
)
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.messages import status_to_dict
from kernelmesh.service.web.listener import Listener
from kernelmesh.v1.node_pb2 import Status

log = logging.getLogger(__name__)

_IDLE_S, _SHUTDOWN_S = 75.0, 2.0
_BACKLOG = 1024
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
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
        self._app.on_response_prepare.append(_add_headers)
        self._api: dict[str, str] = {}  # each path's method
        self.jobs: list[Callable[[], Coroutine[Any, Any, None]]] = []  # run while serving
        self.route("GET", "/v1/status", Action.READ, self._status)

    def route(self, method: str, path: str, action: Action, handler: Handler) -> None:
        """Serve `path` to callers that may do `action`."""

        async def guarded(request: web.Request) -> web.StreamResponse:
            _refuse_other_sites(request)
            self._admit(request, action)
            return await handler(request)

        self._app.router.add_route(method, path, guarded)
        self._api[path] = method

    def serve_files(self, directory: Path) -> None:
        """They hold no data, so a link on another site may lead to them."""
        files = {"/": directory / "index.html"} | {
            f"/static/{each.relative_to(directory)}": each
            for each in directory.rglob("*")
            if each.suffix in _CONTENT_TYPES
        }

        async def send(request: web.Request) -> web.StreamResponse:
            self._admit(request, Action.READ)
            file = files[request.path]
            return web.Response(
                body=file.read_bytes(), content_type=_CONTENT_TYPES[file.suffix], charset="utf-8"
            )

        for path in files:
            self._app.router.add_get(path, send)

    def serves(self, path: str) -> bool:
        return path in self._api

    async def status_for(self, request: web.Request) -> Status:
        status = self._service.status(caller=self._caller(request))
        await self._service.driver.add_fleet(status)
        return status

    def _caller(self, request: web.Request) -> Identity | None:
        """None on loopback, where every caller may do everything."""
        return _identity(request) if self._has_tls else None

    def allows(self, request: web.Request, action: Action) -> bool:
        caller = self._caller(request)
        return caller is None or action in ROLES.get(caller.role, ())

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
            for job in self.jobs:
                self._service.spawn(job())
            try:
                yield
            finally:
                accepting.cancel()
                await asyncio.wait([accepting])
                await runner.cleanup()

    async def _status(self, request: web.Request) -> web.Response:
        return reply(status_to_dict(await self.status_for(request)))

    def _admit(self, request: web.Request, action: Action) -> None:
        self._service.authorise(self._caller(request), action)
        if not self._has_tls and not _names_loopback(request.headers.get("Host", "localhost")):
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
            routes = ", ".join(f"{method} {path}" for path, method in self._api.items())
            answer = reply({"error": f"this address serves the fleet page, {routes}"}, error.status)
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
    )


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _refuse_other_sites(request: web.Request) -> None:
    """A page cannot remove or forge these headers. "none" is an address that was typed in."""
    site = request.headers.get("Sec-Fetch-Site", "none")
    is_own_page = site == "same-origin" and request.method == "GET"
    if "Origin" in request.headers or not (site == "none" or is_own_page):
        raise ForbiddenError("requests from web pages are refused")


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listening = socket.create_server(tuple(address), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(f"cannot serve HTTP on {address}: {error.strerror}") from error
    listening.setblocking(False)
    return listening


def _identity(request: web.Request) -> Identity:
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
