"""A service's gRPC server, with the standard health and reflection calls."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from kernelmesh.service.security.tls import Action
from kernelmesh.service.transports.rpc import Context, MemberRpc, guarded
from kernelmesh.v1 import link_pb2_grpc, node_pb2_grpc

_SERVICES = ("kernelmesh.v1.Node", "kernelmesh.v1.Mesh")
# Time for calls under way to finish.
_GRACE_S = 2.0


class _StandardRpc(MemberRpc):
    """gRPC's own servicers, behind the same checks as ours."""

    def __init__(self, rpc: MemberRpc) -> None:
        super().__init__(rpc.service)
        self.health: Any = health.aio.HealthServicer()
        names = (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
        self._reflection: Any = reflection.aio.ReflectionServicer(names)

    @guarded(Action.READ)
    async def Check(self, request: Any, context: Context) -> Any:
        return await self.health.Check(request, context)

    async def List(self, _: object, context: Context) -> None:
        # Newer health stubs require this method, which gRPC's own servicer does not serve.
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Check")

    @guarded(Action.READ)
    async def Watch(self, request: Any, context: Context) -> None:
        await self.health.Watch(request, context)

    @guarded(Action.READ)
    async def ServerReflectionInfo(self, requests: Any, context: Context) -> None:
        async for reply in self._reflection.ServerReflectionInfo(requests, context):
            self.service.authorise(self.caller(context), Action.READ)
            await context.write(reply)


@asynccontextmanager
async def serving(rpc: MemberRpc) -> AsyncIterator[None]:
    server = rpc.service.server
    standard: Any = _StandardRpc(rpc)
    node_pb2_grpc.add_NodeServicer_to_server(rpc, server)
    link_pb2_grpc.add_MeshServicer_to_server(rpc, server)
    health_pb2_grpc.add_HealthServicer_to_server(standard, server)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(standard, server)  # type: ignore[no-untyped-call]
    for name in _SERVICES:
        await standard.health.set(name, health_pb2.HealthCheckResponse.SERVING)
    await server.start()
    try:
        yield
    finally:
        await standard.health.enter_graceful_shutdown()
        stopped = asyncio.create_task(server.stop(_GRACE_S))
        # Links never finish by themselves. They are closed once no new one can be accepted.
        await asyncio.sleep(0)
        rpc.service.driver.close()
        await stopped
