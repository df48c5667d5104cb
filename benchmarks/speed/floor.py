"""The least that a durable node could cost: gRPC echoes each message once the disk has it.

Run as a module, this is one such process. It decodes nothing, learns nothing and has no links.
"""

import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import grpc
import psutil
import uvloop

from kernelmesh.service.storage.database import Database
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import open_channel, open_server
from kernelmesh.service.transports.requests import RequestReader


async def measure(nodes: int, rounds: int, message: bytes) -> tuple[float, float]:
    """Feed the processes in lock step. Returns CPU seconds a message, and resident bytes each."""
    async with AsyncExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        calls, processes = [], []
        for index in range(nodes):
            child = await asyncio.create_subprocess_exec(
                sys.executable,
                "-m",
                __name__,
                f"{directory}/{index}",
                stdout=asyncio.subprocess.PIPE,
            )
            stack.push_async_callback(child.wait)
            stack.callback(child.kill)
            address = Address.parse((await child.stdout.readline()).decode())
            channel = await stack.enter_async_context(open_channel(address, None))
            calls.append(channel.stream_stream("/Floor/Echo")())
            processes.append(psutil.Process(child.pid))

        async def echo(call: grpc.aio.StreamStreamCall) -> None:
            await call.write(message)
            await call.read()

        async def cpu_s_after(rounds: int) -> float:
            for _ in range(rounds):
                await asyncio.gather(*map(echo, calls))
            return sum(sum(each.cpu_times()[:2]) for each in processes)

        before = await cpu_s_after(1)
        cpu_s = await cpu_s_after(rounds) - before
        return cpu_s / rounds / nodes, sum(each.memory_info().rss for each in processes) / nodes


async def _serve(state: Path) -> None:
    state.touch()
    database = Database(state)
    database.create()

    def commit(message: bytes) -> None:
        with database.transaction():
            database.run("INSERT INTO archive (value) VALUES (?)", message)

    async def echo(_: object, context: grpc.aio.ServicerContext) -> None:
        while (message := await context.read()) is not grpc.aio.EOF:
            await asyncio.to_thread(commit, message)
            await context.write(message)

    server, address = open_server(Address("127.0.0.1", 0), None, RequestReader())
    handlers = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Floor", handlers)])
    await server.start()
    print(address, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1])))
