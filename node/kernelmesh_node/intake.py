"""The one path that samples take, whichever way they came in: journal, then learner."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as replace_fields

from kernelmesh.arrays import Integers
from kernelmesh.errors import InputError, OverloadError, StorageError
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import (
    MAX_BATCH_ROWS,
    MAX_BATCH_VALUES,
    MAX_BOOKMARK_BYTES,
    MAX_NAME_LENGTH,
)
from kernelmesh.member.journal import Entry
from kernelmesh.member.node import Node
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.pending import Windows
from kernelmesh.member.producers import Verdict
from kernelmesh.predictions import Predictions, typed_classes
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID, Job, Schema
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.schemas import Version
from kernelmesh.service.storage.store import Admission
from kernelmesh.service.translation import convert_message
from kernelmesh.service.transports.messages import LeftOut
from kernelmesh_node.counts import Counts

_MAX_QUEUED = 1024
_MAX_QUEUED_BYTES = 8 << 20
_TEXT_BYTES = 256  # for a sample's id, or the reason for a rejection
_REJECTED_BEFORE = "it was rejected when this message first came"


class TooManyRowsError(InputError):
    def __init__(self, rows: int, most: int) -> None:
        super().__init__(f"a message has at most {most} rows, and this has {rows}")
        self.rows = rows


class Answer(NamedTuple):
    version: Version  # the schema that names its classes and inputs
    estimate: Estimate  # one entry for each of `rows`
    rows: Integers  # the positions of the rows that were accepted
    rejections: list[Rejection]
    learned: int = 0
    duplicate: bool = False
    unverified: bool = False

    def predictions(self) -> Predictions:
        schema = self.version.schema
        classes = typed_classes(schema.classes)
        return Predictions(self.estimate, self.rows, self.rejections, classes, schema)


class _Queued(NamedTuple):
    entry: Entry
    encoded: Encoded
    version: Version  # that both are encoded against
    gateway_state: Mapping[str, bytes]
    answer: asyncio.Future[Answer]


class Intake:
    def __init__(self, node: Node, service: Service) -> None:
        self.counts = Counts(node)
        # Each is told of the rows that were taken, and of what was served for them.
        self.observers: list[Callable[[Batch, Estimate], None]] = []
        self._node = node
        self._service = service
        self._writer = service.writer
        self._queue: list[_Queued] = []
        self._queued_bytes = 0
        self._has_work, self._was_emptied = asyncio.Event(), asyncio.Event()
        self._gateway_state: dict[str, bytes] = {}
        service.collectors.append(self.counts.metrics)
        service.problem_sources.append(self.counts.doubts.problem)
        service.drop_sources.append(self.counts.dropped)

    @property
    def version(self) -> Version:
        """Rows are in this one, unless another is given. It may change at any `await`."""
        return self._service.schemas.present

    @property
    def schema(self) -> Schema:
        return self.version.schema

    @property
    def encoder(self) -> Encoder:
        return self.version.encoder

    def check_size(self, rows: int, version: Version | None = None) -> None:
        """Call before encoding, so that too large a message is refused quickly."""
        width = len((version or self.version).schema.inputs)
        if rows > (most := min(MAX_BATCH_ROWS, MAX_BATCH_VALUES // max(1, width))):
            raise TooManyRowsError(rows, most)

    def count_unreadable(self, error: InputError) -> None:
        """Count a message that is refused whole: as one, unless its rows could be told apart."""
        rows = error.rows if isinstance(error, TooManyRowsError) else 1
        self.counts.add_left_out(LeftOut({"": rows}, 0))

    def count_left_out(self, rejections: Iterable[Rejection], unknown_categories: int) -> None:
        """Count what was rejected, or treated as missing, before it came this far."""
        self.counts.add_left_out(LeftOut.of(rejections, unknown_categories))

    def count_dropped(self, cause: str, count: int) -> None:
        self.counts.lost[cause] += count

    def saved_gateway_state(self) -> dict[str, bytes]:
        """What `learn` had been given as `gateway_state` when the node last stopped."""
        return self._gateway_state

    def predict(self, encoded: Encoded, version: Version | None = None) -> Answer:
        encoded = convert_message(encoded, (version or self.version).schema, self.schema)
        return self._answer(encoded, Outcome(self._node.predict_batch(self._timed(encoded.batch))))

    def learn(
        self,
        encoded: Encoded,
        producer: str = "",
        sequence: int = 0,
        *,
        version: Version | None = None,
        bookmark: bytes = b"",
        windows: Windows | None = None,
        gateway_state: Mapping[str, bytes] = {},
    ) -> asyncio.Future[Answer]:
        """Queue the rows. The answer comes once they are on disk and learned.

        `gateway_state` is saved in the same commit, and an empty value deletes its key. Raises
        OverloadError, or gives StorageError as the answer.
        """
        if len(producer) > MAX_NAME_LENGTH or bool(producer) != bool(sequence):
            raise InputError(
                f"give both a producer of up to {MAX_NAME_LENGTH} characters and a sequence "
                "number from 1, or neither"
            )
        if len(bookmark) > MAX_BOOKMARK_BYTES:
            raise InputError(f"a bookmark has at most {MAX_BOOKMARK_BYTES} bytes")
        if not (len(encoded.batch) or bookmark or gateway_state):
            answer: asyncio.Future[Answer] = asyncio.Future()
            answer.set_result(self.predict(encoded, version))
            return answer
        entry = Entry(self._timed(encoded.batch), producer, sequence, bookmark, windows)
        return self._enqueue(entry, encoded, version or self.version, gateway_state)

    async def accept(self, site: str | None) -> list[str]:
        """Make a site's present readings normal, or those of all that alarm. Returns the sites."""
        sites, nothing = self._node.sites_to_accept(site), self.encoder.records([])
        if sites:
            await self._enqueue(Entry(nothing.batch, accepted=sites), nothing, self.version, {})
        return list(sites)

    async def room(self) -> None:
        """Wait until `learn`, if called at once, will not raise OverloadError."""
        while self._is_full:
            self._was_emptied.clear()
            await self._was_emptied.wait()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._gateway_state = await self._writer.read(self._writer.store.gateway_state)
        self._service.spawn(self._work())
        yield

    @property
    def _is_full(self) -> bool:
        return len(self._queue) >= _MAX_QUEUED or self._queued_bytes >= _MAX_QUEUED_BYTES

    def _timed(self, batch: Batch) -> Batch:
        """In a fleet that works in steps of time, a row with no time has that of its arrival.

        So has a watched reading that comes alone. Those of a batch were not taken as they came.
        """
        if not (self.schema.step_s or (self.schema.job == Job.WATCH and len(batch) == 1)):
            return batch
        times = np.full(len(batch), np.nan) if batch.times is None else batch.times
        return replace(batch, times=np.where(np.isnan(times), time.time(), times))

    def _enqueue(
        self, entry: Entry, encoded: Encoded, version: Version, gateway_state: Mapping[str, bytes]
    ) -> asyncio.Future[Answer]:
        if self._is_full:
            raise OverloadError("the node has too many samples waiting; try again shortly")
        answer: asyncio.Future[Answer] = asyncio.Future()
        self._queue.append(_Queued(entry, encoded, version, gateway_state, answer))
        self._queued_bytes += size_of(encoded)
        self._has_work.set()
        return answer

    async def _work(self) -> None:
        while True:
            await self._has_work.wait()
            # A failure keeps the lock, so that no checkpoint can hold half of a batch.
            await self._writer.lock.acquire()
            await self._commit(self._take_queue())
            self._writer.lock.release()
            await self._writer.checkpoint_if_due()

    def _take_queue(self) -> list[_Queued]:
        self._has_work.clear()
        self._was_emptied.set()
        group, self._queue, self._queued_bytes = self._queue, [], 0
        return group

    async def _commit(self, group: list[_Queued]) -> None:
        """All that came while the last group was being written shares one commit."""
        group = [self._up_to_date(each) for each in group]
        state = {key: value for each in group for key, value in each.gateway_state.items()}
        try:
            admissions = await self._writer.append(self._node, [q.entry for q in group], state)
        except StorageError as error:
            # Those that came meanwhile too, or a stream's later rows could overtake its earlier.
            for queued in group + self._take_queue():
                if not queued.answer.cancelled():
                    queued.answer.set_exception(
                        StorageError(f"the samples were not taken: {error}")
                    )
            return
        for queued, admission in zip(group, admissions, strict=True):
            # A caller that has gone changes nothing: what is in the journal gets learned.
            if admission.verdict.is_taken:
                answer = self._answer(queued.encoded, await self._learn(queued.entry))
                answer = answer._replace(unverified=admission.verdict is Verdict.UNVERIFIED)
            else:
                answer = self._turn_away(queued.encoded, admission)
            if not queued.answer.cancelled():
                queued.answer.set_result(answer)

    def _up_to_date(self, queued: _Queued) -> _Queued:
        """Call with the lock, which keeps a revision from coming before the rows are learned."""
        if queued.version is self.version:
            return queued
        encoded = convert_message(queued.encoded, queued.version.schema, self.schema)
        if (windows := queued.entry.windows) is not None:
            windows = windows[np.isin(queued.encoded.rows, encoded.rows)]
        entry = replace_fields(queued.entry, batch=self._timed(encoded.batch), windows=windows)
        return queued._replace(entry=entry, encoded=encoded, version=self.version)

    async def _learn(self, entry: Entry) -> Outcome:
        outcomes = []
        for outcome in entry.learn(self._node, time.monotonic):
            outcomes.append(outcome)
            self._service.driver.pump()
            await asyncio.sleep(0)
        outcome = Outcome.join(outcomes)
        for observe in self.observers:
            observe(outcome.accepted(entry.batch), outcome.estimate)
        if outcome.rejections and entry.producer:
            with suppress(StorageError):
                await self._writer.write(self._writer.store.note_rejections, entry, outcome)
        return outcome

    def _turn_away(self, encoded: Encoded, admission: Admission) -> Answer:
        """Answer a message that is not learned, because of its sequence number."""
        batch, verdict = encoded.batch, admission.verdict
        if verdict is not Verdict.REPEAT:
            rejections = tuple(Rejection(row, "", str(verdict.value)) for row in range(len(batch)))
            return self._answer(
                encoded, Outcome(self._node.predict_batch(batch[:0]), 0, rejections)
            )
        rejected = [row for row in admission.rejected_rows if row < len(batch)]
        rejections = tuple(Rejection(row, SAMPLE_ID, _REJECTED_BEFORE) for row in rejected)
        estimate = self._node.predict_batch(
            self._timed(batch[np.delete(np.arange(len(batch)), rejected)])
        )
        answer = _place(self.version, encoded, Outcome(estimate, 0, rejections))
        return answer._replace(duplicate=True, unverified=not admission.is_compared)

    def _answer(self, encoded: Encoded, outcome: Outcome) -> Answer:
        answer, estimate = _place(self.version, encoded, outcome), outcome.estimate
        if outcome.served_earlier:
            estimate = estimate[np.delete(np.arange(len(answer.rows)), outcome.served_earlier)]
        self.counts.predictions += len(answer.rows)
        self.counts.doubts.count(estimate)
        self.counts.add_rejections(answer.rejections, encoded.unknown_categories)
        return answer


def size_of(encoded: Encoded) -> int:
    """About the memory that a message takes while it waits."""
    batch = encoded.batch
    texts = len(batch.ids) + len(batch.sites) + len(encoded.rejections)
    return batch.inputs.nbytes + batch.labels.nbytes + _TEXT_BYTES * texts


def _place(version: Version, encoded: Encoded, outcome: Outcome) -> Answer:
    """Number an outcome's rows as they stood in the message."""
    rows, rejections = encoded.rows, encoded.rejections
    if outcome.rejections:
        late = [each._replace(row=int(rows[each.row])) for each in outcome.rejections]
        rows = np.delete(rows, [each.row for each in outcome.rejections])
        rejections = sorted(rejections + late)
    return Answer(version, outcome.estimate, rows, rejections, outcome.learned)
