"""Samples, predictions and status as JSON over HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from kernelmesh.errors import InputError, KernelmeshError, OverloadError, StorageError
from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.predictions import Predictions, typed_classes
from kernelmesh.schema.encoding import Encoded
from kernelmesh.schema.payload import decode_text, parse_json
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.observe.status import status_to_dict
from kernelmesh.service.security.tls import (
    Action,
    ForbiddenError,
    Identity,
    require_tls_off_loopback,
)
from kernelmesh.service.transports.address import Address
from kernelmesh_node.intake import Answer, Intake, check_size

log = logging.getLogger(__name__)

_BODY_TIMEOUT_S = 60.0
_GRACE_S = 2.0
# Bodies that are still arriving may take this much memory between them.
_MAX_ARRIVING_BYTES = 8 * MAX_MESSAGE_BYTES
_STATUSES = {InputError: 400, ForbiddenError: 403, OverloadError: 503, StorageError: 507}
_ROUTES = "the node serves POST /v1/samples, POST /v1/predict and GET /v1/status"
_EXPLANATIONS = {
    404: _ROUTES,
    405: _ROUTES,
    408: f"the body did not arrive within {_BODY_TIMEOUT_S:g} s",
    413: f"a body has at most {MAX_MESSAGE_BYTES >> 20} MiB; send fewer rows at a time",
    415: "send the body uncompressed",
}


class HttpGateway:
    """Plain on loopback, where only this device can connect, and mutual TLS elsewhere."""

    def __init__(self, address: Address, service: Service, intake: Intake) -> None:
        require_tls_off_loopback(address, service.config.credentials)
        self._address = address
        self._credentials = None if address.is_loopback else service.config.credentials
        self._service = service
        self._intake = intake
        self._classes = typed_classes(intake.schema.classes)
        self._arriving_bytes = 0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application(middlewares=[_errors_as_json], client_max_size=MAX_MESSAGE_BYTES + 1)
        app.router.add_post("/v1/samples", self._samples)
        app.router.add_post("/v1/predict", self._predict)
        app.router.add_get("/v1/status", self._status)
        log.addFilter(_is_our_fault)
        runner = web.AppRunner(
            app, access_log=None, logger=log, auto_decompress=False, shutdown_timeout=_GRACE_S
        )
        await runner.setup()
        context = self._credentials.server_context() if self._credentials else None
        try:
            await web.TCPSite(runner, *self._address, ssl_context=context).start()
        except OSError as error:
            raise InputError(f"cannot serve HTTP on {self._address}: {error.strerror}") from error
        try:
            yield
        finally:
            await runner.cleanup()

    async def _samples(self, request: web.Request) -> web.Response:
        self._admit(request, Action.LEARN)
        producer, sequence = _read_producer(request)
        encoded, is_single = await self._read(request, labels=True)
        answer = await self._intake.learn(encoded, producer, sequence)
        rows = self._rows(answer)
        receipt = {
            "accepted": len(answer.rows),
            "learned": answer.learned,
            "rejected": len(answer.rejections),
            "unknown_categories": encoded.unknown_categories,
            "duplicate": answer.duplicate,
        }
        return _reply(receipt | (rows[0] if is_single else {"rows": rows}), _status_of(answer))

    async def _predict(self, request: web.Request) -> web.Response:
        self._admit(request, Action.READ)
        encoded, is_single = await self._read(request, labels=False)
        answer = self._intake.predict(encoded)
        rows = self._rows(answer)
        return _reply(rows[0] if is_single else rows, _status_of(answer))

    async def _status(self, request: web.Request) -> web.Response:
        self._admit(request, Action.READ)
        return _reply(status_to_dict(self._service.status()))

    def _admit(self, request: web.Request, action: Action) -> None:
        # A page cannot remove or forge these. "none" is an address that the user typed in.
        if "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none":
            raise ForbiddenError("requests from web pages are refused")
        if self._credentials:
            self._service.authorise(_caller(request), action)
        elif not _names_loopback(request.headers.get("Host", "localhost")):
            # A page whose own name has been pointed at 127.0.0.1 sends no Origin with a GET.
            raise ForbiddenError("the Host header must be localhost or a loopback address")

    async def _read(self, request: web.Request, labels: bool) -> tuple[Encoded, bool]:
        """Return the samples, and whether the body was one object."""
        body = await self._read_body(request)
        try:
            document = parse_json(decode_text(body)) if body else None
            if not isinstance(document, dict | list):
                raise InputError(
                    "the body must be a JSON object of named values, or an array of them"
                )
            records = document if isinstance(document, list) else [document]
            check_size(len(records))
        except InputError as error:
            self._intake.count_unreadable(error)
            raise
        return self._intake.encoder.records(records, labels), isinstance(document, dict)

    async def _read_body(self, request: web.Request) -> bytes:
        size = MAX_MESSAGE_BYTES if request.content_length is None else request.content_length
        if size > MAX_MESSAGE_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, size)
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise web.HTTPUnsupportedMediaType
        if request.content.is_eof():
            return await request.read()
        if self._arriving_bytes + size > _MAX_ARRIVING_BYTES:
            raise OverloadError("the node is reading too many large requests; try again shortly")
        self._arriving_bytes += size
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                return await request.read()
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        finally:
            self._arriving_bytes -= size

    def _rows(self, answer: Answer) -> list[dict[str, object]]:
        predictions = Predictions(answer.estimate, answer.rows, answer.rejections, self._classes)
        rows = [each.to_dict() for each in predictions]
        for row, _, reason in answer.rejections:
            rows[row]["error"] = reason
        return rows


@web.middleware
async def _errors_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except KernelmeshError as error:
        statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        reply = _reply({"error": str(error)}, next(statuses, 500))
        if isinstance(error, OverloadError):
            reply.headers["Retry-After"] = "1"
    except web.HTTPError as error:
        reply = _reply({"error": _EXPLANATIONS.get(error.status, error.reason)}, error.status)
        if "Allow" in error.headers:
            reply.headers["Allow"] = error.headers["Allow"]
    return reply


def _reply(document: Any, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(document) + b"\n",
        status=status,
        content_type="application/json",
        headers={"X-Content-Type-Options": "nosniff"},
    )


def _status_of(answer: Answer) -> int:
    return 422 if answer.rejections and not len(answer.rows) else 200


def _read_producer(request: web.Request) -> tuple[str, int]:
    if unknown := request.query.keys() - {"producer", "sequence"}:
        raise InputError(f"the query takes producer and sequence, not {min(unknown)[:40]!r}")
    producer, sequence = request.query.get("producer", ""), request.query.get("sequence", "0")
    if not (sequence.isdecimal() and len(sequence) < 20 and producer.isprintable()):
        raise InputError("producer must be a printable name, and sequence a whole number from 1")
    return producer, int(sequence)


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
