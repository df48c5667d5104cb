"""Samples and predictions as JSON over HTTP."""

import asyncio
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from kernelmesh.errors import InputError, OverloadError
from kernelmesh.explanations import Explanations, ranked
from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.member.node import Node
from kernelmesh.predictions import typed_classes
from kernelmesh.schema.encoding import Encoded
from kernelmesh.schema.payload import decode_text, parse_json
from kernelmesh.service.explaining import explain
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.security.tls import Action
from kernelmesh.service.transports.address import Address
from kernelmesh.service.web.page import FleetPage
from kernelmesh.service.web.server import WebServer, reply
from kernelmesh_node.intake import Answer, Intake
from kernelmesh_node.readings import Readings

_BODY_TIMEOUT_S = 60.0
# Bodies that are still arriving may take this much memory between them.
_MAX_ARRIVING_BYTES = 8 * MAX_MESSAGE_BYTES


def serve_http(
    address: Address, service: Service, intake: Intake, node: Node
) -> AbstractAsyncContextManager[None]:
    server = WebServer(address, service)
    HttpGateway(server, intake, node)
    FleetPage(server, service, node)
    service.forgetting.observers.append(Readings(server, intake).clear)
    return server.serving()


class HttpGateway:
    def __init__(self, server: WebServer, intake: Intake, member: Node) -> None:
        self._intake, self._member = intake, member
        self._arriving_bytes = 0
        server.route("POST", "/v1/samples", Action.LEARN, self._samples)
        server.route("POST", "/v1/predict", Action.READ, self._predict)
        server.route("POST", "/v1/explain", Action.READ, self._explain)
        server.route("GET", "/v1/explain", Action.READ, self._importance)

    async def _samples(self, request: web.Request) -> web.Response:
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
            "unverified": answer.unverified,
        }
        return reply(receipt | (rows[0] if is_single else {"rows": rows}), _status_of(answer))

    async def _predict(self, request: web.Request) -> web.Response:
        encoded, is_single = await self._read(request, labels=False)
        answer = self._intake.predict(encoded)
        rows = self._rows(answer)
        return reply(rows[0] if is_single else rows, _status_of(answer))

    async def _explain(self, request: web.Request) -> web.Response:
        (batch, kept, rejections, _), is_single = await self._read(request, labels=False)
        names, classes = self._intake.schema.names, typed_classes(self._intake.schema.classes)
        attribution = await explain(self._member, batch.inputs)
        explanations = Explanations(attribution, kept, rejections, names, classes)
        rows = [each.to_dict() for each in explanations]
        for row, _, reason in rejections:
            rows[row]["error"] = reason
        return reply(rows[0] if is_single else rows, 422 if rejections and not len(kept) else 200)

    async def _importance(self, _: web.Request) -> web.Response:
        return reply({"importance": ranked(self._intake.schema.names, await explain(self._member))})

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
            self._intake.check_size(len(records))
        except InputError as error:
            self._intake.count_unreadable(error)
            raise
        return self._intake.encoder.records(records, labels), isinstance(document, dict)

    async def _read_body(self, request: web.Request) -> bytes:
        _check_length(request.content_length or 0)
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise web.HTTPUnsupportedMediaType(text="send the body uncompressed")
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._arriving_bytes += len(chunk)
                    _check_length(len(body))
                    if self._arriving_bytes > _MAX_ARRIVING_BYTES and not request.content.is_eof():
                        raise OverloadError(
                            "the node is reading too many large requests; try again shortly"
                        )
        except TimeoutError:
            late = f"the body did not arrive within {_BODY_TIMEOUT_S:g} s"
            raise web.HTTPRequestTimeout(text=late) from None
        finally:
            self._arriving_bytes -= len(body)
        return bytes(body)

    def _rows(self, answer: Answer) -> list[dict[str, object]]:
        rows = [each.to_dict() for each in answer.predictions()]
        for row, _, reason in answer.rejections:
            rows[row]["error"] = reason
        return rows


def _check_length(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        advice = f"a body has at most {MAX_MESSAGE_BYTES >> 20} MiB; send fewer rows at a time"
        raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, size, text=advice)


def _status_of(answer: Answer) -> int:
    return 422 if answer.rejections and not len(answer.rows) else 200


def _read_producer(request: web.Request) -> tuple[str, int]:
    if unknown := request.query.keys() - {"producer", "sequence"}:
        raise InputError(f"the query takes producer and sequence, not {min(unknown)[:40]!r}")
    producer, sequence = request.query.get("producer", ""), request.query.get("sequence", "0")
    if not (sequence.isdecimal() and len(sequence) < 20 and producer.isprintable()):
        raise InputError("producer must be a printable name, and sequence a whole number from 1")
    return producer, int(sequence)
