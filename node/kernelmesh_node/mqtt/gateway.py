"""Predicts and learns what comes over MQTT, and publishes the predictions."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from kernelmesh.errors import OverloadError, StorageError
from kernelmesh.learners.base import Estimate
from kernelmesh.predictions import Predictions, spelling, typed_classes
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded
from kernelmesh.schema.schema import SAMPLE_ID
from kernelmesh.schema.values import show_all
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.observe.metrics import Metric, counter, gauge
from kernelmesh_node.intake import Intake
from kernelmesh_node.mqtt.assemble import Assembler, Event
from kernelmesh_node.mqtt.config import Publication, load_config
from kernelmesh_node.mqtt.connection import Connection, Message

log = logging.getLogger(__name__)

# Messages that came while the last group was being written share one write, up to this many.
_GROUP_MESSAGES = 1000
_GOODBYE_S, _DRAIN_S = 2.0, 10.0


class MqttGateway:
    def __init__(self, path: Path, service: Service, intake: Intake) -> None:
        login, subscriptions, self._publication, unmapped = load_config(path, intake.encoder)
        if unmapped:
            log.warning("No topic in %s supplies %s.", path, show_all(unmapped))
        if login.password and not login.tls and not login.address.is_loopback:
            log.warning("The MQTT password travels unencrypted; set `tls = true` in %s.", path)
        self._service = service
        self._intake = intake
        self._classes = typed_classes(intake.schema.classes)
        self._assembler = Assembler(intake.encoder, subscriptions)
        client_id = f"kernelmesh-{service.member.name}-{service.member.model.digest.hex()[:8]}"
        self._connection = Connection(login, [each.topic for each in subscriptions], client_id)
        self._working = asyncio.Lock()
        self._listening: asyncio.Task[None] | None = None
        self._messages = self._unreadable = self._refused = self._published = 0
        self._complaints = Complaints(log)
        service.collectors.append(self._metrics)
        service.problem_sources.append(lambda: self._connection.problem)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._service.spawn(self._listen())
        self._service.spawn(self._work())
        try:
            yield
        finally:
            await self._stop()

    async def _listen(self) -> None:
        self._listening = asyncio.current_task()
        await self._connection.run()

    async def _work(self) -> None:
        while True:
            await self._connection.inbox.wait()
            await self._take_group()
            await asyncio.sleep(0)

    async def _stop(self) -> None:
        """The broker has been told that these messages arrived, so they must not be lost."""
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening], timeout=_GOODBYE_S)
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await self._take_group()
                while self._connection.inbox:
                    await self._take_group()

    async def _take_group(self) -> None:
        async with self._working:
            events = self._assemble(self._connection.inbox.take(_GROUP_MESSAGES))
            # A sample with neither label nor id stays in memory, which spares the disk.
            self._predict([each for each in events if not _is_journalled(each)])
            await self._learn([each for each in events if _is_journalled(each)])
        if self._publication and (payloads := self._payloads(events, self._publication)):
            self._published += await self._connection.publish(self._publication, payloads)

    def _assemble(self, messages: Sequence[Message]) -> list[Event]:
        assembly = self._assembler.assemble(messages)
        self._messages += len(messages)
        self._unreadable += len(assembly.unreadable)
        for topic, reason in assembly.unreadable + assembly.unmatched:
            self._complaints.warn(topic, f"Skipped an MQTT message on {topic}: {reason}")
        self._intake.count_left_out(assembly.rejections, assembly.unknown_categories)
        return assembly.events

    def _predict(self, events: Sequence[Event]) -> None:
        if events:
            answer = self._intake.predict(self._encode(events))
            _note_served(events, answer.estimate)

    async def _learn(self, events: Sequence[Event]) -> None:
        if not events:
            return
        ids = [event.sample_id for event in events]
        try:
            answer = await self._intake.learn(self._encode(events, ids))
        except (OverloadError, StorageError) as error:
            self._refused += len(events)
            self._complaints.warn("", f"Dropping labelled MQTT samples: {error}")
            self._predict([each for each in events if each.is_new])
        else:
            _note_served([events[row] for row in answer.rows], answer.estimate)

    def _encode(self, events: Sequence[Event], ids: Sequence[str] = ()) -> Encoded:
        blank = np.full(len(self._intake.schema.inputs), np.nan)
        inputs = np.array([each.sample.inputs if each.sample else blank for each in events])
        labels = np.array([each.label for each in events])
        return self._intake.encoder.check(Batch(inputs, labels, tuple(ids) if any(ids) else ()))

    def _payloads(self, events: Sequence[Event], publication: Publication) -> list[bytes]:
        served = [
            (sample.served, sample_id)
            for sample, is_new, _, sample_id in events
            # With every reading missing, a prediction would be a guess that looks like a value.
            if is_new and sample and sample.served and not np.isnan(sample.inputs).all()
        ]
        if not served:
            return []
        estimates, ids = zip(*served, strict=True)
        predictions = Predictions(Estimate.join(estimates), np.arange(len(ids)), [], self._classes)
        if publication.bare:
            return [spelling(each).encode() for each in predictions.values if each is not None]
        return [
            msgspec.json.encode(each.to_dict() | ({SAMPLE_ID: sample_id} if sample_id else {}))
            for each, sample_id in zip(predictions, ids, strict=True)
        ]

    def _metrics(self) -> Iterator[Metric]:
        dropped = self._connection.inbox.dropped + self._refused
        yield gauge("mqtt_connected", "1 while subscribed at the broker.", self._connection.is_up)
        yield counter("mqtt_messages", "Messages taken from the broker.", self._messages)
        yield counter("mqtt_unreadable_messages", "Of those, ones of no use.", self._unreadable)
        yield counter("mqtt_dropped_messages", "Lost to a full queue or a failing disk.", dropped)
        yield counter("mqtt_published_messages", "Predictions sent.", self._published)


def _is_journalled(event: Event) -> bool:
    return bool(event.sample_id) or not math.isnan(event.label)


def _note_served(events: Sequence[Event], estimate: Estimate) -> None:
    for row, event in enumerate(events):
        if event.is_new and event.sample:
            event.sample.served = estimate[row : row + 1]
