"""The life of a service: recover, listen, link, and stop cleanly."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client.core import Metric

from kernelmesh.errors import InputError, StorageError
from kernelmesh.mesh.journal import recover
from kernelmesh.mesh.member import Member
from kernelmesh.runtime.address import Address
from kernelmesh.runtime.dialler import Dialler
from kernelmesh.runtime.driver import Driver
from kernelmesh.runtime.keeper import Keeper
from kernelmesh.runtime.logs import Complaints
from kernelmesh.runtime.meter import WireMeter
from kernelmesh.runtime.metrics import counter, gauge, serve_metrics, status_metrics
from kernelmesh.runtime.rpc import MemberRpc
from kernelmesh.runtime.status import describe
from kernelmesh.runtime.store import SqliteStore
from kernelmesh.runtime.tls import (
    Action,
    Credentials,
    ForbiddenError,
    Identity,
    require_tls_off_loopback,
)
from kernelmesh.runtime.transport import open_server
from kernelmesh.v1 import link_pb2_grpc, node_pb2, node_pb2_grpc

log = logging.getLogger(__name__)

_SERVICES = ("kernelmesh.v1.Node", "kernelmesh.v1.Mesh")
# Time for calls under way to finish. Links never finish, so they are closed first.
_GRACE_S = 2.0


@dataclass(frozen=True)
class Config:
    state: Path
    listen: Address
    metrics: Address | None = None
    credentials: Credentials | None = None
    dial: tuple[Address, ...] = ()
    stop_with_stdin: bool = False


class Service:
    """A fusion centre is just this. A node adds its intake of samples."""

    def __init__(self, member: Member, config: Config) -> None:
        _check(member, config)
        self.member = member
        self.config = config
        self._store = SqliteStore(config.state)
        self._server, self.address = open_server(config.listen, config.credentials)
        self.keeper = Keeper(member, self._store)
        self.driver = Driver(member, WireMeter(self.address.port))
        # Other parts of the service add their metrics and their problems here.
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        self.problem_sources: list[Callable[[], str]] = []
        self._diallers = [Dialler(self.driver, each, config.credentials) for each in config.dial]
        self._complaints = Complaints(log)
        self._stopping: asyncio.Future[None] = asyncio.Future()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(
        self, rpc: MemberRpc, start: Callable[[AsyncExitStack], Any] | None = None
    ) -> None:
        """Serve until a signal comes. `start` is awaited to open further ways in."""
        self._stop_on_signals()
        async with AsyncExitStack() as stack:
            stack.enter_context(closing(self._store))
            recover(self.member, self._store, time.monotonic())
            await self._save()
            stack.push_async_callback(self._stop_tasks_and_save)
            await self._start_server(rpc, stack)
            if self.config.metrics:
                stack.enter_context(serve_metrics(self.config.metrics, self._metrics))
            if start:
                await start(stack)
            self.spawn(self.keeper.run())
            for dialler in self._diallers:
                self.spawn(dialler.run())
            self.driver.pump()
            # What is alive now stays alive, so later collections need not scan it.
            gc.freeze()
            log.info("%s is listening on %s", self.member.name, self.address)
            await self._stopping
        log.info("%s has stopped", self.member.name)

    def spawn(self, job: Coroutine[Any, Any, None]) -> None:
        """Run a job until the service stops. If the job fails, the service does."""
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._stop_if_failed)

    def authorise(self, caller: Identity | None, action: Action) -> None:
        """Without TLS there is no caller, and only this device can connect."""
        if caller is None:
            return
        try:
            if caller.name in self.member.ledger.retired and caller.name != self.member.name:
                raise ForbiddenError(f"{caller.name} has been retired")
            caller.require(action)
        except ForbiddenError as error:
            self._complaints.warn(str(error), f"Refused a call: {error}.")
            raise

    def status(self, brief: bool = False) -> node_pb2.Status:
        status = describe(self.member, brief)
        status.wire_bytes = self.driver.meter.read()
        problems = [self.member.replica.origin.silenced, self.keeper.problem]
        problems += [dialler.problem for dialler in self._diallers]
        problems += [source() for source in self.problem_sources]
        status.problems.extend(filter(None, problems))
        return status

    async def retire(self, name: str, force: bool) -> None:
        member = self.member
        if not force and name not in {*member.ledger.entries, *member.links.by_name}:
            raise InputError(
                f"{member.name} knows of no {name[:80]!r}; check the name with `kernelmesh "
                "status`, or pass --force to retire it all the same"
            )
        member.retire(name, time.monotonic())
        self.driver.pump()
        await self.keeper.checkpoint()

    def _metrics(self) -> Iterator[Metric]:
        yield from status_metrics(self.status())
        failures = {cause: self.driver.failures[cause] for cause in Driver.FAILURES}
        yield counter("link_failures", "Links that ended badly.", failures, "cause")
        yield gauge("storage_writable", "0 while writes fail.", not self.keeper.problem)
        silenced = bool(self.member.replica.origin.silenced)
        yield gauge("silenced", "1 if retired, or found to be a clone.", silenced)
        if credentials := self.config.credentials:
            meaning = "When this member's certificate expires."
            yield gauge("certificate_expiry_timestamp_seconds", meaning, credentials.expires_at)
        for collect in self.collectors:
            yield from collect()

    async def _start_server(self, rpc: MemberRpc, stack: AsyncExitStack) -> None:
        server = self._server
        node_pb2_grpc.add_NodeServicer_to_server(rpc, server)
        link_pb2_grpc.add_MeshServicer_to_server(rpc, server)
        checker = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        for name in _SERVICES:
            await checker.set(name, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection(
            (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server
        )
        await server.start()
        stack.push_async_callback(self._stop_server, server)
        stack.push_async_callback(checker.enter_graceful_shutdown)

    async def _stop_server(self, server: grpc.aio.Server) -> None:
        stopped = asyncio.create_task(server.stop(_GRACE_S))
        await asyncio.sleep(0)
        self.driver.close()
        await stopped

    async def _stop_tasks_and_save(self) -> None:
        # With the lock held, no sample is between the journal and the learner.
        async with self.keeper.lock:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        # After a failure the learner may be half updated, and the journal is the better record.
        if self._stopping.done() and not self._stopping.exception():
            await self._save()

    async def _save(self) -> None:
        with suppress(StorageError):  # the keeper has logged it, and the journal still stands
            await self.keeper.checkpoint()

    def _stop_on_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        if self.config.stop_with_stdin:
            loop.add_reader(sys.stdin, self._stop)

    def _stop(self) -> None:
        if self.config.stop_with_stdin:
            asyncio.get_running_loop().remove_reader(sys.stdin)
        if not self._stopping.done():
            self._stopping.set_result(None)

    def _stop_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._stopping.done():
            self._stopping.set_exception(error)


def _check(member: Member, config: Config) -> None:
    for address in (config.listen, *config.dial):
        require_tls_off_loopback(address, config.credentials)
    if credentials := config.credentials:
        name, role = credentials.identity
        if (name, role) != (member.name, "node"):
            raise InputError(
                f"{credentials.directory} holds a {role} certificate for {name}; this service "
                f"needs the one from `kernelmesh enroll {member.name}`"
            )
        if credentials.expires_at < time.time():
            log.warning(
                "The certificate has expired, so peers will refuse it. Enroll with --renew."
            )
