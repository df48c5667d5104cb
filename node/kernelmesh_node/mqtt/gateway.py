"""Predicts and learns what comes over MQTT, and publishes the predictions."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from kernelmesh.backoff import Backoff
from kernelmesh.errors import InputError, StorageError
from kernelmesh.member.node import Node
from kernelmesh.schema.encoding import Rejection
from kernelmesh.schema.values import show_all
from kernelmesh.service.importance import shares_of
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.observe.metrics import Metric, counter, gauge
from kernelmesh_node.intake import Answer, Intake
from kernelmesh_node.mqtt.assemble import Assembler, Assembly
from kernelmesh_node.mqtt.config import load_config
from kernelmesh_node.mqtt.coverage import coverage_of
from kernelmesh_node.mqtt.publisher import Publisher
from kernelmesh_node.mqtt.rows import Packed, pack
from kernelmesh_node.mqtt.session import KEEPALIVE_S, BrokerError, Session
from kernelmesh_node.mqtt.silence import Silence

log = logging.getLogger(__name__)

# Messages that came while the last group was being written share one write, up to these sizes.
_GROUP_MESSAGES, _GROUP_CELLS = 1000, 100_000
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 5.0
_FIRST_IMPORTANCE_S, _LONGEST_IMPORTANCE_S = 2.0, 3600.0
_DRAIN_S = 10.0
# After a crash, a backlog is taken to be older than it is by up to this much.
_SAVE_PERIOD_S = 120.0
_UP_TO_DATE_KEY = "up_to_date_at"


class MqttGateway:
    def __init__(self, path: Path, service: Service, intake: Intake, node: Node) -> None:
        config = load_config(path, intake.schema, node.name, node.founding.digest.hex())
        self._login, self._subscriptions = config.login, config.subscriptions
        self._path = path
        if config.login.password and not (config.login.tls or config.login.address.is_loopback):
            log.warning("The MQTT password travels unencrypted; set `tls = true` in %s.", path)
        self._service, self._intake, self._node = service, intake, node
        self._has_home_assistant = config.home_assistant is not None
        self._version = intake.version  # that the assembler has
        self._config_problem = ""
        self._was_revised = asyncio.Event()
        self._publisher = Publisher(config, node.name, intake.schema)
        self._silence = Silence(config.subscriptions)
        self._session: Session | None = None
        self._outage = f"the MQTT broker at {self._login.address} has not answered yet"
        self._unsaved: dict[str, bytes] = {}
        self._saved_at = -math.inf
        self._working = asyncio.Lock()
        self._listening: asyncio.Task[None] | None = None
        self._messages = self._unreadable = self._repeats = self._dropped = 0
        self._complaints = Complaints(log)
        # A counter that starts at zero shows its first rise to Prometheus.
        for cause in ("mqtt_unreadable", "mqtt_undated_backlog", "mqtt_disk_failure"):
            self._drop(cause, 0)
        service.collectors.append(self._metrics)
        service.problem_sources += [self._problem, lambda: self._config_problem]

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        saved = self._intake.saved_gateway_state()
        self._version = self._intake.version
        # A name that the schema lacks may be in a generation that has yet to reach this node.
        if not self._check_coverage() and len(self._service.schemas.all()) == 1:
            raise InputError(self._config_problem)
        self._assembler = Assembler(self._version.encoder, self._subscriptions, saved)
        self._service.generations.observers.append(self._follow_revision)
        self._up_to_date_at: float = msgspec.json.decode(saved.get(_UP_TO_DATE_KEY, b"0"))
        self._service.spawn(self._stay_connected())
        if self._has_home_assistant:
            self._service.spawn(self._report_importance())
        try:
            yield
        finally:
            await self._stop()

    def _follow_revision(self) -> None:
        if self._version is not self._intake.version:
            self._version = self._intake.version
            self._assembler.use(self._version.encoder)
            self._check_coverage()
            self._was_revised.set()

    def _check_coverage(self) -> bool:
        """Returns whether the topics can make a sample."""
        schema, earlier = self._version.schema, self._service.schemas.all()
        unmapped, makes_samples, problem = coverage_of(self._subscriptions, schema, earlier)
        self._config_problem = problem and f"{self._path}: {problem}"
        if makes_samples and problem:
            log.warning("%s.", self._config_problem)
        if makes_samples and unmapped:
            log.warning("No topic in %s supplies %s.", self._path, show_all(unmapped))
        return makes_samples

    async def _stay_connected(self) -> None:
        self._listening = asyncio.current_task()
        backoff, is_flapping = Backoff(_FIRST_WAIT_S, _LONGEST_WAIT_S), False
        topics = [each.filter for each in self._subscriptions]
        while True:
            session = self._session = Session(self._login, topics, self._up_to_date_at)
            started_at = time.monotonic()
            try:
                await self._listen(session, quietly=is_flapping)
            except BrokerError as error:
                self._outage = f"no link to the MQTT broker at {self._login.address}: {error}"
                self._complaints.warn(
                    str(error), f"There is {self._outage}. The node keeps trying."
                )
            self._up_to_date_at = session.up_to_date_at
            has_lasted = time.monotonic() - started_at > KEEPALIVE_S
            is_flapping = session.was_accepted and not has_lasted
            if has_lasted:
                backoff.reset()
            await asyncio.sleep(backoff.next_wait_s())

    async def _listen(self, session: Session, quietly: bool) -> None:
        await session.open()
        self._publisher.greet(session)
        self._silence.start(time.monotonic())
        async with self._working:
            gap = self._assembler.note_gap(self._up_to_date_at, session.was_kept)
            await self._commit(session, gap, is_owed=False)
        while True:
            if session.is_subscribed and not quietly:
                log.info("Subscribed at the MQTT broker at %s", self._login.address)
                quietly = True
            round_ends_in_s = self._assembler.next_round_closes_at - time.time()
            await session.wait(min(max(round_ends_in_s, 0.05), _SAVE_PERIOD_S))
            async with self._working:
                await self._take_group(session)

    async def _report_importance(self) -> None:
        """Often at first and after a revision, while the model takes shape, and then hourly."""
        pauses = Backoff(_FIRST_IMPORTANCE_S, _LONGEST_IMPORTANCE_S)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._was_revised.wait(), pauses.next_wait_s())
                self._was_revised.clear()
                pauses.reset()
            if self._is_subscribed and (session := self._session):
                self._publisher.publish_importance(session, await shares_of(self._node))

    async def _stop(self) -> None:
        """Learn what has arrived, since the broker will not send QoS 0 again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S), self._working:
                self._stop_listening()
                if (session := self._session) and session.was_accepted:
                    session.stop_reading()
                    while session.inbox:
                        await self._take_group(session)
                    self._up_to_date_at = session.up_to_date_at
                    await self._commit(session, Assembly(), is_owed=False)
        self._stop_listening()
        if self._session:
            await self._session.close()

    def _stop_listening(self) -> None:
        if self._listening:
            self._listening.cancel()

    async def _take_group(self, session: Session) -> None:
        cells = 1 + len(self._version.schema.inputs)
        messages = session.take(min(_GROUP_MESSAGES, _GROUP_CELLS // cells))
        self._up_to_date_at = session.up_to_date_at
        is_up_to_date = session.is_subscribed and not (session.inbox or session.is_behind)
        assembly = self._assembler.assemble(
            [each for each in messages if not self._publisher.is_own(each.topic)],
            time.time() if is_up_to_date else -math.inf,
        )
        self._silence.note_heard(assembly.heard, time.monotonic())
        is_owed = any(each.packet_id for each in messages)
        if assembly.rows or is_owed or time.monotonic() - self._saved_at >= _SAVE_PERIOD_S:
            await self._commit(session, assembly, is_owed)
        session.acknowledge(messages)
        self._messages += len(messages)
        self._count(assembly)

    async def _commit(self, session: Session, assembly: Assembly, is_owed: bool) -> None:
        """Write the rows and the gateway's state. If the broker `is_owed`, insist on it."""
        version = self._version
        packed = pack(assembly.rows, version.schema, self._subscriptions)
        self._count_left_out(packed)
        encoded = version.encoder.check(packed.batch)
        self._unsaved |= self._assembler.take_unsaved()
        self._unsaved[_UP_TO_DATE_KEY] = msgspec.json.encode(self._up_to_date_at)
        self._saved_at = time.monotonic()
        backoff = Backoff(_FIRST_WAIT_S, _LONGEST_WAIT_S)
        answer: Answer | None = None
        while answer is None:
            await self._intake.room()
            try:
                answer = await self._intake.learn(
                    encoded, version=version, windows=packed.windows, gateway_state=self._unsaved
                )
                self._unsaved = {}
            except StorageError:
                if is_owed:
                    self._drop("mqtt_disk_failure", session.shed())
                    await asyncio.sleep(backoff.next_wait_s())
                else:
                    self._drop("mqtt_disk_failure", len(packed.rows))
                    answer = self._intake.predict(encoded, version)
        self._publisher.publish(session, packed.rows, answer)

    def _count(self, assembly: Assembly) -> None:
        self._repeats += assembly.repeats
        self._unreadable += len(assembly.unreadable)
        self._drop("mqtt_unreadable", len(assembly.unreadable) - len(assembly.rejections))
        for topic, reason in assembly.unreadable:
            self._complaints.warn(topic, f"Skipped an MQTT message on {topic}: {reason}")
        self._intake.count_left_out(assembly.rejections, assembly.unknown_categories)

    def _count_left_out(self, packed: Packed) -> None:
        if packed.unmatched:
            reason = "it has no recent inputs to go with"
            self._complaints.warn(reason, f"Skipped an MQTT label: {reason}.")
            rejection = Rejection(0, self._intake.schema.target, reason)
            self._intake.count_left_out([rejection] * packed.unmatched, 0)
        if packed.undated:
            reason = "nothing says which readings they belong with; have sensors send their time"
            self._complaints.warn(reason, f"Skipped messages in an MQTT backlog: {reason}.")
        self._drop("mqtt_undated_backlog", packed.undated)

    def _drop(self, cause: str, count: int) -> None:
        self._intake.count_dropped(cause, count)
        self._dropped += count if cause == "mqtt_disk_failure" else 0

    @property
    def _is_subscribed(self) -> bool:
        return self._session is not None and self._session.is_subscribed

    def _problem(self) -> str:
        return self._silence.problem(time.monotonic()) if self._is_subscribed else self._outage

    def _metrics(self) -> Iterator[Metric]:
        is_behind = self._is_subscribed and self._session is not None and self._session.is_behind
        silent = len(self._silence.topics(time.monotonic())) if self._is_subscribed else 0
        yield gauge("mqtt_connected", "1 while subscribed at the broker.", self._is_subscribed)
        yield gauge("mqtt_behind", "1 while working through a backlog.", is_behind)
        yield gauge("mqtt_silent_topics", "Subscriptions on which nothing is coming.", silent)
        yield counter("mqtt_messages", "Messages taken from the broker.", self._messages)
        yield counter("mqtt_unreadable_messages", "Of those, ones of no use.", self._unreadable)
        yield counter("mqtt_repeated_messages", "Of those, ones taken before.", self._repeats)
        yield counter("mqtt_dropped_messages", "QoS 0, lost to a failing disk.", self._dropped)
        yield counter("mqtt_published_messages", "Predictions sent.", self._publisher.sent)
        yield counter(
            "mqtt_withheld_messages", "Predictions too old to send.", self._publisher.withheld
        )
