"""The fleet page, and the figures that it asks for. The page itself is in static/."""

import asyncio
import time
from pathlib import Path

from aiohttp import web

from kernelmesh.member.centre import Centre
from kernelmesh.member.node import Node
from kernelmesh.service.importance import Importance
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.security.tls import Action, Identity
from kernelmesh.service.web.history import History
from kernelmesh.service.web.members import member_rows
from kernelmesh.service.web.server import WebServer, reply

_STATIC = Path(__file__).with_name("static")
_PERIOD_S = 2.0
_TOTALS = ("samples", "scored", "loss", "network_loss", "wire_bytes", "payload_bits")
_READER = Identity("", "reader")


class FleetPage:
    def __init__(self, server: WebServer, service: Service, member: Node | Centre) -> None:
        self._server, self._service = server, service
        self._importance = Importance(member)
        self._exact_totals, self._public_totals = History(), History()
        server.route("GET", "/v1/fleet", Action.READ, self._fleet)
        server.serve_files(_STATIC)
        server.jobs += [self._record, self._importance.run]

    async def _record(self) -> None:
        while True:
            now = time.time()
            for history, caller in ((self._exact_totals, None), (self._public_totals, _READER)):
                status = self._service.status(brief=True, caller=caller)
                history.add(now, {"time": now} | {name: getattr(status, name) for name in _TOTALS})
            await asyncio.sleep(_PERIOD_S)

    async def _fleet(self, request: web.Request) -> web.Response:
        status, schema = await self._server.status_for(request), self._service.member.model.schema
        may_see_readings = self._server.allows(request, Action.LEARN)
        totals = self._exact_totals if may_see_readings else self._public_totals
        return reply(
            {
                "name": status.name,
                "address": str(self._service.address),
                "method": status.method,
                "generation": status.generation,
                "job": schema.job,
                "target": schema.target,
                "inputs": schema.names,
                "classes": schema.classes,
                "raw_sample_bytes": schema.raw_sample_bytes,
                "takes_samples": self._server.serves("/v1/samples"),
                "may_see_readings": may_see_readings,
                "problems": list(status.problems),
                "dropped": {each.cause: each.count for each in status.dropped if each.count},
                "members": member_rows(status),
                "importance": self._importance.ask(),
                "totals": totals.points(request.query.get("span", ""), time.time()),
            }
        )
