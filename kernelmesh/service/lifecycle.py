"""The life of a service: recover, listen, link, and stop cleanly."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelmesh.errors import InputError, StorageError
from kernelmesh.member.member import Member
from kernelmesh.service.forgetting import ForgettingService
from kernelmesh.service.generations import GenerationService
from kernelmesh.service.heap import trim_heap
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.observe.metrics import Metric, counter, gauge, status_metrics
from kernelmesh.service.observe.status import describe
from kernelmesh.service.schemas import Schemas
from kernelmesh.service.security.tls import (
    ROLES,
    Action,
    Credentials,
    ForbiddenError,
    Identity,
)
from kernelmesh.service.storage.directory import StateDirectory
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.writer import Writer
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import open_server
from kernelmesh.service.transports.dialler import Dialler
from kernelmesh.service.transports.driver import Driver
from kernelmesh.service.transports.meter import (
    MESSAGE_OVERHEAD_BYTES,
    TLS_MESSAGE_OVERHEAD_BYTES,
    WireMeter,
)
from kernelmesh.service.transports.requests import RequestReader
from kernelmesh.v1 import node_pb2

if TYPE_CHECKING:
    from kernelmesh.service.transports.discovery import Discovery

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# How long a stop waits for the learner to catch up with the journal.
_CATCH_UP_S = 1.0
_CHORE_PERIOD_S = 0.5


@dataclass(frozen=True)
class Config:
    state: Path
    listen: Address
    metrics: Address | None = None
    credentials: Credentials | None = None
    dial: tuple[Address, ...] = ()
    stop_with_stdin: bool = False
    retention: Retention = Retention()  # noqa: RUF009 (it is immutable)
    discover: bool = False

    def discovery(self, listen: Address) -> "Discovery | None":
        if not (self.discover and self.credentials):
            return None
        from kernelmesh.service.transports.discovery import Discovery  # its library is large

        return Discovery(self.credentials, listen)


class Service:
    """A fusion centre is just this. A node adds its intake of samples."""

    def __init__(self, member: Member, config: Config) -> None:
        _check(member, config)
        self.member = member
        self.config = config
        self.schemas = Schemas(member)
        self.directory = StateDirectory(config.state, member, config.retention)
        self.server, self.address = open_server(config.listen, config.credentials, RequestReader())
        self.writer = Writer(member, self.directory.store)
        self.driver = Driver(
            member, WireMeter(self.address.port), self.writer.save_budget, self._fail
        )
        self.generations = GenerationService(member, self.writer, self.driver.pump)
        self.forgetting = ForgettingService(member, self.directory, self.writer, self.generations)
        # Other parts of the service add their metrics, problems and drops here.
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        self.problem_sources: list[Callable[[], str]] = []
        self.drop_sources: list[Callable[[], Mapping[str, int]]] = []
        self._diallers = dict[Address, Dialler]()
        self._complaints = Complaints(log)
        self._stopping: asyncio.Future[None] = asyncio.Future()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, *ways_in: AbstractAsyncContextManager[None]) -> None:
        """Open each way in once the state is recovered, and serve until a signal comes."""
        async with AsyncExitStack() as stack:
            stack.enter_context(closing(self.directory))
            stack.enter_context(closing(self.writer))
            self.directory.recover()
            self.schemas.remember(self.directory.store.archive.schemas())
            with suppress(OSError):  # a disk that cannot be written is reported next
                self.directory.make_key()
            self._stop_on_signals()
            await self._save()
            if self.config.metrics:
                from kernelmesh.service.observe.exporter import serve_metrics  # 4 MB

                await stack.enter_async_context(serve_metrics(self.config.metrics, self._metrics))
            stack.push_async_callback(self._stop_tasks_and_save)
            for way_in in ways_in:
                await stack.enter_async_context(way_in)
            self.spawn(self._do_chores())
            self.spawn(self.generations.run())
            for address in self.config.dial:
                self._dial(address)
            if discovery := self.config.discovery(self.address):
                self.spawn(discovery.run(announce=True))
                self.spawn(self._dial_those_found(discovery))
            self.driver.pump()
            # What is alive now stays alive, so later collections need not scan it.
            gc.freeze()
            trim_heap()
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
            is_retired = caller.name in self.member.ledger.retired
            # A retired node may still look at itself. The link protocol turns it away on its own,
            # in a form that makes it stop dialling.
            if is_retired and caller.name != self.member.name and action != Action.LINK:
                raise ForbiddenError(f"{caller.name} has been retired")
            caller.require(action)
        except ForbiddenError as error:
            self._complaints.warn(str(error), f"Refused a call: {error}.")
            raise

    def status(self, brief: bool = False, caller: Identity | None = None) -> node_pb2.Status:
        """Exact sums give labels away, so they are only for callers that may send samples."""
        return self._describe(brief, exact=caller is None or Action.LEARN in ROLES[caller.role])

    def _describe(self, brief: bool, exact: bool) -> node_pb2.Status:
        status = describe(self.member, brief, exact)
        status.state_bytes = self.directory.store.database.size
        for source in self.drop_sources:
            for cause, count in source().items():
                status.dropped.add(cause=cause, count=count)
        status.wire_bytes = self.driver.meter.read()
        problems = [*self.member.problems, self.writer.problem]
        problems += [dialler.problem for dialler in self._diallers.values()]
        problems += [source() for source in self.problem_sources]
        status.problems.extend(filter(None, problems))
        return status

    async def retire(self, name: str, force: bool) -> None:
        member = self.member
        if not force and name not in {*member.ledger.names, *member.replica.neighbours}:
            raise InputError(
                f"{member.name} knows of no {name[:80]!r}; check the name with `kernelmesh "
                "status`, or pass --force to retire it all the same"
            )
        member.replica.retire(name, time.monotonic())
        self.driver.pump()
        try:
            await self.writer.checkpoint()
        except StorageError as error:
            raise StorageError(f"{name} is retired, but that is not saved yet: {error}") from error

    def _dial(self, address: Address) -> None:
        if address not in self._diallers:
            self._diallers[address] = Dialler(self.driver, address, self.config.credentials)
            self.spawn(self._diallers[address].run())

    async def _dial_those_found(self, discovery: "Discovery") -> None:
        while True:
            wanted = {*self.config.dial, *discovery.peers_to_dial()}
            for address, dialler in list(self._diallers.items()):
                # A link that works is kept: mDNS also loses sight of a peer when packets are lost.
                if address not in wanted and dialler.problem:
                    self._diallers.pop(address).give_up()
            for address in wanted:
                self._dial(address)
            await asyncio.sleep(_CHORE_PERIOD_S)

    async def _do_chores(self) -> None:
        """Chores that would slow every sample if they were done on its path."""
        while True:
            for problem in self.member.problems:
                self._complaints.warn(problem, f"Problem: {problem}.")
            cpu_s = time.process_time()
            await asyncio.sleep(_CHORE_PERIOD_S)
            # A busy service would only take the memory again.
            if time.process_time() - cpu_s < _CHORE_PERIOD_S / 4:
                trim_heap()
            await self.writer.checkpoint_if_due()

    def _metrics(self) -> Iterator[Metric]:
        yield from status_metrics(self._describe(brief=False, exact=False))
        failures = {cause: self.driver.failures[cause] for cause in Driver.FAILURES}
        yield counter("link_failures", "Links that ended badly.", failures, "cause")
        overheads = [each.medium.message_overhead_bytes for each in self.member.replica.endpoints]
        by_grpc = TLS_MESSAGE_OVERHEAD_BYTES if self.config.credentials else MESSAGE_OVERHEAD_BYTES
        meaning = "What these links would add to a raw sample."
        yield gauge("message_overhead_bytes", meaning, min(overheads, default=by_grpc))
        yield gauge("storage_writable", "0 while writes fail.", not self.writer.problem)
        silenced = bool(self.member.replica.origin.silenced)
        yield gauge("silenced", "1 if retired, or found to be a clone.", silenced)
        if credentials := self.config.credentials:
            meaning = "When this member's certificate expires."
            yield gauge("certificate_expiry_timestamp_seconds", meaning, credentials.expires_at)
        for collect in self.collectors:
            yield from collect()

    async def _stop_tasks_and_save(self) -> None:
        # With the lock held, no sample is between the journal and the learner.
        is_caught_up = False
        with suppress(TimeoutError):
            is_caught_up = await asyncio.wait_for(self.writer.lock.acquire(), _CATCH_UP_S)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # Otherwise, and after a failure, the journal is the better record.
        if is_caught_up and self._stopping.done() and not self._stopping.exception():
            self.writer.lock.release()
            await self._save()

    async def _save(self) -> None:
        with suppress(StorageError):  # the writer has logged it, and the journal still stands
            await self.writer.checkpoint()

    def _stop_on_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, self._stop)
        if self.config.stop_with_stdin:
            loop.add_reader(sys.stdin, self._stop)

    def _stop(self) -> None:
        if self.config.stop_with_stdin:
            asyncio.get_running_loop().remove_reader(sys.stdin)
        if not self._stopping.done():
            self._stopping.set_result(None)

    def _stop_if_failed(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._stopping.done():
            self._stopping.set_exception(error)


def _check(member: Member, config: Config) -> None:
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
